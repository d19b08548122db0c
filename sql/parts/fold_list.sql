-- Each fold of $1 with the end of its test period, which is null until the next fold clears.
-- A fold is superseded once a later one has the same cutoff or an earlier one.
WITH marked AS (
    SELECT
        f.*,
        coalesce(
            min(f.cutoff) OVER (ORDER BY f.fold DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                <= f.cutoff,
            false
        ) AS superseded
    FROM $1 AS f
)
SELECT
    m.*,
    min(if(m.superseded, NULL, m.test_start)) OVER (
        ORDER BY m.cutoff DESC, m.superseded DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS test_end
FROM marked AS m
