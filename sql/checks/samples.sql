-- Each sample is there once, was known when it says, and is censored if and only if it met a gap.
SELECT coalesce(c.t0, e.t0), CASE
    WHEN c.t0 IS NULL AND e._wall >= $waiting_from THEN NULL  -- It waits for another input.
    WHEN c.t0 IS NULL THEN 'the ticks give this sample, but the store lacks it'
    WHEN e.t0 IS NULL THEN 'the ticks give no such sample'
    WHEN count(*) OVER (PARTITION BY c.t0) > 1 THEN 'the sample is there more than once'
    WHEN c.known_time IS DISTINCT FROM e.known_time
        THEN 'known_time should be ' || make_timestamp_ns(e._wall)
    WHEN (c.outcome = 'censored') IS DISTINCT FROM e.is_censored
        THEN if(e.is_censored, 'it crosses a gap, but is not censored', 'it is censored without a gap')
    WHEN e.is_censored AND (c.t1 IS NOT NULL OR c.label IS NOT NULL OR c.uniqueness IS NOT NULL)
        THEN 'it is censored, but has a label'
END AS _fault
FROM claimed AS c FULL JOIN {{with_session: expected; known_time}} AS e ON c.t0 = e.t0
QUALIFY _fault IS NOT NULL
ORDER BY coalesce(c.t0, e.t0);
