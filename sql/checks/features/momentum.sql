SELECT e.symbol, e.t0, e.mid / opening.mid - 1 AS value, 1 AS scale
FROM expected AS e ASOF LEFT JOIN moves AS opening ON e.symbol = opening.symbol AND e.t0 - $window > opening.time
