-- Uncensored samples with their group and role in one split of CPCV, such as cpcv_split(6, [1, 3]).
-- Groups are numbered from 1, and hold equally many distinct t0. As in purged_split, every label
-- counts as lasting its whole horizon.
CREATE MACRO cpcv_split(n_groups, test_groups, embargo := NULL) AS TABLE
WITH _given AS (
    SELECT
        n_groups AS _count,
        CASE
            WHEN list_min(test_groups) >= 1 AND list_max(test_groups) <= n_groups THEN test_groups
            ELSE error('test_groups must be a list of groups from 1 to n_groups')
        END AS _tested,
        {{embargo}} AS _embargo
), usable AS (
    SELECT s.* EXCLUDE (snapshot) FROM $stored_samples AS s WHERE s.outcome <> 'censored'
), instants AS (
    SELECT d._t, d._t0, ntile({{given: count}}) OVER (ORDER BY d._t) AS _group
    FROM {{trading_column: (SELECT DISTINCT epoch_ns(u.t0) AS _t, epoch_ns(u.t0) AS _t0 FROM usable AS u); _t}} AS d
), distances AS (
    SELECT
        i.*, _count, _embargo,
        _t - max(if(_group IN _tested, _t, NULL)) OVER (ORDER BY _t) AS _since_test,
        min(if(_group IN _tested, _t, NULL)) OVER (ORDER BY _t DESC) - _t AS _until_test,
        max(_group) OVER () AS _groups
    FROM instants AS i, _given
)
SELECT
    u.*,
    _group,
    CASE
        WHEN _groups < _count THEN error('there are fewer distinct t0 than groups')
        WHEN _since_test = 0 THEN 'test'
        WHEN least(_since_test, _until_test) <= $horizon THEN 'purged'
        WHEN _since_test <= $horizon + _embargo THEN 'embargoed'
        ELSE 'train'
    END AS role
FROM usable AS u JOIN distances ON _t0 = epoch_ns(u.t0)
ORDER BY u.t0, u.symbol;
