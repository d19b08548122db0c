-- Every trade received. `side` is 1 where the buyer took liquidity, and -1 where the seller did.
CREATE VIEW trades AS SELECT $trade_fields FROM {{ticks_of_kind: 1}};
