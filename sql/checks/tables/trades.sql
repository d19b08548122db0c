-- The trades that count, in order, and in the units of `priced_updates`. `side` is 1 for a buy and -1
-- for a sale. Where the trade has none, it comes from the last update before the trade's time.
CREATE OR REPLACE TEMP TABLE trades AS
WITH counted AS (
    FROM ticks ANTI JOIN outliers USING (symbol, seq) WHERE kind = 1 AND is_accepted
), rescaled AS (
    SELECT
        t.symbol, t.seq, t.time, t.side, t.bid / coalesce(d.factor, 1) AS price,
        coalesce(t.bid_size, 0) * coalesce(d.factor, 1) AS size
    FROM counted AS t ASOF LEFT JOIN divisors AS d ON t.symbol = d.symbol AND t.time >= d.time
)
SELECT row_number() OVER () AS number, *
FROM (
    SELECT t.* EXCLUDE (side), u.number AS update_number, coalesce(
        nullif(t.side, 0), sign(t.price - u.mid) * {{beyond: t.price; u.mid; 0}}::INTEGER
    )::DOUBLE AS side
    FROM rescaled AS t ASOF LEFT JOIN priced_updates AS u ON t.symbol = u.symbol AND t.time > u.time
    ORDER BY t.symbol, t.time, t.seq
);
