WITH flows AS (
    SELECT
        symbol, time,
        -- Where the units change, rounding may decide whether a price has stayed. Either flow passes.
        (bid_size + ask_size + lag(bid_size + ask_size) OVER ()) * if(
            factor <> lag(factor) OVER () AND NOT ({{beyond: bid; lag(bid) OVER (); 0}} AND {{beyond: ask; lag(ask) OVER (); 0}}),
            2e12, 1
        ) AS size,
        (bid >= lag(bid) OVER ())::INTEGER * bid_size - (bid <= lag(bid) OVER ())::INTEGER * lag(bid_size) OVER ()
        - (ask <= lag(ask) OVER ())::INTEGER * ask_size + (ask >= lag(ask) OVER ())::INTEGER * lag(ask_size) OVER () AS flow
    FROM updates
)
SELECT symbol, t0, if(bid_size + ask_size IS NULL, NULL, coalesce(flow, 0)) AS value, scale
FROM {{over_window: flows; sum(flow) OVER its_window AS flow, sum(size) OVER its_window AS scale; $window}}
JOIN expected USING (symbol, t0)
