-- Some symbols' accepted splits, dividends and rolls.
SELECT list_position($symbols, t.symbol) - 1 AS position, t.time, t.factor
FROM $stored_ticks AS t
WHERE t.symbol IN $symbols AND t.kind = 4 AND coalesce(t.reason, 0) = 0
ORDER BY position, t.time, t.seq;
