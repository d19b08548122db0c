-- A macro's argument. DuckDB pastes arguments in as text, where a caller's column would be taken
-- for ours of the same name. So times, folds, groups and embargoes are read first, into `_given`,
-- with no table in scope.
(SELECT _$1 FROM _given)
