coalesce(oldest, $oldest)
