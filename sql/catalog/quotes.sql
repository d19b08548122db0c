-- Every quote received. `reason` is null unless it was ignored.
CREATE VIEW quotes AS
SELECT t.symbol, t.time, t.seq, t.bid, t.ask, t.bid_size, t.ask_size, {{tick_columns}}
FROM $stored_ticks AS t
WHERE coalesce(t.kind, 0) = 0;
