-- True, or an error if a file of the table $1 is not as it was committed.
-- DuckDB does not read Parquet's page checksums, so whole files are hashed. Its own `hash` is the
-- quick way, but may differ between its versions, so SHA-256 has the last word.
(SELECT coalesce(error(min(_file.filename) || ' is damaged. ' || $cure), true)
FROM (
    SELECT filename, CASE
        WHEN contains($quick_hashes_of_$1, filename[-12:-9] || hash(content) % 1000000000) THEN 0
        ELSE (NOT contains($hashes_of_$1, filename[-12:-9] || sha256(content)[:8]))::INT
    END AS _is_damaged
    FROM read_blob($files_of_$1)
) AS _file
WHERE _file._is_damaged = 1)
