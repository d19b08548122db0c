weight := $weight, decay := $1, oldest := $oldest, half_life := NULL
