-- Whether $1 and $2 differ by more than the relative tolerance $3.
(($1) IS DISTINCT FROM ($2)
    AND NOT coalesce($3 > 0 AND isfinite($1) AND isfinite($2)
        AND abs(($1) - ($2)) <= $3 * (greatest(abs($1), abs($2)) + 1e-6), false))
