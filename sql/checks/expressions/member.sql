-- For each point, its symbol's row in a cross-section, if it is a member.
SELECT low, high, may_be_null
FROM points JOIN symbols USING (symbol) LEFT JOIN $table USING (name, t0)
ORDER BY number
