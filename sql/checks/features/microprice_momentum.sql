SELECT e.symbol, e.t0, {{microprice_offset: e}} - {{microprice_offset: opening}} AS value, 1e4 AS scale
FROM expected AS e ASOF LEFT JOIN updates AS opening ON e.symbol = opening.symbol AND e.t0 - $window > opening.time
