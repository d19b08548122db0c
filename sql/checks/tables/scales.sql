-- What prices are divided by from each time on. A product of factors is rounded in more than one
-- right way, so `as_stored` takes the store's last digits, once the others are seen to agree.
CREATE OR REPLACE TEMP TABLE scales AS
WITH listed AS (
    SELECT symbols.symbol, epoch_ns(time) AS time, scale FROM $stored_units AS u JOIN symbols ON u.symbol = symbols.name
), derived AS (
    SELECT c.symbol, c.time, coalesce(f.factor, 1) * coalesce(r.ratio, 1) AS scale
    FROM (SELECT symbol, time FROM factors UNION SELECT symbol, time FROM rescalings) AS c
    ASOF LEFT JOIN factors AS f ON c.symbol = f.symbol AND c.time >= f.time
    ASOF LEFT JOIN rescalings AS r ON c.symbol = r.symbol AND c.time >= r.time
)
SELECT
    symbol, time, d.scale, count(s.scale) > 0 AS is_stored,
    min(if({{differs: s.scale; d.scale; 1e-9}}, NULL, s.scale)) AS as_stored
FROM {{trading_column: listed; time}} AS s FULL JOIN derived AS d USING (symbol, time)
GROUP BY symbol, time, d.scale;

CREATE OR REPLACE TEMP VIEW divisors AS
SELECT symbol, time, coalesce(as_stored, scale) AS factor FROM scales WHERE scale IS NOT NULL;
