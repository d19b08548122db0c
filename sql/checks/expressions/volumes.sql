-- Each update, with what traded after the one before it and up to its own time.
SELECT
    u.*, coalesce(v.volume, 0) AS volume, coalesce(v.signed_volume, 0) AS signed_volume,
    coalesce(v.has_fractions, false) AS has_fractions
FROM priced_updates AS u
LEFT JOIN (
    SELECT
        later.number, fsum(size) AS volume, fsum(side * size) AS signed_volume,
        bool_or(size <> floor(size)) AS has_fractions
    FROM trades AS t ASOF JOIN priced_updates AS later ON t.symbol = later.symbol AND t.time <= later.time
    GROUP BY ALL
) AS v ON u.number = v.number
ORDER BY u.number
