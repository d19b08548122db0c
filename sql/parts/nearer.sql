-- For the checks: whether the price $1 is nearer to $2 than to $3.
{{exceeds: abs(($3) / ($1) - 1); abs(($2) / ($1) - 1)}}
