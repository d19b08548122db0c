-- The filter starts afresh when it fires. So run it from each claimed sample, and see where it
-- fires next: if all of those are claimed too, then by induction the claims are the filter's.
CREATE OR REPLACE TEMP TABLE sampled AS
WITH steps AS (
    SELECT u.time, ln(u.mid / lag(u.mid) OVER (ORDER BY u.time)) AS change, c.t0 AS since
    FROM updates AS u ASOF LEFT JOIN (SELECT t0 FROM claimed) AS c ON u.time >= c.t0
), runs AS (
    SELECT list({up: change, down: change, fired: time} ORDER BY time) AS steps
    FROM steps
    WHERE change <> 0
    GROUP BY since
), warm AS (SELECT min(time) + $lookback AS warm_from FROM updates)
SELECT list_reduce(steps, lambda sums, step: CASE
    WHEN sums.fired IS NOT NULL THEN sums
    WHEN greatest(sums.up + step.up, -(sums.down + step.down)) >= $cusum_bps * 1e-4 - 1e-12
        THEN {up: 0.0::DOUBLE, down: 0.0::DOUBLE, fired: if(step.fired >= warm_from, step.fired, NULL)}
    ELSE {up: greatest(sums.up + step.up, 0), down: least(sums.down + step.down, 0), fired: NULL::BIGINT}
END, {up: 0.0::DOUBLE, down: 0.0::DOUBLE, fired: NULL::BIGINT}).fired + 1 AS t0
FROM runs, warm;
