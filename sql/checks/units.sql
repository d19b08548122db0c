-- Custom features read their units from a stored table. It changes them when the ticks do, and as they do.
WITH listed AS (
    SELECT symbols.symbol, epoch_ns(time) AS time, scale FROM $stored_units AS u JOIN symbols ON u.symbol = symbols.name
), derived AS (
    SELECT c.symbol, c.time, coalesce(f.factor, 1) * coalesce(r.ratio, 1) AS scale
    FROM (SELECT symbol, time FROM factors UNION SELECT symbol, time FROM rescalings) AS c
    ASOF LEFT JOIN factors AS f ON c.symbol = f.symbol AND c.time >= f.time
    ASOF LEFT JOIN rescalings AS r ON c.symbol = r.symbol AND c.time >= r.time
)
SELECT symbol, time, coalesce('prices should be divided by ' || d.scale || ' from here on', 'the units do not change here')
FROM {{trading_column: listed; time}} AS s FULL JOIN derived AS d USING (symbol, time)
LEFT JOIN (SELECT symbol, time AS last_time FROM updates WHERE next_time IS NULL) USING (symbol)
WHERE s.scale IS NOT NULL OR time <= last_time
GROUP BY symbol, time, d.scale
HAVING bool_and({{differs: s.scale; d.scale; 1e-9}})
ORDER BY symbol, time;
