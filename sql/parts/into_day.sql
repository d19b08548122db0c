-- For the checks: the nanoseconds from the start of a day of 24 hours to the time $1.
((($1) % 86400000000000 + 86400000000000) % 86400000000000)
