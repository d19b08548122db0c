-- For the checks: whether $1 differs from $2 by more than rounding. Where terms cancel, rounding
-- follows their size, $3, and not that of the result.
({{differs: $1; $2; 1e-9}} AND NOT coalesce(abs(($1) - ($2)) <= 1e-12 * ($3), false))
