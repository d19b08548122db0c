-- For each point, the last update before t0 - $delay.
SELECT u.*
FROM points AS p ASOF LEFT JOIN $ticks AS u ON p.symbol = u.symbol AND p.t0 - $delay > u.time
ORDER BY p.number
