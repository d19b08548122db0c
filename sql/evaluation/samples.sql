-- Every sample that snapshot $pinned had taken, since a model would trade them all. Those that had
-- not matured are `_open`, and have no label. The tables are those of the latest snapshot, which
-- alone keeps open labels: by then, those of an earlier one may be among the samples.
SELECT
    s.* EXCLUDE (snapshot, matures_after, censored, ret),
    s.matures_after IS NOT NULL OR s.snapshot > $pinned AS _open,
    if(_open, NULL, s.ret) AS ret
FROM (FROM $stored_samples UNION ALL BY NAME FROM $stored_open_labels) AS s
LEFT JOIN (
    SELECT t.symbol, max(t.time) AS clock
    FROM $stored_ticks AS t
    WHERE $pinned < $snapshot AND t.snapshot <= $pinned
        AND coalesce(t.kind, 0) = $price_kind AND coalesce(t.reason, 0) = 0
    GROUP BY t.symbol
) AS reached ON reached.symbol = s.symbol
WHERE s.snapshot <= $pinned OR s.t0 <= reached.clock
ORDER BY s.t0, s.symbol;
