-- The rows of the training set at the cutoff $1, as of the snapshot $2.
SELECT s.* EXCLUDE (snapshot)
FROM $unchecked_samples AS s
WHERE s.snapshot <= $2
  AND s.outcome <> 'censored'
  AND s.known_time <= $1
  AND ($train IS NULL OR s.t0 >= {{instant: {{earlier: epoch_ns($1); $train}} }})
