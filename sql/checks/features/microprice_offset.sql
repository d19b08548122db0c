SELECT symbol, t0, {{microprice_offset: expected}} AS value, 1e4 AS scale FROM expected
