-- For the checks: the rows of $1, with the time that is the duration $2 before their `wall`.
(SELECT *, wall - $2 AS _earlier FROM $1)
