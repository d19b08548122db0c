-- A member's rank is least if it has its lowest value and the others their highest, and the reverse.
-- So each end is placed among the opposite ends, where a tie counts as a half.
WITH ends AS (
    SELECT *, low AS value, 0 AS is_high FROM $members UNION ALL SELECT *, high, 1 FROM $members
), placed AS (
    SELECT *, if(
        is_high = 1,
        sum(1 - is_high) OVER so_far - sum(1 - is_high) OVER tied / 2,
        sum(is_high) OVER so_far - sum(is_high) OVER tied / 2
    ) - if(low = high, 0.5, is_high) AS below,  -- less the member itself
        count(*) OVER everyone / 2 - 1 AS others, bool_or(may_be_null) OVER everyone AS is_unsure
    FROM ends
    WINDOW everyone AS (PARTITION BY t0), so_far AS (PARTITION BY t0 ORDER BY value),
        tied AS (PARTITION BY t0 ORDER BY value RANGE CURRENT ROW)
)
SELECT
    name, t0, min(if(is_unsure, 0, below / others)) AS low, max(if(is_unsure, 1, below / others)) AS high,
    bool_or(is_unsure) AS may_be_null
FROM placed
WHERE others > 0
GROUP BY name, t0
