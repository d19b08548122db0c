-- Nanoseconds since the epoch, as TIMESTAMPTZ_NS.
(make_timestamp_ns($1)::VARCHAR || 'Z')::TIMESTAMPTZ_NS
