SELECT symbol, t0, (mid / vwap - 1) * 1e4 AS value, 1e4 AS scale
FROM {{over_window: trades; sum(price * size) OVER its_window / sum(size) OVER its_window AS vwap; $window}}
JOIN expected USING (symbol, t0)
