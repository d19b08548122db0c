-- The seeded choice of rows at which a replay stops.
SELECT c.* FROM $checked AS c
WHERE c.symbol IS NOT NULL AND c.t0 IS NOT NULL
ORDER BY hash(c.symbol, epoch_ns(c.t0), $seed)
LIMIT $stops
