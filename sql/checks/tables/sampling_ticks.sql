CREATE OR REPLACE TEMP TABLE sampled AS
SELECT symbol, time, mid, time + 1 AS t0
FROM updates JOIN (SELECT symbol, min(number) - 1 AS earlier FROM updates GROUP BY symbol) USING (symbol)
WHERE (number - earlier) % $ticks = 0;
