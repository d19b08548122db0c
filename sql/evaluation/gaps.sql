-- Some symbols' gaps, each from the valid quote before it to the one after.
SELECT
    list_position($symbols, g.symbol) - 1 AS position,
    g.start_time,
    g.end_time,
    g.cause = 'unexplained' AS unexplained
FROM $stored_gaps AS g
WHERE g.symbol IN $symbols
ORDER BY position, g.end_time, g.start_time;
