-- Where the units change, expressions read prices and sizes that were rounded just once.
CREATE OR REPLACE TEMP TABLE rescaled_updates AS
WITH given AS (
    SELECT u.number, u.symbol, u.seq, u.time, t.bid, t.ask, t.bid_size, t.ask_size, coalesce(d.factor, 1) AS factor
    FROM updates AS u
    JOIN ticks AS t ON u.symbol = t.symbol AND u.seq = t.seq
    ASOF LEFT JOIN divisors AS d ON u.symbol = d.symbol AND u.time >= d.time
)
SELECT
    * REPLACE (bid / factor AS bid, ask / factor AS ask, bid_size * factor AS bid_size, ask_size * factor AS ask_size),
    (bid / factor + ask / factor) / 2 AS mid
FROM given
ORDER BY number;

CREATE OR REPLACE TEMP VIEW priced_updates AS FROM rescaled_updates;
