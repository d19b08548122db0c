-- For the checks: whether the price $1 is further from the price $2 than the share $3 of it.
{{exceeds: abs(($1) / ($2) - 1); $3}}
