-- The rows of $1, with the close of the session that the trading time $2 is in, the closed time
-- before that session, and $2 on the wall clock.
(SELECT *, 9223372036854775807 AS _close, 0 AS _closed_before, $2 AS _wall FROM $1)
