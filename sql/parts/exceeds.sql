-- For the checks: whether $1 is over the limit $2 by more than rounding.
(($1) > ($2) + 1e-12)
