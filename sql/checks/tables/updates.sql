-- The accepted quotes in order, in the units of the symbol's first tick. Prices have been divided
-- by `factor`, and sizes multiplied.
CREATE OR REPLACE TEMP TABLE quotes AS
SELECT
    symbol, seq, time, bid / factor AS bid, ask / factor AS ask, (bid + ask) / 2 / factor AS mid,
    bid_size * factor AS bid_size, ask_size * factor AS ask_size, factor,
    {{before: time}} AS time_before, is_resumed  -- An ignored quote or a loss came just before it.
FROM (SELECT *, NOT lag(is_accepted, 1, true) OVER () AS is_resumed FROM ticks WHERE is_quote OR is_loss)
WHERE is_accepted;

-- Quotes that share a time are one update, in which the last stands. `number` counts the updates
-- in order, through all the symbols.
CREATE OR REPLACE TEMP TABLE updates AS
SELECT row_number() OVER () AS number, *
FROM (
    SELECT * EXCLUDE (time_before, is_resumed), if(lead(symbol) OVER () = symbol, lead(time) OVER (), NULL) AS next_time
    FROM quotes
    QUALIFY next_time IS DISTINCT FROM time
);

-- Each loss and each ignored quote, with the accepted quote that comes next, if one does.
CREATE OR REPLACE TEMP TABLE interruptions AS
SELECT t.*, $reasons[t.reason] AS stored_reason, q.seq AS next_seq, q.time AS next_time, q.time_before
FROM (FROM ticks WHERE (is_quote OR is_loss) AND NOT is_accepted) AS t
ASOF LEFT JOIN (FROM quotes WHERE is_resumed) AS q ON t.symbol = q.symbol AND t.seq < q.seq;

-- A gap lies between two accepted quotes, which may share a time. It has a row for each of its causes.
CREATE OR REPLACE TEMP TABLE gaps AS
SELECT symbol, time_before AS start_time, time AS end_time, false AS is_unexplained
FROM {{open_time: {{open_time: (FROM quotes WHERE time - time_before > $max_gap); time}}; time_before}}
WHERE _open_time - _open_time_before > $max_gap
UNION ALL
SELECT DISTINCT symbol, time_before, next_time, false FROM interruptions WHERE is_loss AND time_before IS NOT NULL;

-- decisions.sql and outliers.sql fill these in, if any tick is suspect.
CREATE OR REPLACE TEMP TABLE pauses (symbol SMALLINT, start_time BIGINT, end_time BIGINT);
CREATE OR REPLACE TEMP TABLE unexplained (symbol SMALLINT, seq BIGINT, time BIGINT, ratio DOUBLE);
CREATE OR REPLACE TEMP TABLE outliers (symbol SMALLINT, seq BIGINT);

CREATE OR REPLACE TEMP VIEW rescalings AS
SELECT DISTINCT symbol, time, product(ratio) OVER (PARTITION BY symbol ORDER BY time) AS ratio FROM unexplained;
