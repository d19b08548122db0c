"""A custom feature's memory holds its window and nothing else."""

import ctypes

import numpy as np
import overrunning
import pytest
from numpy.lib.stride_tricks import as_strided

import streamguard as sg
from streamguard.guard import custom_runner
from streamguard.guard.window_features import CustomFeatures
from streamguard.spec.hours import Calendar

MS = 10**6


def market(count=6000):
    """Each mid is its own time in ms. Bursts and silences make windows of every length."""
    random = np.random.default_rng(0)
    steps = random.choice([1, 2, 5000], count, p=[0.7, 0.2997, 0.0003])
    times = (10_000 + steps.cumsum()) * MS
    trades = np.sort(random.choice(times, count // 2))
    return {"time": times, "mid": times / MS, "trade_time": trades, "trade_size": trades / MS}


def computed(function, t0, window="40ms", **options):
    spec = sg.Spec.from_dict({"features": {"mine": sg.feature(window, **options)(function)}})
    return CustomFeatures(spec, Calendar()).compute("X", t0, lambda *_: market())["mine"]


def through_a_module(mid):
    return overrunning.last(mid)


def closing_over(helper):
    def through_a_closure(mid):
        return helper(mid)

    return through_a_closure


def by_strides(mid):
    return 1.0 * (as_strided(mid, (len(mid) + 1,), mid.strides)[-1] < -1)


def by_address(mid):
    return ctypes.c_double.from_address(mid.ctypes.data + mid.nbytes).value


def by_a_search(t0, time):
    return overrunning.first_after(time, t0)


@pytest.mark.parametrize(
    ("function", "compiled", "message"),
    [
        (through_a_module, True, "IndexError"),
        (closing_over(overrunning.last), True, "IndexError"),
        (by_strides, True, "outside its window"),
        (through_a_module, False, "outside its window"),
        (by_strides, False, "outside its window"),
        (by_address, False, "outside its window"),
        (by_a_search, False, "outside its window"),
    ],
)
def test_reading_past_the_end_is_an_error(function, compiled, message):
    with pytest.raises(sg.InputError, match=message):
        computed(function, market()["time"][100:105], compile=compiled)


def all_around(t0, mid, trade_size):
    return (
        as_strided(mid, (20_000,), (8,)).sum()
        + as_strided(mid, (20_000,), (-8,))[1:].sum()
        + 0.5 * as_strided(trade_size, (20_000,), (8,)).sum()
    )


@pytest.mark.parametrize("compiled", [True, False])
def test_unchecked_reads_find_only_the_window(monkeypatch, compiled):
    monkeypatch.setattr(custom_runner, "_MOST_RECHECKS", 0)
    ticks = market()
    t0 = np.arange(ticks["time"][0], ticks["time"][-1], 23 * MS)
    for window in (40, 2000):
        expected = [
            sum(
                share * ticks[name][(ticks[clock] >= t - window * MS) & (ticks[clock] < t)].sum()
                for name, clock, share in [("mid", "time", 1), ("trade_size", "trade_time", 0.5)]
            )
            for t in t0
        ]
        assert computed(all_around, t0, f"{window}ms", compile=compiled).tolist() == expected


def test_the_base_of_a_window_is_the_window():
    def of_the_base(mid):
        return len(mid.base) - len(mid) + np.frombuffer(mid.base.base).max()

    times = market()["time"]
    assert (computed(of_the_base, times[50:60], compile=False) == times[49:59] / MS).all()
