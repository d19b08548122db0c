-- For each point, the latest value of $series that is for its symbol or for all, and young enough.
-- External values are on the wall clock. None counts from before it was known.
WITH received AS (
    SELECT
        greatest(epoch_ns(time), epoch_ns(recv_time)) AS time, seq, coalesce(owner, '') AS owner,
        if(isfinite(value), value, NULL) AS value, epoch_ns(event_time) AS period
    FROM $stored_ticks
    WHERE symbol = $series AND kind = 3 AND coalesce($reasons[reason], 'old_period') = 'old_period'
    QUALIFY coalesce(period >= max(period) OVER (PARTITION BY coalesce(owner, '') ORDER BY seq), true)
), standing AS MATERIALIZED (
    FROM received QUALIFY seq = max(seq) OVER (PARTITION BY owner, time)
), at_t0 AS (
    SELECT number, name, _wall AS wall FROM {{with_session: points; t0}} JOIN symbols USING (symbol)
), at_end AS (
    SELECT number, name, _earlier AS wall FROM {{with_earlier: at_t0; $delay}}
), latest AS (
    SELECT p.number, p._earlier AS start, if(
        shared.time IS NULL OR (own.time, own.seq) > (shared.time, shared.seq) AND own.time IS NOT NULL, own, shared
    ) AS found
    FROM {{with_earlier: at_end; $window}} AS p
    ASOF LEFT JOIN standing AS own ON p.name = own.owner AND p.wall > own.time
    ASOF LEFT JOIN (FROM standing WHERE owner = '') AS shared ON p.wall > shared.time
)
SELECT if(found.time >= start, found.value, NULL) AS value FROM latest ORDER BY number
