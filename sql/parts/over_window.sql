-- For the checks: `symbol`, `t0` and the aggregates $2, each OVER its_window, for each expected
-- sample. That window holds the rows of $1 whose `time` is in [t0 - $3, t0).
(SELECT symbol, time AS t0, $2
FROM (FROM $1 UNION ALL BY NAME SELECT symbol, t0 AS time, true AS _is_sample FROM expected)
WINDOW its_window AS (
    PARTITION BY symbol ORDER BY time RANGE BETWEEN if(_is_sample, $3, 0) PRECEDING AND 1 PRECEDING
)
QUALIFY _is_sample)
