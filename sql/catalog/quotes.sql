-- Every quote received. `reason` is null unless it was ignored.
CREATE VIEW quotes AS
SELECT t.symbol, t.time, t.seq, t.bid, t.ask, t.bid_size, t.ask_size, {{tick_columns}},
    t.bid_prices, t.bid_sizes, t.ask_prices, t.ask_sizes, t.last_update
FROM $stored_ticks AS t
WHERE coalesce(t.kind, 0) = 0;
