SELECT symbol, t0, (bid_size - ask_size) / (bid_size + ask_size) AS value, 1 AS scale FROM expected
