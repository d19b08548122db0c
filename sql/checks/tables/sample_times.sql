-- Each time at which any symbol has a stored sample, numbered from 0.
CREATE OR REPLACE TEMP TABLE sample_times AS
WITH stored AS (SELECT DISTINCT epoch_ns(t0) AS t0 FROM $stored_samples WHERE t0 IS NOT NULL)
SELECT row_number() OVER (ORDER BY t0) - 1 AS place, t0 FROM (SELECT DISTINCT t0 FROM {{trading_column: stored; t0}});
