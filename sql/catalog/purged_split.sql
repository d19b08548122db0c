-- Uncensored samples with their role around one test period. Every label counts as lasting its
-- whole horizon, so that a role never depends on how soon a barrier was touched. A null
-- `test_end`, which the latest fold has, is no end.
CREATE MACRO purged_split(test_start, test_end, embargo := NULL) AS TABLE
WITH _given AS (
    SELECT
        CASE
            WHEN coalesce({{utc: test_start}} <= {{utc: test_end}}, test_start IS NOT NULL) THEN {{utc: test_start}}
            ELSE error('test_start is null, or later than test_end')
        END AS _from,
        coalesce({{utc: test_end}}, 'infinity') AS _until,
        {{embargo}} AS _embargo
), marked AS (
    SELECT s.* EXCLUDE (snapshot), s.t0 >= {{given: from}} AND s.t0 < {{given: until}} AS _is_test
    FROM $stored_samples AS s
    WHERE s.outcome <> 'censored'
), tested AS (
    SELECT epoch_ns(min(m.t0)) AS _first, epoch_ns(max(m.t0)) AS _last, {{given: embargo}} AS _embargo
    FROM marked AS m
    WHERE _is_test
), reach AS (
    SELECT
        {{earlier: _first; $horizon}} AS _start,
        {{later: _last; $horizon}} AS _end,
        {{later: _last; $horizon + _embargo}} AS _embargo_end
    FROM tested
)
SELECT
    m.* EXCLUDE (_is_test),
    CASE
        WHEN _is_test THEN 'test'
        WHEN epoch_ns(m.t0) BETWEEN _start AND _end THEN 'purged'
        WHEN epoch_ns(m.t0) > _end AND epoch_ns(m.t0) <= _embargo_end THEN 'embargoed'
        ELSE 'train'
    END AS role
FROM marked AS m, reach
ORDER BY m.t0, m.symbol;
