-- The commits. Each one's `parent` is the `sha256` of the one before.
CREATE VIEW snapshots AS
SELECT
    snapshot,
    {{instant: (record ->> 'committed_at')::BIGINT}} AS committed_at,
    {{instant: (record ->> 'watermark')::BIGINT}} AS watermark,
    (record ->> 'ticks')::BIGINT AS ticks,
    (record ->> 'samples')::BIGINT AS samples,
    (record ->> 'folds')::BIGINT AS folds,
    sha256,
    nullif(record ->> 'parent', '') AS parent
FROM $stored_commits;
