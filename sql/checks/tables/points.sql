-- The symbols and times at which expressions are computed.
CREATE OR REPLACE TEMP TABLE points AS
SELECT row_number() OVER () AS number, * FROM ($rows ORDER BY symbol, t0);
