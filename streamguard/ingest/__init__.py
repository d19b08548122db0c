"""Files, rebuilds and shards, through the guard."""
