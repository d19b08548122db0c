-- One of the $differences of same_rows.sql.
WHEN if($tolerance > 0, {{differs: try_cast(c.$column AS DOUBLE); try_cast(r.$column AS DOUBLE); $tolerance}}
        AND NOT coalesce(abs(try_cast(c.$column AS DOUBLE) - try_cast(r.$column AS DOUBLE)) < $old_slack, false), c.$column IS DISTINCT FROM r.$column)
    THEN $name || ' is ' || coalesce(c.$column::VARCHAR, 'null') || ', but ' || $reference_name
        || ' has ' || coalesce(r.$column::VARCHAR, 'null')
