-- The time $1 plus the duration $2, both in nanoseconds.
(($1) + ($2))
