-- For each point, the $aggregates of the ticks in [t0 - $delay - $window, t0 - $delay). The two ends
-- are put among the ticks, and the frame counts rows, since DuckDB is ten times slower over a RANGE.
-- Windows open and close in the order of their points.
WITH placed AS MATERIALIZED (
    SELECT *, count(nullif(role, 0)) OVER (ROWS UNBOUNDED PRECEDING) AS place
    FROM (
        SELECT symbol, t0 - $delay - $window AS time, 0::TINYINT AS role FROM points
        UNION ALL BY NAME SELECT symbol, t0 - $delay AS time, 1::TINYINT AS role FROM points
        UNION ALL BY NAME SELECT * EXCLUDE (number), 2::TINYINT AS role FROM $ticks WHERE $counts
        ORDER BY symbol, time, role
    )
), ends AS (
    SELECT closes.time, closes.place, closes.place - opens.place - 1 AS length
    FROM (SELECT time, place FROM placed WHERE role = 1 ORDER BY place) AS closes
    POSITIONAL JOIN (SELECT place FROM placed WHERE role = 0 ORDER BY place) AS opens
)
SELECT time, $aggregates
FROM (FROM placed WHERE role = 2 UNION ALL BY NAME FROM ends)
WINDOW its_window AS (ORDER BY place ROWS coalesce(length, 0) PRECEDING)
QUALIFY length IS NOT NULL
ORDER BY place
