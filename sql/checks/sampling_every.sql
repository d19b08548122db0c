-- The multiples of the step at which the standing quote is at most max_gap old.
CREATE OR REPLACE TEMP TABLE sampled AS
SELECT unnest(range(
    time - ((time % $every) + $every) % $every + $every, least(next_time, time + $max_gap) + 1, $every
)) AS t0
FROM updates
WHERE next_time IS NOT NULL;
