-- The training set at a fold's cutoff, as of the snapshot that cleared it. It never changes.
CREATE MACRO fold_train(n, {{weight_options: $decay}}) AS TABLE
{{weighted:
    {{known_at: {{of_fold: f.cutoff; $unchecked_folds}}; {{of_fold: f.snapshot; $unchecked_folds}} }};
    if({{intact: folds}}, n, NULL) AS _fold;
    {{intact: recent_samples}} AS _is_intact
}};
