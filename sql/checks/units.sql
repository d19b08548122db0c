-- The stored units change when the ticks' do, and as they do.
SELECT symbol, time, coalesce('prices should be divided by ' || scale || ' from here on', 'the units do not change here')
FROM scales LEFT JOIN (SELECT symbol, time AS last_time FROM updates WHERE next_time IS NULL) USING (symbol)
WHERE as_stored IS NULL AND (is_stored OR time <= last_time)
ORDER BY symbol, time;
