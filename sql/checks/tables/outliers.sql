-- A trade that is far from the quotes may yet be near the last trade that counted, so each
-- unbroken series of such trades is followed from the trade before it.
INSERT INTO outliers
WITH last_runs AS (
    FROM runs QUALIFY seq = max(seq) OVER (PARTITION BY symbol, time)
), in_runs AS (
    SELECT t.*, if(r.seq > t.standing_seq, r.mid, NULL) AS run_mid
    FROM suspect_trades AS t ASOF LEFT JOIN last_runs AS r ON t.symbol = r.symbol AND t.time >= r.time
), doubtful AS (
    SELECT symbol, seq, band, {{far_apart: price; standing}} AS is_absurd
    FROM in_runs JOIN (FROM bands WHERE until > time) USING (symbol, time)
    WHERE {{beyond: price; standing; band}}
      AND (is_absurd OR (is_judged AND coalesce({{beyond: price; run_mid; band}}, true)))
), placed AS (
    SELECT symbol, seq, price, row_number() OVER () AS place, {{before: price}} AS price_before
    FROM (FROM valid_trades SEMI JOIN doubtful USING (symbol) ORDER BY symbol, time, seq)
), steps AS (
    SELECT
        symbol, seq, place, (symbol, place - row_number() OVER (ORDER BY place)) AS chain,
        {price: price, band: band, is_absurd: is_absurd} AS step, {counted: price_before} AS start
    FROM placed JOIN doubtful USING (symbol, seq)
)
SELECT symbol, seq
FROM steps SEMI JOIN {{marked_steps:
    steps; step.is_absurd OR coalesce({{beyond: step.price; state.counted; step.band}}, true);
    counted: state.counted; counted: step.price
}} AS marked USING (place);
