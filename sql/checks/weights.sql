-- The weights of an exported set follow from its own rows.
WITH raw AS (
    SELECT
        _row, symbol, t0, weight,
        CASE $weight WHEN 'uniqueness' THEN uniqueness WHEN 'attribution' THEN attribution ELSE 1 END
        * CASE $decay
            WHEN 'linear' THEN 1 - (1 - $oldest) * (1 - sum(uniqueness) OVER (ORDER BY t0) / sum(uniqueness) OVER ())
            WHEN 'exponential' THEN exp(ln(2) * (epoch_ns(t0) - max(epoch_ns(t0)) OVER ()) / $half_life)
            ELSE 1
        END AS _raw
    FROM exported
), scaled AS (
    SELECT *, coalesce(_raw / nullif(avg(_raw) OVER (), 0), 1) AS _scaled FROM raw
)
SELECT 'row ' || _row || ', ' || {{named: symbol; epoch_ns(t0)}} || 'weight should be ' || _scaled
FROM scaled
WHERE {{differs: weight; _scaled; 1e-6}}
ORDER BY _row;
