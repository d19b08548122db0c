-- One symbol's gaps, each from the valid quote before it to the one after.
SELECT epoch_ns(g.start_time) AS start_time, epoch_ns(g.end_time) AS end_time
FROM $stored_gaps AS g
WHERE g.symbol = $symbol
ORDER BY g.end_time, g.start_time;
