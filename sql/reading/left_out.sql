-- Samples before a training window, those within it that were known, and how many of those are
-- censored.
SELECT
    count(*) FILTER (is_before),
    count(*) FILTER (is_known AND NOT is_before),
    count(*) FILTER (is_known AND NOT is_before AND outcome = 'censored')
FROM (
    SELECT
        s.outcome,
        coalesce(epoch_ns(s.t0) < $start, false) AS is_before,
        epoch_ns(s.known_time) <= $cutoff AS is_known
    FROM $stored_samples AS s
);
