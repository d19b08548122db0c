"""Splitters, weights and the bootstrap, on anyone's labels."""
