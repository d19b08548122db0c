-- How a fault names the row of symbol $1 at $2 nanoseconds.
coalesce($1, 'NULL') || ' at ' || coalesce(replace(make_timestamp_ns($2)::VARCHAR, ' ', 'T') || 'Z', 'NULL') || ': '
