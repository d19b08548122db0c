"""A stand-in for a collector: simulated quotes, published as they happen."""

import sys
import time
from itertools import count

import streamguard as sg
from streamguard.sources.simulation import simulate

with sg.Publisher(sys.argv[1], source="simulator") as publisher:
    for seed in count():
        quotes = simulate(["ACME", "BOLT"], 0, 100_000, 1, seed, trade_share=0).drop_columns("time")
        for quote in quotes.to_pylist():
            publisher.quote(**quote)
            time.sleep(0.01)
