SELECT t0, (ask - bid) / mid * 1e4 AS value FROM expected
