"""A compiled custom feature, against the same loop written by hand in numba."""

from functools import partial

import numba
import numpy as np

import streamguard as sg
from benchmarks.measure import cpu_seconds, report
from streamguard.guard.window_features import CustomFeatures
from streamguard.spec.hours import Calendar

TICKS, EVERY = 5_000_000, 10


def path_length(mid):
    total = 0.0
    for at in range(1, len(mid)):
        total += abs(mid[at] - mid[at - 1])
    return total


@numba.njit
def by_hand(times, mid, t0, window):
    values, start, stop = np.empty(len(t0)), 0, 0
    for row in range(len(t0)):
        while times[start] < t0[row] - window:
            start += 1
        while times[stop] < t0[row]:
            stop += 1
        total = 0.0
        for at in range(start + 1, stop):
            total += abs(mid[at] - mid[at - 1])
        values[row] = total
    return values


def main(folder):
    times = np.arange(TICKS) * 10**6
    arrays = {"time": times, "mid": np.random.default_rng(0).normal(100, 1, TICKS)}
    t0 = times[1000::EVERY].copy()
    for ticks in (10, 100, 1000):
        spec = sg.Spec.from_dict({"features": {"path": sg.feature(f"{ticks}ms")(path_length)}})
        ours = partial(CustomFeatures(spec, Calendar()).compute, "X", t0, lambda *_: arrays)
        hand = partial(by_hand, times, arrays["mid"], t0, ticks * 10**6)
        assert np.array_equal(ours()["path"], hand())
        seconds, floor = cpu_seconds(ours), cpu_seconds(hand)
        report(
            f"windows of {ticks:,} ticks",
            seconds / floor,
            "x by hand",
            at_most=2,
            detail=f"{seconds:.3f} s",
        )
