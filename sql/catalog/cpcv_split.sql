-- Uncensored samples with their group and role in one split of CPCV, such as cpcv_split(6, [1, 3]).
-- Groups are numbered from 1, and hold equally many distinct t0. As in purged_split, every label
-- counts as lasting its whole horizon.
CREATE MACRO cpcv_split(n_groups, test_groups, embargo := NULL) AS TABLE
WITH usable AS (
    SELECT s.* EXCLUDE (snapshot) FROM $stored_samples AS s WHERE s.outcome <> 'censored'
), instants AS (
    SELECT d._t, d._t0, ntile(n_groups) OVER (ORDER BY d._t) AS _group
    FROM {{trading_column: (SELECT DISTINCT epoch_ns(u.t0) AS _t, epoch_ns(u.t0) AS _t0 FROM usable AS u); _t}} AS d
), distances AS (
    SELECT
        i.*,
        _t - max(if(_group IN test_groups, _t, NULL)) OVER (ORDER BY _t) AS _since_test,
        min(if(_group IN test_groups, _t, NULL)) OVER (ORDER BY _t DESC) - _t AS _until_test,
        max(_group) OVER () AS _groups
    FROM instants AS i
)
SELECT
    u.*,
    _group,
    CASE
        WHEN NOT coalesce(list_min(test_groups) >= 1 AND list_max(test_groups) <= n_groups, false)
            THEN error('test_groups must be a list of groups from 1 to n_groups')
        WHEN _groups < n_groups THEN error('there are fewer distinct t0 than groups')
        WHEN epoch_ns(embargo::INTERVAL) < 0 THEN error('the embargo is negative')
        WHEN _since_test = 0 THEN 'test'
        WHEN least(_since_test, _until_test) <= $horizon THEN 'purged'
        WHEN _since_test <= $horizon + coalesce(epoch_ns(embargo::INTERVAL), $embargo) THEN 'embargoed'
        ELSE 'train'
    END AS role
FROM usable AS u JOIN distances ON _t0 = epoch_ns(u.t0)
ORDER BY u.t0, u.symbol;
