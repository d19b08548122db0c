-- Units are those of a symbol's first valid tick, so adjustments up to then change nothing.
INSERT INTO factors
SELECT DISTINCT symbol, time, product(factor) OVER (PARTITION BY symbol ORDER BY time)
FROM adjustments
JOIN (SELECT symbol, min(time) AS first_time FROM ticks WHERE kind <= 1 AND is_valid GROUP BY symbol) USING (symbol)
WHERE time > first_time;

UPDATE ticks SET factor = found.factor
FROM (
    SELECT t.rowid AS place, f.factor
    FROM ticks AS t ASOF JOIN factors AS f ON t.symbol = f.symbol AND t.time >= f.time
) AS found
WHERE ticks.rowid = found.place;
