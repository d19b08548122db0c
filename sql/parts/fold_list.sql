-- Each fold with the end of its test period, which is null until the next fold clears.
-- A fold is superseded once a later one has the same cutoff or an earlier one.
WITH marked AS (
    SELECT
        f.*,
        coalesce(
            min(f.cutoff) OVER (ORDER BY f.fold DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                <= f.cutoff,
            false
        ) AS superseded
    FROM $stored_folds AS f
)
SELECT m.*, following.test_start AS test_end
FROM marked AS m
ASOF LEFT JOIN (FROM marked WHERE NOT marked.superseded) AS following ON m.cutoff < following.cutoff
