-- The first and last t0 that the training set at the cutoff $1 may hold.
SELECT {{earlier: epoch_ns($1); $train}} + 0 * $train AS _first, epoch_ns($1) AS _last
