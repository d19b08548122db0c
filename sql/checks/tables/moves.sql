-- The updates that change the mid, which are all that labels and volatility depend on. `number`
-- counts them in order, through all the symbols. A symbol's first has no return.
CREATE OR REPLACE TEMP TABLE moves AS
SELECT row_number() OVER () AS number, symbol, time, mid, ln(mid / mid_before) AS log_return
FROM (SELECT symbol, time, mid, {{before: mid}} AS mid_before FROM updates)
WHERE mid IS DISTINCT FROM mid_before;
