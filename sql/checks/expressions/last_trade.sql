-- For each point, the last trade before t0 - $delay. Of those that share a time, it arrived last.
SELECT t.*
FROM points AS p
ASOF LEFT JOIN (
    FROM $ticks QUALIFY lead(time) OVER () IS DISTINCT FROM time OR lead(symbol) OVER () <> symbol
) AS t ON p.symbol = t.symbol AND p.t0 - $delay > t.time
ORDER BY p.number
