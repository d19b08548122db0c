-- For each point, the $aggregates of the ticks in [t0 - $delay - $window, t0 - $delay). The two ends
-- are put among the ticks, and the frame counts rows, since DuckDB is ten times slower over a RANGE.
WITH placed AS MATERIALIZED (
    SELECT *, row_number() OVER () AS place
    FROM (
        FROM $ticks WHERE $counts
        UNION ALL BY NAME SELECT symbol, t0 - $delay - $window AS time, point AS opens FROM points
        UNION ALL BY NAME SELECT symbol, t0 - $delay AS time, point AS closes FROM points
        ORDER BY symbol, time, coalesce(opens, closes) IS NULL
    )
)
SELECT time, $aggregates
FROM placed LEFT JOIN (SELECT opens AS closes, place AS first FROM placed WHERE opens IS NOT NULL) USING (closes)
WINDOW its_window AS (ORDER BY place ROWS coalesce(place - first, 0) PRECEDING)
QUALIFY closes IS NOT NULL
ORDER BY closes
