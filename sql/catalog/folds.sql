-- Cleared folds. `behind` names the symbols whose clock had not reached the cutoff.
CREATE VIEW folds AS
WITH listed AS (
    SELECT f.*, {{tested_until}} AS tested_until FROM ({{fold_list: $stored_folds}}) AS f
), marks AS (
    SELECT t0 AS border, NULL AS fold, 0 AS sign FROM $stored_samples WHERE outcome <> 'censored'
    UNION ALL
    SELECT unnest([test_start, tested_until]), fold, unnest([1, -1]) FROM listed
), counts AS (
    -- The samples from a fold's start on, less those from its end on. DuckDB may run an ASOF join
    -- as a loop over all pairs.
    SELECT fold, sum(sign * samples_from)::BIGINT AS test_rows
    FROM (SELECT *, sum(1 - abs(sign)) OVER (ORDER BY border DESC) AS samples_from FROM marks)
    WHERE sign <> 0
    GROUP BY fold
)
SELECT
    f.fold, f.cutoff, f.test_start, f.test_end, f.snapshot, f.train_rows, counts.test_rows,
    f.behind::JSON::VARCHAR[] AS behind,
    f.superseded
FROM listed AS f
LEFT JOIN counts USING (fold)
ORDER BY f.fold;
