-- What scales each label's barriers. Within its bounds, the stored value says how it was rounded.
CREATE OR REPLACE TEMP TABLE volatility AS
WITH still_open AS (
    SELECT symbols.symbol, epoch_ns(o.t0) AS t0, o.$column AS value
    FROM $stored_open_labels AS o JOIN symbols ON o.symbol = symbols.name
), stored AS (
    SELECT symbol, t0, min(value) AS value
    FROM (
        SELECT symbol, t0, $column AS value FROM claimed
        UNION ALL SELECT symbol, t0, value FROM {{trading_column: still_open; t0}}
    )
    GROUP BY ALL
)
SELECT symbol, t0, if(s.t0 IS NOT NULL AND {{fits: s.value}}, s.value, low / 2 + high / 2) AS value
FROM (SELECT symbol, t0, $low AS low, $high AS high, $may_be_null AS may_be_null FROM $rows)
LEFT JOIN stored AS s USING (symbol, t0);
