"""The folder on disk: segments, commits, the catalog and training sets."""
