-- Folds fall on the schedule, waited out their embargo, and count their rows rightly. None is
-- missing for a row that was stored before its cutoff cleared.
WITH commits AS (
    SELECT
        snapshot,
        (record ->> 'watermark')::BIGINT AS watermark,
        lag((record ->> 'watermark')::BIGINT) OVER (ORDER BY snapshot) AS watermark_before
    FROM $stored_commits
), folds AS (
    SELECT fold, epoch_ns(cutoff) AS cutoff, epoch_ns(test_start) AS test_start, snapshot, train_rows
    FROM $stored_folds
), windows AS (
    -- A sample leaves the training window at `_until`.
    SELECT snapshot, known, greatest(start + $train, _wall) + 0 * $train AS _until
    FROM {{with_session: (
        SELECT *, t0 + coalesce($train, 0) AS _end FROM {{trading_column: (
            SELECT snapshot, epoch_ns(known_time) AS known, epoch_ns(t0) AS t0, epoch_ns(t0) AS start
            FROM $stored_samples WHERE outcome <> 'censored'
        ); t0}}
    ); _end}}
), usable AS (
    SELECT
        snapshot,
        known + (($fold_every - known % $fold_every) % $fold_every) AS first_cutoff,
        _until - ((_until % $fold_every + $fold_every) % $fold_every) AS last_cutoff,
        count(*) AS samples
    FROM windows
    GROUP BY ALL
), pinned AS (
    SELECT p.snapshot, first_cutoff, last_cutoff, sum(samples) AS samples
    FROM usable AS u ASOF JOIN (SELECT DISTINCT snapshot FROM folds) AS p ON u.snapshot <= p.snapshot
    GROUP BY ALL
), counted AS (
    SELECT f.fold, sum(p.samples) AS samples
    FROM folds AS f JOIN pinned AS p
        ON p.snapshot <= f.snapshot AND p.first_cutoff <= f.cutoff
        AND coalesce(p.last_cutoff, f.cutoff) >= f.cutoff
    GROUP BY ALL
)
SELECT 'fold ' || fold || ': ' || CASE
    WHEN fold <> row_number() OVER (ORDER BY fold) THEN 'the numbers skip or repeat here'
    WHEN cutoff % $fold_every <> 0 THEN 'its cutoff is not on the schedule'
    WHEN test_start <> {{later: cutoff; $walk_forward_embargo}} THEN 'its test does not start after the embargo'
    WHEN NOT coalesce(watermark >= test_start, false) THEN 'it cleared before its embargo was over'
    WHEN train_rows IS DISTINCT FROM samples THEN 'it should have ' || coalesce(samples, 0) || ' rows'
END AS fault
FROM folds LEFT JOIN commits USING (snapshot) LEFT JOIN counted USING (fold)
QUALIFY fault IS NOT NULL
UNION ALL
SELECT DISTINCT 'no fold has the cutoff ' || make_timestamp_ns(first_cutoff)
FROM usable JOIN commits USING (snapshot)
WHERE {{later: first_cutoff; $walk_forward_embargo}} <= $watermark
  AND coalesce({{later: first_cutoff; $walk_forward_embargo}} > watermark_before, true)
  AND coalesce(last_cutoff >= first_cutoff, true)
  AND first_cutoff NOT IN (SELECT cutoff FROM folds);
