-- Each row of an exported set was known at the cutoff, and lies in the window and in order.
SELECT 'row ' || _row || ', ' || {{named: symbol; epoch_ns(t0)}} || CASE
    WHEN NOT coalesce(epoch_ns(known_time) <= $cutoff, false)
        THEN 'it became known after the cutoff, at ' || coalesce(make_timestamp_ns(epoch_ns(known_time))::VARCHAR, 'NULL')
    WHEN epoch_ns(t0) + $horizon >= $cutoff THEN 'its horizon reaches past the cutoff'
    WHEN epoch_ns(t0) < $start THEN 'it starts before the training window'
    WHEN outcome = 'censored' THEN 'it is censored'
    WHEN lag(t0) OVER by_row > t0 OR (lag(t0) OVER by_row = t0 AND lag(symbol) OVER by_row >= symbol)
        THEN 'it is repeated or out of order'
END AS _fault
FROM exported
WINDOW by_row AS (ORDER BY _row)
QUALIFY _fault IS NOT NULL
ORDER BY _row;
