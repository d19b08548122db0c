"""Leaks in other people's pipelines and tables."""
