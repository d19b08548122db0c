-- For the checks: whether $1 is a value that the columns `low`, `high` and `may_be_null` allow.
coalesce(
    if($1 IS NULL, low IS NULL OR may_be_null, isfinite($1) AND $1 BETWEEN low - 1e-9 * abs(low) AND high + 1e-9 * abs(high)),
    false
)
