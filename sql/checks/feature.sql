-- One feature's stored values are those that its query in features/ gives from the ticks before t0.
SELECT symbol, t0, $name || ' is ' || coalesce(stored::VARCHAR, 'null')
    || ', but the ticks before t0 give ' || coalesce(value::VARCHAR, 'null')
FROM (
    SELECT c.symbol, c.t0, c.$column AS stored, nullif(v.value, 'NaN') AS value, v.scale
    FROM claimed AS c JOIN ($computed) AS v ON c.symbol = v.symbol AND c.t0 = v.t0
)
WHERE {{strays: stored; value; scale}}
ORDER BY symbol, t0;
