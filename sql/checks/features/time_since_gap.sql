SELECT e.symbol, e.t0, least(e.t0 - gap.end_time, $window) / 1e9 AS value, 0 AS scale
FROM expected AS e ASOF LEFT JOIN gaps AS gap ON e.symbol = gap.symbol AND e.t0 > gap.end_time
