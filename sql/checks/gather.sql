-- The rows of several symbols, sorted so that each is then found without reading the others.
CREATE OR REPLACE TEMP TABLE gathered_ticks AS
SELECT symbol, seq, time, recv_time, kind, reason, bid, ask, bid_size, ask_size, price, size
FROM $stored_ticks WHERE symbol IN ($symbols) ORDER BY symbol;

CREATE OR REPLACE TEMP TABLE gathered_samples AS
SELECT s.* FROM $stored_samples AS s WHERE s.symbol IN ($symbols) ORDER BY s.symbol;
