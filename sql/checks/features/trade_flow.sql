SELECT symbol, t0, coalesce(flow, 0) AS value, volume AS scale
FROM {{over_window: trades; sum(side * size) OVER its_window AS flow, sum(size) OVER its_window AS volume; $window}}
