coalesce(epoch_ns(half_life::INTERVAL), $half_life)
