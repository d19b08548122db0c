SELECT e.symbol, e.t0, (e.number - opening.number)::DOUBLE AS value, 0 AS scale
FROM expected AS e ASOF LEFT JOIN updates AS opening ON e.symbol = opening.symbol AND e.t0 - $window > opening.time
