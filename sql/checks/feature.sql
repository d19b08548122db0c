-- One feature's stored values are those that its feature_*.sql gives from the quotes before t0.
SELECT t0, $name || ' is ' || coalesce(stored::VARCHAR, 'null')
    || ', but the ticks before t0 give ' || coalesce(value::VARCHAR, 'null')
FROM (SELECT c.t0, $feature AS stored, nullif(v.value, 'NaN') AS value FROM claimed AS c JOIN ($computed) AS v ON c.t0 = v.t0)
WHERE {{differs: stored; value; 1e-9}}
ORDER BY t0;
