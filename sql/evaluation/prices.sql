-- Some symbols' accepted quotes in order, with those that were ignored as jumps. Where trades give
-- the price, each has no spread or size.
SELECT
    list_position($symbols, t.symbol) - 1 AS position,
    t.time,
    if($price_kind = 1, t.price, t.bid) AS bid,
    if($price_kind = 1, t.price, t.ask) AS ask,
    t.bid_size,
    t.ask_size,
    coalesce(t.side, 0) AS side,
    coalesce(t.reason, 0) = 0 AS accepted
FROM $stored_ticks AS t
WHERE t.symbol IN $symbols AND coalesce(t.kind, 0) = $price_kind
    AND (coalesce(t.reason, 0) = 0 OR t.reason = list_position($reasons, 'jump'))
ORDER BY position, t.seq;
