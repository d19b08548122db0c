SELECT symbol, t0, (ask - bid) / mid * 1e4 AS value, 1e4 AS scale FROM expected
