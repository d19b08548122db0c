-- The values of one `of` or cross-section, for each symbol that it reads.
CREATE OR REPLACE TEMP TABLE $table (name VARCHAR, t0 BIGINT, low DOUBLE, high DOUBLE, may_be_null BOOLEAN);
