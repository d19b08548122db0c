-- Values that are not null, kept under their symbol's name for the groups that read them.
INSERT INTO $table
SELECT name, t0, low, high, may_be_null
FROM (SELECT symbol, t0, $low AS low, $high AS high, $may_be_null AS may_be_null FROM $rows) JOIN symbols USING (symbol)
WHERE low IS NOT NULL
