-- For the checks: the rows of $1 that belong in the set. With no cutoff, all of them.
(SELECT r.* FROM $1 AS r
WHERE $cutoff IS NULL OR (
    r.outcome <> 'censored' AND epoch_ns(r.known_time) <= $cutoff
    AND coalesce(epoch_ns(r.t0) >= $start, true)
))
