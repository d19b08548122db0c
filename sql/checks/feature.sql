-- One feature's stored values are those that its expression gives from the ticks before t0.
SELECT symbol, t0, $name || ' is ' || coalesce(stored::VARCHAR, 'null') || ', but the ticks before t0 give ' || CASE
    WHEN low IS NULL THEN 'null'
    WHEN {{differs: low; high; 1e-9}} THEN low || ' to ' || high
    ELSE (low / 2 + high / 2)::VARCHAR
END
FROM (SELECT symbol, t0, $column AS stored FROM claimed)
JOIN (SELECT symbol, t0, $low AS low, $high AS high, $may_be_null AS may_be_null FROM $rows) USING (symbol, t0)
WHERE NOT {{fits: stored}} AND NOT coalesce(stored BETWEEN low - $old_slack AND high + $old_slack AND $old_slack > 0, false)
ORDER BY symbol, t0;
