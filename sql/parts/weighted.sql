-- The rows of the query $1 in order, with a weight whose mean over them is 1.
-- Sums are taken in fixed point, so that no bit depends on how threads share the rows.
WITH based AS (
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
), decayed AS (
    SELECT
        based.* EXCLUDE (_base, _uniqueness),
        _base * CASE
            WHEN decay = 'none' THEN 1.0
            WHEN decay = 'linear' AND oldest BETWEEN 0 AND 1 THEN
                oldest + (1 - oldest)
                    * ((sum(_uniqueness) OVER (ORDER BY based.t0))::DOUBLE
                        / (sum(_uniqueness) OVER ())::DOUBLE)
            WHEN decay = 'exponential' AND {{half_life}} > 0 THEN
                0.5 ** ((epoch_ns(max(based.t0) OVER ()) - epoch_ns(based.t0)) / {{half_life}})
            ELSE error('decay must be none, linear with oldest from 0 to 1, or exponential with a half_life')
        END AS _weight
    FROM based
), shares AS (
    SELECT decayed.* EXCLUDE (_weight), _weight / max(_weight) OVER () AS _share FROM decayed
)
SELECT
    shares.* EXCLUDE (_share),
    -- 0 / 0: every weight is 0, as when no price moved. The rows then count alike.
    CASE WHEN isnan(_share) THEN 1.0 ELSE
        _share * count(*) OVER () / ((sum(try_cast(_share * 2.0 ** 62 AS BIGINT)) OVER ())::DOUBLE / 2.0 ** 62)
    END AS weight
FROM shares
ORDER BY shares.t0, shares.symbol
