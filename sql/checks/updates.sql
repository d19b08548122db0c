-- One symbol's quotes, judged afresh from their stored numbers and receive times.
-- The running counts are sums because a windowed count with FILTER takes quadratic time.
CREATE OR REPLACE TEMP TABLE judged AS
WITH ticks AS (
    SELECT
        seq, bid, ask, bid_size, ask_size,
        epoch_ns(time) AS stored_time,
        reason AS stored_reason,
        epoch_ns(coalesce(recv_time, time)) AS received,
        coalesce(kind, 0) = 0 AS is_quote,
        coalesce(kind = 2 OR $reasons[reason] = 'backlog', false) AS is_loss,
        coalesce(
            is_quote AND bid >= 1e-100 AND bid <= ask AND ask <= 1e100
            AND coalesce(isnan(bid_size) OR bid_size BETWEEN 0 AND 1e100, true)
            AND coalesce(isnan(ask_size) OR ask_size BETWEEN 0 AND 1e100, true)
            AND coalesce($reasons[reason], '') NOT IN ('future', 'backlog'),
            false
        ) AS is_valid
    FROM $stored_ticks
    WHERE symbol = $symbol
), clocked AS (
    SELECT *, max(if(is_valid, received, NULL)) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS time
    FROM ticks
    WHERE is_quote OR is_loss
)
SELECT
    *,
    is_valid AND received >= time - $max_lateness AS is_accepted,
    sum((is_loss OR (is_valid AND received < time - $max_lateness))::INTEGER)
        OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS losses
FROM clocked;

-- Quotes that share a time are one update. `stretch` numbers the runs of quotes between gaps.
CREATE OR REPLACE TEMP TABLE updates AS
WITH accepted AS (
    SELECT
        *,
        coalesce(time - lag(time) OVER by_seq > $max_gap OR losses > lag(losses) OVER by_seq, false)
            AS follows_gap
    FROM judged
    WHERE is_accepted
    WINDOW by_seq AS (ORDER BY seq)
), stretched AS (
    SELECT *, sum(follows_gap::INTEGER) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS stretch
    FROM accepted
), standing AS (
    SELECT
        time,
        min(stretch) AS first_stretch,
        max(stretch) AS last_stretch,
        unnest(arg_max({bid: bid, ask: ask, bid_size: bid_size, ask_size: ask_size}, seq))
    FROM stretched
    GROUP BY time
)
SELECT
    *,
    (bid + ask) / 2 AS mid,
    row_number() OVER by_time AS number,
    lead(time) OVER by_time AS next_time,
    ln(mid / lag((bid + ask) / 2) OVER by_time) ** 2 AS squared_return
FROM standing
WINDOW by_time AS (ORDER BY time);

CREATE OR REPLACE TEMP TABLE claimed AS
SELECT s.* REPLACE (epoch_ns(s.t0) AS t0, epoch_ns(s.t1) AS t1, epoch_ns(s.known_time) AS known_time)
FROM $stored_samples AS s
WHERE s.symbol = $symbol;
