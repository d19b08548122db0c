-- For the checks: the rows of $1, with the trading time $2 less all the closed time before it.
(SELECT * EXCLUDE (_close, _closed_before, _wall), $2 - _closed_before AS _open_$2 FROM {{with_session: $1; $2}})
