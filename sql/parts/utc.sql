-- Any time, as TIMESTAMPTZ_NS. One without an offset is UTC, whatever the connection's zone.
(CASE
    WHEN regexp_matches(($1)::VARCHAR, ':\d\d(\.\d+)? ?(Z|[+-]\d\d|\w+/)') THEN ($1)::VARCHAR
    WHEN contains(($1)::VARCHAR, ':') THEN replace(($1)::VARCHAR, ' UTC', '') || 'Z'
    ELSE ($1)::VARCHAR || ' 00:00:00Z'
END)::TIMESTAMPTZ_NS
