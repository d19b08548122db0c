SELECT e.t0, e.mid / opening.mid - 1 AS value
FROM expected AS e ASOF LEFT JOIN moves AS opening ON e.t0 - $window > opening.time
