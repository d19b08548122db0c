-- All folds, or the one with this number. To list one, two others are enough: the last with no
-- later cutoff, which may supersede it, and the earliest after that, which ends its test.
WITH stored AS (FROM $stored_folds), last AS (
    SELECT max(fold) AS number FROM stored
    WHERE cutoff <= (SELECT cutoff FROM stored WHERE fold = $number)
), needed AS (
    FROM stored
    WHERE $number IS NULL OR fold = $number OR fold = (SELECT number FROM last)
       OR fold = (SELECT fold FROM stored WHERE fold > (SELECT number FROM last) ORDER BY cutoff, fold DESC LIMIT 1)
)
SELECT
    fold, epoch_ns(cutoff), epoch_ns(test_start), epoch_ns(test_end),
    snapshot, train_rows, behind, superseded
FROM ({{fold_list: needed}})
WHERE $number IS NULL OR fold = $number
ORDER BY fold;
