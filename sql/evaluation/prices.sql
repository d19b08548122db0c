-- One symbol's accepted quotes in order. Where trades give the price, each has no spread or size.
SELECT
    epoch_ns(t.time) AS time,
    if($from_trades, t.price, t.bid) AS bid,
    if($from_trades, t.price, t.ask) AS ask,
    t.bid_size,
    t.ask_size
FROM $stored_ticks AS t
WHERE t.symbol = $symbol AND coalesce(t.kind, 0) = $from_trades::INTEGER AND coalesce(t.reason, 0) = 0
ORDER BY t.seq;
