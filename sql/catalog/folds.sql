-- Cleared folds. `behind` names the symbols whose clock had not reached the cutoff.
CREATE VIEW folds AS
WITH listed AS (SELECT f.*, {{tested_until}} AS tested_until FROM ({{fold_list}}) AS f),
borders AS (SELECT test_start AS border FROM listed UNION SELECT tested_until FROM listed),
counts AS (
    SELECT b.border, count(*) AS samples
    FROM (SELECT t0 FROM $stored_samples WHERE outcome <> 'censored') AS s
    ASOF JOIN borders AS b ON s.t0 >= b.border
    GROUP BY b.border
),
samples_from AS (
    SELECT border, coalesce(sum(samples) OVER (ORDER BY border DESC), 0)::BIGINT AS samples
    FROM borders LEFT JOIN counts USING (border)
)
SELECT
    f.fold, f.cutoff, f.test_start, f.test_end, f.snapshot, f.train_rows,
    opening.samples - closing.samples AS test_rows,
    f.behind::JSON::VARCHAR[] AS behind,
    f.superseded
FROM listed AS f
LEFT JOIN samples_from AS opening ON opening.border = f.test_start
LEFT JOIN samples_from AS closing ON closing.border = f.tested_until
ORDER BY f.fold;
