-- Each sample is there once, was known when it says, and is censored if and only if it met a gap.
WITH matured AS (
    SELECT symbol, t0, known_time, is_censored FROM expected WHERE known_time IS NOT NULL
), faults AS (
    SELECT coalesce(c.symbol, e.symbol) AS symbol, coalesce(c.t0, e.t0) AS t0, CASE
        WHEN c.t0 IS NULL AND e._wall >= $waiting_from THEN NULL  -- It waits for another input.
        WHEN e.t0 IS NULL THEN 'the ticks give no such sample'
        WHEN c.t0 IS NULL THEN 'the ticks give this sample, but the store lacks it'
        WHEN c.known_time IS DISTINCT FROM e.known_time
            THEN 'known_time should be ' || make_timestamp_ns(e._wall)
        WHEN (c.outcome = 'censored') IS DISTINCT FROM e.is_censored
            THEN if(e.is_censored, 'it crosses a gap, but is not censored', 'it is censored without a gap')
        WHEN e.is_censored
            AND coalesce(c.t1, c.ret, c.label, c.concurrency, c.uniqueness, c.exclusive_share, c.attribution) IS NOT NULL
            THEN 'it is censored, but has a label'
    END AS _fault
    FROM claimed AS c FULL JOIN {{with_session: matured; known_time}} AS e ON c.symbol = e.symbol AND c.t0 = e.t0
    UNION ALL
    SELECT symbol, t0, 'the sample is there more than once' FROM claimed GROUP BY symbol, t0 HAVING count(*) > 1
)
FROM faults WHERE _fault IS NOT NULL ORDER BY symbol, t0;
