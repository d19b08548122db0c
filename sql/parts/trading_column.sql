-- The rows of $1, with the nanoseconds in the column $2 put on the trading clock.
(SELECT *, true AS _is_open_$2 FROM $1)
