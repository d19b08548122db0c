-- The rows of $checked are just the eligible rows of $reference, with the same values.
SELECT {{named: coalesce(c.symbol, r.symbol); epoch_ns(coalesce(c.t0, r.t0))}} || CASE
    WHEN c.t0 IS NULL THEN 'the row is missing; ' || $reference_name || ' has it'
    WHEN r.t0 IS NULL THEN $reference_name || ' has no such row in the set'
    $differences
END AS _fault
FROM $checked AS c FULL JOIN {{eligible: $reference}} AS r ON c.symbol = r.symbol AND c.t0 = r.t0
WHERE _fault IS NOT NULL
ORDER BY coalesce(c.t0, r.t0), _fault;
