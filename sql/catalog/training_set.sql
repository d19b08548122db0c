-- The uncensored samples that were known at the cutoff. The default cutoff is the watermark.
CREATE MACRO training_set(cutoff := NULL, {{weight_options: $decay}}) AS TABLE
{{weighted: {{known_at:
    (CASE
        WHEN cutoff IS NULL THEN {{instant: $watermark}}
        WHEN {{utc: cutoff}} <= {{instant: $watermark}} THEN {{utc: cutoff}}
        ELSE error('the cutoff is after the watermark (' || coalesce(make_timestamp_ns($watermark)::VARCHAR || ' UTC', 'none yet')
            || '), so ticks before it may still arrive')
    END);
    $snapshot
}} }};
