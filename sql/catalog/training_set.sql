-- The uncensored samples that were known at the cutoff.
CREATE MACRO training_set(cutoff := 'watermark', {{weight_options: $decay}}) AS TABLE
{{weighted:
    {{known_at: {{given: cutoff}}; $snapshot}};
    CASE
        WHEN cutoff IS NULL THEN error('the cutoff is null. Leave it out for the watermark')
        WHEN cutoff::VARCHAR = 'watermark' THEN {{instant: $watermark}}
        WHEN {{utc: cutoff}} <= {{instant: $watermark}} THEN {{utc: cutoff}}
        ELSE error('the cutoff is after the watermark (' || coalesce(make_timestamp_ns($watermark)::VARCHAR || ' UTC', 'none yet')
            || '), so ticks before it may still arrive')
    END AS _cutoff;
    {{intact: samples}} AS _is_intact
}};
