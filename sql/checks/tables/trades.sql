-- The trades that count, in the units of `updates`. `side` is 1 for a buy and -1 for a sale. Where
-- the trade has none, it comes from `mid`, which is that of the last update before the trade's time.
CREATE OR REPLACE TEMP TABLE trades AS
WITH counted AS (
    FROM valid_trades ANTI JOIN outliers USING (symbol, seq)
), rescaled AS (
    SELECT t.* REPLACE (t.price / coalesce(r.ratio, 1) AS price, t.size * coalesce(r.ratio, 1) AS size)
    FROM counted AS t ASOF LEFT JOIN rescalings AS r ON t.symbol = r.symbol AND t.time >= r.time
)
SELECT
    t.* EXCLUDE (side), u.number AS update_number, u.mid,
    coalesce(nullif(t.side, 0), if({{beyond: t.price; u.mid; 0}}, sign(t.price - u.mid), 0)) AS side
FROM rescaled AS t ASOF LEFT JOIN updates AS u ON t.symbol = u.symbol AND t.time > u.time;
