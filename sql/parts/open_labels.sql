-- The open labels, from the rows $1 that commits wrote. The latest wrote each symbol's oldest, and
-- earlier ones the labels that have not changed since.
(FROM $1 AS _written
QUALIFY _written.t0 >= min(if(_written.snapshot = $snapshot, _written.t0, NULL)) OVER (PARTITION BY _written.symbol)
    AND _written.snapshot = max(_written.snapshot) OVER (PARTITION BY _written.symbol, _written.t0))
