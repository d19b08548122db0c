-- The rows of several symbols, read from the store once for them all, and numbered by symbol.
CREATE OR REPLACE TEMP TABLE gathered AS
SELECT unnest($symbols) AS symbol, generate_subscripts($symbols, 1)::SMALLINT AS _number;

CREATE OR REPLACE TEMP TABLE gathered_ticks AS
SELECT _number, seq, time, recv_time, kind, reason, bid, ask, bid_size, ask_size, price, size
FROM $stored_ticks JOIN gathered USING (symbol);

CREATE OR REPLACE TEMP TABLE gathered_samples AS
SELECT s.* EXCLUDE (symbol), _number FROM $stored_samples AS s JOIN gathered ON s.symbol = gathered.symbol;
