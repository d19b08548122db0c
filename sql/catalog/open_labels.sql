-- Samples that are still in the engine. Only the latest snapshot keeps them.
-- It has a row for each symbol's oldest. Earlier ones wrote the labels that have not changed since.
CREATE VIEW open_labels AS
WITH written AS MATERIALIZED (FROM $stored_open_labels)
SELECT w.* EXCLUDE (snapshot)
FROM written AS w
QUALIFY w.t0 >= min(w.t0) FILTER (w.snapshot = $snapshot) OVER (PARTITION BY w.symbol)
    AND w.snapshot = max(w.snapshot) OVER (PARTITION BY w.symbol, w.t0)
ORDER BY w.t0, w.symbol;
