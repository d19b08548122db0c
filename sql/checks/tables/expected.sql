-- The samples that must have been taken, each with the time and mid of the update that stands at its
-- t0. `known_time` is null until it matures.
-- `gap_end` is of its next gap, and so is the same for all between two gaps.
CREATE OR REPLACE TEMP TABLE expected AS
WITH taken AS (
    SELECT s.*
    FROM sampled AS s
    JOIN (SELECT symbol, min(time) AS first_time FROM updates GROUP BY symbol) USING (symbol)
    ASOF LEFT JOIN pauses AS p ON s.symbol = p.symbol AND s.t0 > p.start_time
    WHERE s.t0 - $lookback > first_time AND coalesce(s.t0 > p.end_time, true)
), standing AS (
    SELECT
        s.symbol, s.t0, s.time, s.mid, maturity.time + 1 AS known_time, gap.end_time AS gap_end,
        coalesce(gap.start_time < s.t0 + $horizon, false) AS is_censored
    FROM taken AS s
    ASOF LEFT JOIN (SELECT symbol, end_time, min(start_time) AS start_time FROM gaps GROUP BY ALL) AS gap
        ON s.symbol = gap.symbol AND s.t0 <= gap.end_time
    ASOF LEFT JOIN updates AS maturity ON s.symbol = maturity.symbol AND s.t0 + $horizon <= maturity.time
)
SELECT * EXCLUDE (_close, _closed_before, _wall)
FROM {{with_session: standing; time}}
-- An intraday label ends by the close, and a longer one starts before it, unless days are whole.
WHERE t0 + if($horizon < 86400000000000, $horizon, 1) <= _close
   OR ($whole_days = 1 AND $horizon >= 86400000000000);
