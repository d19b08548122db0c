-- The set under check, with its rows numbered from 1.
CREATE TEMP VIEW exported AS
SELECT *, row_number() OVER () AS _row FROM read_parquet($path, hive_partitioning = false);
