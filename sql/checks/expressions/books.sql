-- The updates in $rows, each with the levels that are stored with its quote.
SELECT u.*, b.* EXCLUDE (symbol, seq)
FROM ($rows) AS u
LEFT JOIN (
    SELECT
        symbols.symbol, seq, bid_prices, ask_prices,
        [nullif(x, 'NaN') FOR x IN bid_sizes] AS bid_sizes, [nullif(x, 'NaN') FOR x IN ask_sizes] AS ask_sizes
    FROM $stored_ticks AS t JOIN symbols ON t.symbol = symbols.name
    WHERE bid_prices IS NOT NULL OR ask_prices IS NOT NULL
) AS b ON u.symbol = b.symbol AND u.seq = b.seq
ORDER BY u.number
