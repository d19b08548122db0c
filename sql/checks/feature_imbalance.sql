SELECT t0, (bid_size - ask_size) / (bid_size + ask_size) AS value FROM expected
