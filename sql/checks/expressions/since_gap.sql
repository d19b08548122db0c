SELECT if(e.time IS NULL, NULL, least(p.t0 - $delay - e.time, $window) / 1e9) AS value
FROM points AS p
ASOF LEFT JOIN (
    SELECT symbol, end_time AS time FROM gaps UNION ALL SELECT symbol, min(time) FROM updates GROUP BY symbol
) AS e ON p.symbol = e.symbol AND p.t0 - $delay > e.time
ORDER BY p.number
