-- Each label's weights follow from how many labels are open at each moment of it. A gap closes all
-- that are open, so only labels between the same two gaps count each other.
WITH edges AS (
    FROM (
        SELECT symbol, t0, is_labelled, gap_end, t0 AS time, 1 AS change, mid_at_t0 AS mid FROM labels
        UNION ALL
        SELECT symbol, t0, is_labelled, gap_end, t1, -1, mid_at_t1 FROM labels
    )
    ORDER BY symbol, gap_end, time, change
), pieces AS (
    -- From one edge to the next, the same labels are open.
    SELECT
        symbol, t0, is_labelled, time, change,
        nullif((sum(change) OVER (ROWS UNBOUNDED PRECEDING))::BIGINT - change, 0) AS open,
        time - lag(time) OVER () AS length, ln(mid / lag(mid) OVER ()) AS log_return
    FROM edges
), totals AS (
    -- In fixed point, so that the difference between two totals is exact.
    SELECT
        symbol, t0, time, change, coalesce(open, 0) + 1 AS concurrency,
        sum(coalesce(length / open * 2.0 ** 56, 0)::HUGEINT) OVER so_far AS share,
        sum(if(open = 1, length, 0)) OVER so_far AS alone,
        sum(coalesce(log_return / open * 2.0 ** 70, 0)::HUGEINT) OVER so_far AS attribution
    FROM pieces
    WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
    QUALIFY is_labelled
), weights AS (
    SELECT
        symbol, t0, concurrency,
        (closed.share - opened.share)::DOUBLE / 2.0 ** 56 / (closed.time - t0) AS uniqueness,
        (closed.alone - opened.alone)::DOUBLE / (closed.time - t0) AS exclusive_share,
        abs(closed.attribution - opened.attribution)::DOUBLE / 2.0 ** 70 AS attribution
    FROM (FROM totals WHERE change = 1) AS opened
    JOIN (SELECT * EXCLUDE (concurrency) FROM totals WHERE change = -1) AS closed USING (symbol, t0)
)
SELECT c.symbol, c.t0, CASE
    WHEN c.concurrency IS DISTINCT FROM w.concurrency THEN 'concurrency should be ' || w.concurrency
    WHEN {{differs: c.uniqueness; w.uniqueness; 1e-9}} THEN 'uniqueness should be ' || w.uniqueness
    WHEN {{differs: c.exclusive_share; w.exclusive_share; 1e-9}} THEN 'exclusive_share should be ' || w.exclusive_share
    WHEN {{strays: c.attribution; w.attribution; 1}} THEN 'attribution should be ' || w.attribution
END AS _fault
FROM claimed AS c JOIN weights AS w ON c.symbol = w.symbol AND c.t0 = w.t0
WHERE _fault IS NOT NULL
ORDER BY c.symbol, c.t0;
