-- The quotes and trades that cleaning could object to with its narrowest limits, and those that it
-- did object to. Any other is rightly accepted, whatever the usual spread and move are.
CREATE OR REPLACE TEMP TABLE suspect_quotes AS
WITH compared AS (
    SELECT
        symbol, seq, time, is_accepted, reason, (bid + ask) / 2 / factor AS mid,
        (ask - bid) / ((bid + ask) / 2) AS spread, {{exceeds: ask / bid; 10}} AS is_stub
    FROM ticks
    WHERE is_quote AND is_valid AND NOT is_late
)
SELECT * EXCLUDE (reason), $reasons[reason] AS stored_reason
FROM (
    SELECT *, {{before: is_accepted}} AS follows_accepted, {{before: mid}} AS mid_before
    FROM compared
)
WHERE NOT is_accepted OR NOT follows_accepted OR is_stub OR spread > $wide_bps * 1e-4
   OR abs(mid / mid_before - 1) > $band_bps * 1e-4;

CREATE OR REPLACE TEMP TABLE suspect_trades AS
SELECT t.symbol, t.seq, t.time, t.price, u.mid AS standing, u.seq AS standing_seq
FROM valid_trades AS t ASOF JOIN updates AS u ON t.symbol = u.symbol AND t.time >= u.time
WHERE $compares_trades AND abs(t.price / u.mid - 1) > $band_bps * 1e-4;
