"""Files and feeds, turned into plain ticks."""
