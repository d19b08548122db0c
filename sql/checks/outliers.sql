-- The stored outliers are those that the ticks give. One may wait for a later quote to be listed.
WITH listed AS (
    SELECT symbols.symbol, epoch_ns(time) AS time, price, coalesce(nullif(size, 'NaN'), 0) AS size
    FROM $stored_outliers AS o JOIN symbols ON o.symbol = symbols.name
), both_sides AS (
    SELECT symbol, time, price, size, 1 AS surplus FROM {{trading_column: listed; time}}
    UNION ALL
    SELECT symbol, time, bid, coalesce(bid_size, 0), -1 FROM ticks SEMI JOIN outliers USING (symbol, seq)
)
SELECT symbol, time, 'the trade at ' || coalesce(price::VARCHAR, 'null')
    || if(sum(surplus) > 0, ' is listed as an outlier, but is none', ' is an outlier, but is not listed')
FROM both_sides LEFT JOIN (SELECT symbol, time AS last_time FROM updates WHERE next_time IS NULL) USING (symbol)
GROUP BY symbol, time, price, size, last_time
HAVING sum(surplus) > 0 OR (sum(surplus) < 0 AND time < last_time)
ORDER BY symbol, time;
