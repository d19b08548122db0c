WITH windows AS (
    SELECT e.t0, opening.number + 1 AS number, closing.number - opening.number - 1 AS span
    FROM expected AS e
    ASOF LEFT JOIN moves AS opening ON e.t0 - $window > opening.time
    ASOF LEFT JOIN moves AS closing ON e.t0 > closing.time
)
SELECT t0, sqrt(coalesce(variance, 0)) AS value
FROM windows
LEFT JOIN {{over_moves: windows; sum(squared_return) OVER its_moves AS variance}} USING (number, span)
