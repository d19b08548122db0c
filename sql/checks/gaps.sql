-- The stored gaps are those that the ticks give, and say which of them are unexplained moves.
WITH listed AS (
    SELECT symbols.symbol, epoch_ns(start_time) AS start_time, epoch_ns(end_time) AS end_time, cause
    FROM $stored_gaps AS g JOIN symbols ON g.symbol = symbols.name
), stored AS (
    SELECT symbol, start_time, end_time, bool_or(cause = 'unexplained') AS is_unexplained
    FROM {{trading_column: {{trading_column: listed; start_time}}; end_time}}
    GROUP BY ALL
), derived AS (
    SELECT symbol, start_time, end_time, bool_or(is_unexplained) AS is_unexplained FROM gaps GROUP BY ALL
)
SELECT symbol, end_time, CASE
    WHEN s.is_unexplained IS NULL THEN 'a gap ends here, but the store lacks it'
    WHEN d.is_unexplained IS NULL THEN 'the ticks give no gap that ends here'
    ELSE 'the gap that ends here has the wrong cause'
END
FROM stored AS s FULL JOIN derived AS d USING (symbol, start_time, end_time)
WHERE s.is_unexplained IS DISTINCT FROM d.is_unexplained
ORDER BY ALL;
