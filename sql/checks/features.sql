-- One feature of kind imbalance, spread, momentum or volatility, from the quotes before t0.
WITH windows AS (
    SELECT e.*, $feature AS stored, opening.mid AS opening_mid, closing.number, closing.number - opening.number - 1 AS span
    FROM expected AS e
    JOIN claimed AS c ON c.t0 = e.t0
    ASOF LEFT JOIN (FROM moves WHERE $window > 0) AS opening ON e.t0 - $window > opening.time
    ASOF LEFT JOIN (FROM moves WHERE $kind = 'volatility') AS closing ON e.t0 > closing.time
), variances AS (
    SELECT
        number, span,
        sum(squared_return) OVER (ORDER BY number RANGE BETWEEN span PRECEDING AND CURRENT ROW) AS variance
    FROM (
        SELECT number, mid, squared_return, 0 AS span FROM moves
        UNION ALL BY NAME
        SELECT DISTINCT number, span FROM windows WHERE span >= 0
    )
    WHERE $kind = 'volatility'
    QUALIFY mid IS NULL
), computed AS (
    SELECT t0, stored, nullif(CASE $kind
        WHEN 'imbalance' THEN (bid_size - ask_size) / (bid_size + ask_size)
        WHEN 'spread' THEN (ask - bid) / mid * 1e4
        WHEN 'momentum' THEN mid / opening_mid - 1
        WHEN 'volatility' THEN sqrt(coalesce(variance, 0))
    END, 'NaN') AS value
    FROM windows LEFT JOIN variances USING (number, span)
)
SELECT t0, $name || ' is ' || coalesce(stored::VARCHAR, 'null')
    || ', but the ticks before t0 give ' || coalesce(value::VARCHAR, 'null')
FROM computed
WHERE {{differs: stored; value; 1e-9}}
ORDER BY t0;
