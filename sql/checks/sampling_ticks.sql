CREATE OR REPLACE TEMP TABLE sampled AS SELECT time + 1 AS t0 FROM updates WHERE number % $ticks = 0;
