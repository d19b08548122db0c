-- A split's embargo in nanoseconds, which defaults to the spec's.
CASE
    WHEN epoch_ns(embargo::INTERVAL) < 0 THEN error('the embargo is negative')
    ELSE coalesce(epoch_ns(embargo::INTERVAL), $embargo)
END
