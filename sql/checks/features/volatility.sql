SELECT symbol, t0, sqrt(coalesce(variance, 0)) AS value, 1 AS scale
FROM {{over_window: moves; sum(log_return * log_return) OVER its_window AS variance; $window}}
