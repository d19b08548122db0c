-- A fold's test set, which grows as labels mature. Its weights do not decay unless asked to.
CREATE MACRO fold_test(n, {{weight_options: 'none'}}) AS TABLE
{{weighted:
    SELECT s.* EXCLUDE (snapshot)
    FROM $stored_samples AS s
    WHERE s.outcome <> 'censored'
      AND s.t0 >= {{of_fold: f.test_start; $stored_folds}}
      AND s.t0 < {{of_fold: {{tested_until}}; ({{fold_list}})}};
    n AS _fold
}};
