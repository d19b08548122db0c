-- For the checks: `symbol`, `t0` and the aggregates $2, each OVER its_window, for each expected
-- sample. That window holds the rows of $1 whose `time` is in [t0 - $3, t0). Its two ends are put
-- among those rows, and the frame counts rows, since DuckDB is ten times slower over a RANGE.
(WITH _placed AS MATERIALIZED (
    SELECT *, row_number() OVER () AS _place
    FROM (
        FROM $1
        UNION ALL BY NAME SELECT symbol, t0 - $3 AS time, t0 AS _opens FROM expected
        UNION ALL BY NAME SELECT symbol, t0 AS time, t0 AS _closes FROM expected
        ORDER BY symbol, time, _opens NULLS LAST, _closes NULLS LAST
    )
)
SELECT symbol, _closes AS t0, $2
FROM _placed LEFT JOIN (
    SELECT symbol, _opens AS _closes, _place AS _first FROM _placed WHERE _opens IS NOT NULL
) USING (symbol, _closes)
WINDOW its_window AS (ORDER BY _place ROWS coalesce(_place - _first, 0) PRECEDING)
QUALIFY _closes IS NOT NULL)
