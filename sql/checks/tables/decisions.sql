-- The limits in force at each time that has a suspect, from the updates before `until`. A trade
-- is compared with the update at its own time too, which is final by then.
CREATE OR REPLACE TEMP TABLE bands AS
WITH latest AS (
    SELECT s.*, u.number, s.time - u.time AS age
    FROM (
        SELECT symbol, time, time AS until FROM suspect_quotes UNION SELECT symbol, time, time + 1 FROM suspect_trades
    ) AS s
    ASOF LEFT JOIN updates AS u ON s.symbol = u.symbol AND s.until > u.time
), needed AS (
    SELECT unnest(range(greatest(number - $updates, number_before + 1), number + 1)) AS number
    FROM (
        SELECT number, lag(number) OVER (ORDER BY number) AS number_before
        FROM (SELECT DISTINCT number FROM latest WHERE number IS NOT NULL)
    )
), steps AS (
    SELECT *, coalesce(lag(mid) OVER (PARTITION BY symbol ORDER BY number), mid) AS mid_before
    FROM updates SEMI JOIN needed USING (number)
), usual AS (
    SELECT
        number, count(*) OVER recent AS taken, avg((ask - bid) / mid) OVER recent AS spread,
        avg(if({{far_apart: mid; mid_before}}, 0, abs(mid / mid_before - 1))) OVER recent AS move
    FROM steps
    WINDOW recent AS (PARTITION BY symbol ORDER BY number ROWS $updates - 1 PRECEDING)
)
SELECT
    symbol, time, until, coalesce(taken = $updates AND age < $max_age, false) AS is_judged,
    greatest($band_bps * 1e-4, $band_multiple * spread, $band_multiple * move) AS band,
    greatest($wide_bps * 1e-4, $wide_multiple * spread) AS widest
FROM latest LEFT JOIN usual USING (number);

-- Each suspect quote beside its limits and the standing quote, which is the last accepted one.
CREATE OR REPLACE TEMP TABLE compared AS
WITH standing AS (
    SELECT s.*, q.mid AS standing, q.seq AS standing_seq, q.time AS standing_time
    FROM suspect_quotes AS s ASOF LEFT JOIN quotes AS q ON s.symbol = q.symbol AND s.seq > q.seq
)
SELECT *, coalesce({{beyond: mid; standing; band}}, false) AS is_beyond
FROM standing JOIN (FROM bands WHERE until = time) USING (symbol, time);

-- The first quote of each run. It is the first jump since the standing quote, or a jump that is
-- no nearer to the first of the run before than to the standing mid.
CREATE OR REPLACE TEMP TABLE runs AS
WITH jumps AS (
    SELECT *, row_number() OVER (ORDER BY symbol, seq) AS place FROM compared WHERE stored_reason = 'jump'
)
SELECT symbol, seq, time, mid, standing_seq
FROM jumps SEMI JOIN {{marked_steps:
    (SELECT (symbol, standing_seq) AS chain, place, {mid: mid, standing: standing} AS step, {mid: NULL::DOUBLE} AS start FROM jumps);
    NOT coalesce({{nearer: step.mid; state.mid; step.standing}}, false); mid: step.mid; mid: state.mid
}} AS firsts USING (place);

CREATE OR REPLACE TEMP TABLE decisions AS
SELECT
    c.*, r.seq AS run_seq,
    coalesce(
        is_beyond AND r.standing_seq = c.standing_seq AND c.time - r.time >= $confirm_after
            AND {{nearer: c.mid; r.mid; standing}},
        false
    ) AS confirms,
    CASE
        WHEN is_stub OR (is_judged AND {{exceeds: spread; widest}}) THEN 'wide'
        WHEN is_judged AND is_beyond AND NOT confirms THEN 'jump'
    END AS reason
FROM compared AS c ASOF LEFT JOIN runs AS r ON c.symbol = r.symbol AND c.seq > r.seq;

-- A factor of 1 between the two quotes says that the move was real.
INSERT INTO unexplained
SELECT d.symbol, d.seq, d.time, mid / standing
FROM decisions AS d
ASOF LEFT JOIN (FROM adjustments WHERE factor = 1) AS a ON d.symbol = a.symbol AND d.time >= a.time
WHERE is_accepted AND is_beyond AND {{far_apart: mid; standing}} AND coalesce(a.time <= standing_time, true);

-- No sample is taken after a jump, up to the time of the next accepted quote.
INSERT INTO pauses
SELECT symbol, min(time), coalesce(next_time, 9223372036854775807)
FROM interruptions
WHERE stored_reason = 'jump'
GROUP BY symbol, next_time
HAVING coalesce(min(time) < next_time, true);

-- Unexplained moves are gaps, and so are quotes that were ignored for long, unless in a confirmed run.
INSERT INTO gaps
WITH ignored AS (
    SELECT i.symbol, i.time_before, i.next_time, min(i.time) AS time
    FROM interruptions AS i
    LEFT JOIN (FROM decisions WHERE confirms) AS d ON i.symbol = d.symbol AND i.next_seq = d.seq
    WHERE i.is_quote AND i.time_before IS NOT NULL AND i.stored_reason NOT IN ('closed', 'standby')
      AND NOT coalesce(i.stored_reason = 'jump' AND i.seq >= d.run_seq, false)
    GROUP BY i.symbol, i.time_before, i.next_time
)
SELECT symbol, time_before, next_time, false
FROM {{open_time: {{open_time: ignored; time}}; next_time}}
WHERE _open_next_time - _open_time > $max_ignored
UNION ALL
SELECT symbol, time_before, time, true FROM quotes SEMI JOIN unexplained USING (symbol, seq);
