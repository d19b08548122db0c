weight := $weight, decay := $1, oldest := NULL, half_life := NULL
