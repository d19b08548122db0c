-- Units are those of a symbol's first valid tick, so adjustments up to then change nothing.
WITH firsts AS (
    SELECT symbol, min(time) AS first_time FROM ticks WHERE kind <= 1 AND is_valid GROUP BY symbol
), products AS (
    SELECT DISTINCT symbol, time, product(factor) OVER (PARTITION BY symbol ORDER BY time) AS factor
    FROM adjustments JOIN firsts USING (symbol)
    WHERE time > first_time
)
UPDATE ticks SET factor = found.factor
FROM (
    SELECT t.rowid AS place, p.factor
    FROM ticks AS t ASOF JOIN products AS p ON t.symbol = p.symbol AND t.time >= p.time
) AS found
WHERE ticks.rowid = found.place;
