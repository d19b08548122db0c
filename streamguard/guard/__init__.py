"""The one way in: admit ticks, run the engine, record, clear folds and serve."""
