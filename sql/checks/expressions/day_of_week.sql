-- The wall clock is ahead of the trading clock by the days without trading, less the zone's offset.
-- 1970 began on a Thursday.
WITH moments AS (
    SELECT number, t0 - $delay AS time FROM points
), days AS (
    SELECT number, (time - {{into_day: time}}) // 86400000000000 + round((_wall - time + $usual_offset) / 86400e9) + 3 AS day
    FROM {{with_session: moments; time}}
)
SELECT (day % 7 + 7) % 7 AS value FROM days ORDER BY number
