-- For the checks: whether the price $1 is nearer to $2 than to $3.
(abs(($1) - ($2)) < abs(($1) - ($3)))
