-- One symbol's quotes, judged afresh from their stored numbers and receive times.
-- The running counts are sums because a windowed count with FILTER takes quadratic time.
CREATE OR REPLACE TEMP TABLE judged AS
WITH stored AS (
    SELECT
        seq, reason AS stored_reason, epoch_ns(time) AS stored_time,
        epoch_ns(coalesce(recv_time, time)) AS received,
        -- Where trades give the price, each stands for a quote with no spread.
        coalesce(kind, 0) = $price_kind AS is_quote,
        coalesce(kind = 2 OR ($reasons[reason] = 'backlog' AND coalesce(kind, 0) <> 3), false) AS is_loss,
        if($price_kind = 1, price, bid) AS bid, if($price_kind = 1, price, ask) AS ask,
        if($price_kind = 1, size, bid_size) AS bid_size, ask_size
    FROM $own_ticks
), ticks AS (
    SELECT *, coalesce(
        is_quote AND _is_open_received AND bid >= 1e-100 AND bid <= ask AND ask <= 1e100
        AND coalesce(isnan(bid_size) OR bid_size BETWEEN 0 AND 1e100, true)
        AND coalesce(isnan(ask_size) OR ask_size BETWEEN 0 AND 1e100, true)
        AND coalesce($reasons[stored_reason], '') NOT IN ('future', 'backlog'),
        false
    ) AS is_valid
    FROM {{trading_column: {{trading_column: stored; received}}; stored_time}}
), clocked AS (
    SELECT *, max(if(is_valid, received, NULL)) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS time
    FROM ticks
    WHERE is_quote OR is_loss
)
SELECT
    * EXCLUDE (is_valid, is_loss, _is_open_received, _is_open_stored_time),
    is_valid AND received >= time - $max_lateness AS is_accepted,
    (sum((is_loss OR (is_valid AND received < time - $max_lateness))::INTEGER)
        OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING))::BIGINT AS losses
FROM clocked;

-- Quotes that share a time are one update, in which the last stands. A `stretch` grows at each gap,
-- and a loss may come between the first and the last quote of an update.
CREATE OR REPLACE TEMP TABLE updates AS
WITH standing AS (
    SELECT
        time, bid, ask, bid_size, ask_size, (bid + ask) / 2 AS mid, losses, _close AS session_close,
        lead(time) OVER by_seq AS next_time,
        lead(losses) OVER by_seq AS next_losses,
        coalesce(lead(time - _closed_before) OVER by_seq - (time - _closed_before) > $max_gap, false)::INTEGER
            AS silence_follows
    FROM {{with_session: (FROM judged WHERE is_accepted); time}}
    WINDOW by_seq AS (ORDER BY seq)
    QUALIFY next_time IS DISTINCT FROM time
)
SELECT
    * EXCLUDE (losses, next_losses, silence_follows),
    (sum(silence_follows) OVER by_time)::BIGINT - silence_follows AS silences,
    silences + lag(next_losses) OVER by_time AS first_stretch,
    silences + losses AS last_stretch,
    row_number() OVER by_time AS number,
    lag(mid) OVER by_time AS mid_before
FROM standing
WINDOW by_time AS (ORDER BY time ROWS UNBOUNDED PRECEDING);

-- The updates that change the mid, which are all that labels and volatility depend on.
CREATE OR REPLACE TEMP TABLE moves AS
SELECT time, mid, row_number() OVER (ORDER BY time) AS number, ln(mid / mid_before) ** 2 AS squared_return
FROM updates
WHERE mid IS DISTINCT FROM mid_before;

CREATE OR REPLACE TEMP TABLE claimed AS
WITH _stored AS (
    SELECT s.* REPLACE (epoch_ns(s.t0) AS t0, epoch_ns(s.t1) AS t1, epoch_ns(s.known_time) AS known_time)
    FROM $own_samples AS s
)
FROM {{trading_column: {{trading_column: {{trading_column: _stored; t0}}; t1}}; known_time}};
