SELECT
    fold, epoch_ns(cutoff), epoch_ns(test_start), epoch_ns(test_end),
    snapshot, train_rows, behind, superseded
FROM ({{fold_list: $stored_folds}})
WHERE $number IS NULL OR fold = $number
ORDER BY fold;
