-- Each label ends at the first barrier reached, else at its horizon, with the return there.
SELECT c.symbol, c.t0, CASE
    WHEN NOT coalesce(c.t1 > c.t0 + $entry_delay AND c.t1 <= c.t0 + $horizon, false) THEN 't1 is not within the horizon'
    WHEN l.t1 < c.t1 THEN 'a barrier was reached before t1'
    WHEN c.outcome IS DISTINCT FROM l.outcome THEN 'outcome should be ' || l.outcome
    WHEN c.t1 <> l.t1 THEN 't1 is not where the label ended'
    WHEN {{strays: c.ret; l.ret; 1}} THEN 'ret should be ' || l.ret
    WHEN c.label IS DISTINCT FROM if(abs(l.ret) <= 1e-12, 0, sign(l.ret))
        THEN 'label is not the sign of the return ' || l.ret
END AS _fault
FROM claimed AS c JOIN labels AS l ON c.symbol = l.symbol AND c.t0 = l.t0
WHERE l.is_labelled AND _fault IS NOT NULL
ORDER BY c.symbol, c.t0;
