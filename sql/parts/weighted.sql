-- The rows of the query $1 in order, with a weight whose mean over them is 1. $2 lists its arguments,
-- and $3 the values that are found only once, of which `_is_intact` checks the files.
-- Sums are taken in fixed point, so that no bit depends on how threads share the rows.
-- The scale comes from further scans of a few columns, which is cheaper than holding every row.
WITH _given AS (SELECT $2), _found AS MATERIALIZED (SELECT $3), based AS NOT MATERIALIZED (
    SELECT
        chosen.*,
        CASE weight
            WHEN 'uniqueness' THEN chosen.uniqueness
            WHEN 'attribution' THEN chosen.attribution
            WHEN 'equal' THEN 1.0
            ELSE error('weight must be uniqueness, attribution or equal')
        END AS _base,
        (chosen.uniqueness * 2.0 ** 60)::BIGINT AS _uniqueness
    FROM ($1) AS chosen
), decayed AS NOT MATERIALIZED (
    SELECT
        based.* EXCLUDE (_base, _uniqueness),
        _base * CASE
            WHEN half_life IS NOT NULL AND decay <> 'exponential' THEN error('half_life goes with decay := ''exponential''')
            WHEN oldest IS NOT NULL AND decay <> 'linear' THEN error('oldest goes with decay := ''linear''')
            WHEN decay = 'none' THEN 1.0
            WHEN decay = 'linear' AND {{oldest}} BETWEEN 0 AND 1 THEN
                {{oldest}} + (1 - {{oldest}})
                    * ((sum(_uniqueness) OVER (ORDER BY based.t0))::DOUBLE
                        / (SELECT sum(_uniqueness) FROM based)::DOUBLE)
            WHEN decay = 'exponential' AND {{half_life}} > 0 THEN
                0.5 ** (((SELECT epoch_ns(max(newest.t0)) FROM based AS newest) - epoch_ns(based.t0)) / {{half_life}})
            ELSE error('decay must be none, linear with oldest from 0 to 1, or exponential with a half_life')
        END AS _weight
    FROM based
), weights AS MATERIALIZED (
    SELECT _weight FROM decayed
), scale AS (
    SELECT
        any_value(_largest) AS _largest, count(*) AS _rows,
        sum(try_cast(_weight / _largest * 2.0 ** 62 AS BIGINT))::DOUBLE / 2.0 ** 62 AS _shares
    FROM weights, (SELECT max(_weight) AS _largest FROM weights)
)
SELECT
    decayed.* EXCLUDE (_weight),
    -- Every weight is 0 when no price moved. The rows then count alike.
    CASE WHEN _largest = 0 THEN 1.0 ELSE _weight / _largest * _rows / _shares END AS weight
FROM decayed, scale
WHERE (SELECT _is_intact FROM _found)
ORDER BY decayed.t0, decayed.symbol
