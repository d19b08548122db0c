-- The latest fold is tested up to the earliest start that the next one can have, so that its
-- test set only ever grows.
coalesce(f.test_end, {{instant: $next_test_start}})
