-- Each label ends at the first barrier reached, else at its horizon, with the return there.
WITH labels AS (
    SELECT
        c.t0, c.t1, c.outcome, c.ret, c.label, e.mid AS entry, e.number + 1 AS number,
        exit.number - e.number - 2 AS span,
        exit.time AS exit_time,
        exit.mid / e.mid - 1 AS true_ret,
        coalesce($take_profit_bps * 1e-4,
            if($take_profit_vol IS NULL, NULL, greatest($take_profit_vol * $volatility, $floor_bps * 1e-4))
        ) - 1e-12 AS upper_barrier,
        coalesce($stop_loss_bps * 1e-4,
            if($stop_loss_vol IS NULL, NULL, greatest($stop_loss_vol * $volatility, $floor_bps * 1e-4))
        ) - 1e-12 AS lower_barrier
    FROM claimed AS c
    JOIN expected ON c.t0 = expected.t0 AND NOT expected.is_censored
    ASOF JOIN moves AS e ON c.t0 + $entry_delay > e.time
    ASOF LEFT JOIN moves AS exit ON coalesce(c.t1, c.t0) > exit.time
), extremes AS (
    -- The highest and lowest mid strictly between the entry and the exit.
    FROM {{over_moves:
        (FROM labels WHERE coalesce(upper_barrier, lower_barrier) IS NOT NULL);
        max(mid) OVER its_moves AS high, min(mid) OVER its_moves AS low
    }}
), decided AS (
    SELECT *, CASE
        WHEN true_ret >= upper_barrier THEN 'upper'
        WHEN -true_ret >= lower_barrier THEN 'lower'
        ELSE 'horizon'
    END AS true_outcome
    FROM labels LEFT JOIN extremes USING (number, span)
)
SELECT t0, CASE
    WHEN NOT coalesce(t1 > t0 + $entry_delay AND t1 <= t0 + $horizon, false) THEN 't1 is not within the horizon'
    WHEN high / entry - 1 >= upper_barrier OR 1 - low / entry >= lower_barrier
        THEN 'a barrier was reached before t1'
    WHEN outcome IS DISTINCT FROM true_outcome THEN 'outcome should be ' || true_outcome
    WHEN t1 <> if(true_outcome = 'horizon', t0 + $horizon, exit_time + 1)
        THEN 't1 is not where the label ended'
    WHEN {{differs: ret; true_ret; 1e-9}} THEN 'ret should be ' || true_ret
    WHEN label IS DISTINCT FROM if(abs(true_ret) <= 1e-12, 0, sign(true_ret))
        THEN 'label is not the sign of the return ' || true_ret
END AS fault
FROM decided
WHERE fault IS NOT NULL
ORDER BY t0;
