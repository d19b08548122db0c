-- A fold's test set, which grows as labels mature. Its weights do not decay unless asked to.
CREATE MACRO fold_test(n, {{weight_options: 'none'}}) AS TABLE
{{weighted:
    SELECT s.* EXCLUDE (snapshot)
    FROM $unchecked_samples AS s
    WHERE s.outcome <> 'censored'
      AND s.t0 >= (SELECT _from FROM _found)
      AND s.t0 < (SELECT _until FROM _found);
    if({{intact: folds}}, n, NULL) AS _fold;
    {{intact: recent_samples}} AS _is_intact,
    {{of_fold: f.test_start; $unchecked_folds}} AS _from,
    {{of_fold: {{tested_until}}; ({{fold_list: $unchecked_folds}})}} AS _until
}};
