-- Every trade received. `side` is 1 where the buyer took liquidity, and -1 where the seller did.
CREATE VIEW trades AS
SELECT t.symbol, t.time, t.seq, t.price, t.size, t.side, {{tick_columns}}
FROM $stored_ticks AS t
WHERE t.kind = 1;
