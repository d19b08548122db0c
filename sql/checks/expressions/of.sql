-- For each point, what was read from one other symbol at its t0.
SELECT low, high, may_be_null FROM points LEFT JOIN $table USING (t0) ORDER BY number
