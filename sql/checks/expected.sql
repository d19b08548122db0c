-- The samples that must have matured, each with its entry quote.
CREATE OR REPLACE TEMP TABLE expected AS
SELECT
    s.t0, entry.mid, entry.bid, entry.ask, entry.bid_size, entry.ask_size,
    maturity.time + 1 AS known_time,
    maturity.first_stretch > entry.last_stretch AS is_censored
FROM (SELECT t0 FROM sampled WHERE t0 - $lookback > (SELECT min(time) FROM updates)) AS s
ASOF JOIN updates AS entry ON s.t0 > entry.time
ASOF JOIN updates AS maturity ON s.t0 + $horizon <= maturity.time
-- An intraday label ends by the close, and a longer one starts before it, unless days are whole.
WHERE s.t0 + if($horizon < 86400000000000, $horizon, 1) <= entry.session_close
   OR ($whole_days = 1 AND $horizon >= 86400000000000);
