-- The filter starts afresh when it fires. So run it from each claimed sample up to the next. If it
-- fires at each of those, then by induction this is the same as one run from the first update.
CREATE OR REPLACE TEMP TABLE sampled AS
WITH steps AS (
    SELECT
        (m.symbol, c.t0) AS chain, m.number AS place, {change: m.log_return} AS step,
        {up: 0::DOUBLE, down: 0::DOUBLE} AS start
    FROM moves AS m ASOF LEFT JOIN (SELECT symbol, t0 FROM claimed) AS c ON m.symbol = c.symbol AND m.time >= c.t0
    WHERE m.log_return IS NOT NULL
)
SELECT symbol, time, mid, time + 1 AS t0
FROM moves JOIN {{marked_steps:
    steps; greatest(state.up + step.change, state.down - step.change) >= $cusum_bps * 1e-4 - 1e-12;
    up: 0::DOUBLE, down: 0::DOUBLE;
    up: greatest(state.up + step.change, 0), down: greatest(state.down - step.change, 0)
}} AS fired ON number = fired.place;
