-- The same for the files that may hold a t0 from $1 to $2, in nanoseconds. Null is no bound.
{{intact: samples; _file.filename IN (
    SELECT replace(replace(replace(_pattern, '[*]', '*'), '[?]', '?'), '[[]', '[')
    FROM (SELECT unnest($files_of_samples) AS _pattern, string_split(unnest(string_split($spans_of_samples, ' ')), ':') AS _seconds)
    WHERE coalesce((try_cast(_seconds[2] AS BIGINT) + 1) * 1000000000 >= $1, true)
      AND coalesce(try_cast(_seconds[1] AS BIGINT) * 1000000000 <= $2, true)
)}}
