-- A fold's test set, which grows as labels mature. Its weights do not decay unless asked to.
CREATE MACRO fold_test(n, {{weight_options: 'none'}}) AS TABLE
{{weighted:
    SELECT s.* EXCLUDE (snapshot)
    FROM $unchecked_samples AS s
    WHERE s.outcome <> 'censored'
      AND s.t0 >= (SELECT {{instant: _first}} FROM _range)
      AND s.t0 < (SELECT {{instant: _last}} FROM _range);
    if({{intact: folds; true}}, n, NULL) AS _fold;
    SELECT
        epoch_ns({{of_fold: f.test_start; $unchecked_folds}}) AS _first,
        epoch_ns({{of_fold: {{tested_until}}; ({{fold_list: $unchecked_folds}})}}) AS _last
}};
