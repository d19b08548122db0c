-- Each label's entry, its barriers as prices, and the moves that could end it. Censored labels and
-- those that have not matured are here too, since they overlap the others.
CREATE OR REPLACE TEMP TABLE positions AS
SELECT
    row_number() OVER () AS id, e.symbol, e.t0, e.gap_end, e.mid, entry.mid AS entry,
    entry.number + 1 AS first_move, last.number AS last_move,
    entry.mid * (1 + coalesce($take_profit_bps * 1e-4,
        if($take_profit_vol IS NULL, 'inf', greatest($take_profit_vol * volatility.value, $floor_bps * 1e-4))
    ) - 1e-12) AS upper_barrier,
    entry.mid * (1 - coalesce($stop_loss_bps * 1e-4,
        if($stop_loss_vol IS NULL, 'inf', greatest($stop_loss_vol * volatility.value, $floor_bps * 1e-4))
    ) + 1e-12) AS lower_barrier,
    e.known_time IS NOT NULL AND NOT e.is_censored AS is_labelled
FROM expected AS e
LEFT JOIN ($volatility) AS volatility ON e.symbol = volatility.symbol AND e.t0 = volatility.t0
ASOF JOIN moves AS entry ON e.symbol = entry.symbol AND e.t0 + $entry_delay > entry.time
ASOF JOIN moves AS last ON e.symbol = last.symbol AND e.t0 + $horizon > last.time;

-- The range of the mid in each block of 2 ** level moves, up to the length of the longest label.
CREATE OR REPLACE TEMP TABLE blocks AS
WITH RECURSIVE levels AS (
    SELECT 0 AS level, number AS block, mid AS high, mid AS low FROM moves WHERE $has_barriers
    UNION ALL
    SELECT level + 1, block >> 1, max(high), min(low)
    FROM levels
    WHERE 2::BIGINT << level <= (SELECT max(last_move - first_move + 1) FROM positions)
    GROUP BY ALL
)
FROM levels;

-- The search for the first barrier looks at a block that holds its next move. If that reaches a
-- barrier, it looks at the half that holds the move, and at level -1 it has found it. If not, it goes
-- on with the longest block that starts after this one.
CREATE OR REPLACE TEMP TABLE labels AS
WITH RECURSIVE search AS (
    SELECT id, first_move AS move, top AS level, top, last_move, upper_barrier, lower_barrier
    FROM (SELECT *, floor(log2(greatest(last_move - first_move, 1)))::INTEGER AS top FROM positions)
    UNION ALL
    SELECT
        id, if(is_reached, move, (block + 1) << level),
        if(is_reached, level - 1, least(level + bit_count(xor(block, block + 1)) - 1, top)),
        top, last_move, upper_barrier, lower_barrier
    FROM (
        SELECT s.*, b.block, b.high >= upper_barrier OR b.low <= lower_barrier AS is_reached
        FROM (FROM search WHERE level >= 0 AND move <= last_move) AS s
        JOIN blocks AS b ON b.level = s.level AND b.block = s.move >> s.level
    )
), ended AS (
    SELECT p.*, touch.move FROM positions AS p LEFT JOIN (FROM search WHERE level < 0) AS touch USING (id)
)
SELECT
    p.symbol, t0, gap_end, is_labelled, if(move IS NULL, t0 + $horizon, exit.time + 1) AS t1,
    CASE WHEN move IS NULL THEN 'horizon' WHEN exit.mid >= upper_barrier THEN 'upper' ELSE 'lower' END AS outcome,
    exit.mid / entry - 1 AS ret, p.mid AS mid_at_t0, exit.mid AS mid_at_t1
FROM ended AS p JOIN moves AS exit ON exit.number = coalesce(move, last_move);
