"""The runs that an audit takes, and what it adds to each."""

import time

import numpy as np
import pyarrow as pa

import streamguard as sg
from benchmarks.measure import report

TICKS = 500_000


def main(folder):
    random = np.random.default_rng(0)
    steps = random.integers(1, 400, TICKS) * (random.random(TICKS) < 0.25) * 10**6
    bid = (10_000 + random.choice([-1, 0, 1], TICKS, p=[0.02, 0.96, 0.02]).cumsum()) / 100
    ticks = pa.table(
        {"time": 1_714_568_400 * 10**9 + steps.cumsum(), "bid": bid, "ask": bid + 0.01}
    )
    inside = []

    def pipeline(ticks):
        start = time.process_time()
        times, bids = ticks["time"].to_numpy(), ticks["bid"].to_numpy()
        t0 = np.arange(times[0] // 10**9 + 31, times[-1] // 10**9 + 1) * 10**9
        now, before = (bids[np.searchsorted(times, t) - 1] for t in (t0, t0 - 30 * 10**9))
        inside.append(time.process_time() - start)
        return {"t0": t0, "momentum": now / before - 1}

    start = time.process_time()
    found = sg.audit(pipeline, ticks)
    added = time.process_time() - start - sum(inside)
    assert found.ok, found
    report("audit: runs of the pipeline", len(inside), "runs", at_most=70)
    report(f"audit: CPU added to a run, {TICKS:,} ticks", added / len(inside) * 1e3, "ms")
