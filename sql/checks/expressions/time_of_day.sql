-- The trading clock keeps the local time of day.
SELECT {{into_day: t0 - $delay}} / 1e9 AS value FROM points
