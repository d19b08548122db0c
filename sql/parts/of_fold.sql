-- The value $1 of the given fold, from the folds in $2.
(SELECT coalesce(
    (SELECT $1 FROM $2 AS f WHERE f.fold = {{given: fold}}),
    error('fold ' || coalesce({{given: fold}}::VARCHAR, 'NULL') || ' has not cleared')
))
