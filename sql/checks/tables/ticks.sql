-- The symbols of this group. In every other table, `symbol` is the number that they get here.
CREATE OR REPLACE TEMP TABLE symbols AS
SELECT unnest(names) AS name, generate_subscripts(names, 1)::SMALLINT AS symbol FROM (SELECT $symbols AS names);

-- The stored samples.
CREATE OR REPLACE TEMP TABLE claimed AS
WITH _stored AS (
    SELECT s.* REPLACE (
        symbols.symbol AS symbol, epoch_ns(s.t0) AS t0, epoch_ns(s.t1) AS t1, epoch_ns(s.known_time) AS known_time
    )
    FROM $stored_samples AS s JOIN symbols ON s.symbol = symbols.name
)
FROM {{trading_column: {{trading_column: {{trading_column: _stored; t0}}; t1}}; known_time}};

-- The ticks in order of arrival, judged afresh from their numbers and receive times. A trade is
-- written as a quote with no spread, and `is_quote` marks whichever kind gives the price.
CREATE OR REPLACE TEMP TABLE ticks AS
WITH stored AS (
    SELECT
        symbols.symbol, seq, coalesce(kind, 0) AS kind, reason, epoch_ns(time) AS stored_time,
        epoch_ns(coalesce(recv_time, time)) AS received,
        CASE kind WHEN 1 THEN price WHEN 4 THEN factor ELSE bid END AS bid,
        CASE kind WHEN 1 THEN price WHEN 4 THEN factor ELSE ask END AS ask,
        nullif(if(kind = 1, size, bid_size), 'NaN') AS bid_size, nullif(ask_size, 'NaN') AS ask_size, side
    FROM $stored_ticks AS t JOIN symbols ON t.symbol = symbols.name
    -- Where trades give the price, quotes are stored unread.
    WHERE coalesce(kind, 0) IN ($price_kind, 1, 2, 4) OR (coalesce(kind, 0) = 0 AND $reasons[reason] = 'backlog')
), in_order AS (
    SELECT * EXCLUDE (_is_open_received, _is_open_stored_time), _is_open_received AS is_open, coalesce(
        (kind = 4 OR (kind <= 1 AND _is_open_received)) AND bid >= 1e-100 AND bid <= ask AND ask <= 1e100
        AND coalesce(bid_size BETWEEN 0 AND 1e100, true) AND coalesce(ask_size BETWEEN 0 AND 1e100, true)
        -- These reasons depend on how a tick arrived, so they are taken as given.
        AND (reason IS NULL OR $reasons[reason] NOT IN ('future', 'backlog', 'standby', 'no_quotes'))
        AND reason IS DISTINCT FROM 16,  -- late for samples that had stopped waiting for its symbol
        false
    ) AS is_valid
    FROM {{trading_column: {{trading_column: stored; received}}; stored_time}}
    ORDER BY symbol, seq
), clocked AS (
    -- Each symbol's times are lifted above those of the one before, so one running maximum serves all.
    SELECT *, kind = $price_kind AS is_quote, try_cast(
        max(if(is_valid AND kind = $price_kind, (symbol::HUGEINT << 64) + received, NULL)) OVER (ROWS UNBOUNDED PRECEDING)
            - (symbol::HUGEINT << 64) AS BIGINT
    ) AS clock
    FROM in_order
)
SELECT
    * EXCLUDE (clock),
    greatest(received, clock) AS time,
    coalesce(is_valid AND if(kind = 4, received <= clock, is_quote AND received < clock - $max_lateness), false) AS is_late,
    -- These decisions are taken as stored here, and cleaning.sql checks each from those before it.
    is_valid AND NOT is_late AND NOT coalesce($cleans AND is_quote AND $reasons[reason] IN ('wide', 'jump'), false)
        AS is_accepted,
    is_late OR kind = 2 OR coalesce(
        $reasons[reason] = 'backlog' OR (is_quote AND reason = 16) OR ($cleans AND is_quote AND $reasons[reason] = 'future'), false
    ) AS is_loss,
    1::DOUBLE AS factor  -- until factors.sql sets it
FROM clocked;

CREATE OR REPLACE TEMP VIEW adjustments AS
SELECT symbol, time, bid AS factor FROM ticks WHERE kind = 4 AND is_accepted;

-- The product of the adjustments up to each time that has one. factors.sql fills it in.
CREATE OR REPLACE TEMP TABLE factors (symbol SMALLINT, time BIGINT, factor DOUBLE);

CREATE OR REPLACE TEMP VIEW valid_trades AS
SELECT symbol, seq, time, bid / factor AS price, coalesce(bid_size, 0) * factor AS size, side
FROM ticks
WHERE kind = 1 AND is_accepted;
