-- The multiples of the step at which the standing quote is at most max_gap old.
CREATE OR REPLACE TEMP TABLE sampled AS
SELECT symbol, time, mid, unnest(range(first_t0, least(next_time, time + $max_gap) + 1, $every)) AS t0
FROM (SELECT *, time - ((time % $every) + $every) % $every + $every AS first_t0 FROM updates)
WHERE first_t0 <= next_time;
