-- The value $1 of fold n, from the folds in $2.
(SELECT coalesce(
    (SELECT $1 FROM $2 AS f WHERE f.fold = n),
    error('fold ' || coalesce(n::VARCHAR, 'NULL') || ' has not cleared')
))
