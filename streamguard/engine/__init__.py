"""Ticks in, samples out. Nothing here does I/O."""
