-- For the checks: the aggregates $2 over the moves `number` to `number + span`, for each such
-- pair in $1. Each pair takes a row just ahead of its first move, and a frame that reaches its last.
-- The frame counts rows, since DuckDB finds a RANGE several times more slowly.
(WITH _placed AS (
    SELECT *, row_number() OVER (ORDER BY number, span NULLS LAST) AS _place
    FROM (
        SELECT number, mid, squared_return FROM moves
        UNION ALL BY NAME
        SELECT DISTINCT number, span FROM $1 WHERE span >= 0
    )
)
SELECT p.number, p.span, $2
FROM _placed AS p
LEFT JOIN (SELECT number, _place FROM _placed WHERE span IS NULL) AS _last ON _last.number = p.number + p.span
WINDOW its_moves AS (ORDER BY p._place ROWS BETWEEN CURRENT ROW AND coalesce(_last._place - p._place, 0) FOLLOWING)
QUALIFY p.span IS NOT NULL)
