"""Costs that must not grow with a store's history, and the disk that fine sampling writes."""

import re
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa

import streamguard as sg
from benchmarks.measure import cpu_seconds, report
from streamguard.core.times import SECOND, parse_time
from streamguard.guard import recovery
from streamguard.live.triggers import announcement

START = parse_time("2022-01-01")
DAY = 86_400 * SECOND
HALF_HOURLY = {
    "sampling": {"every": "30s"},
    "label": {"horizon": "5m", "max_gap": "5m"},
    "features": {"momentum": {"kind": "momentum", "window": "2m"}},
    "walk_forward": {"every": "30m", "train": "1d"},
}
FINE = {
    "sampling": {"every": "1ms"},
    "label": {"horizon": "10m", "take_profit_bps": 500.0, "stop_loss_bps": 500.0},
    "features": {"spread": {"kind": "spread"}, "momentum": {"kind": "momentum", "window": "1s"}},
}


def quotes(start, stop, step):
    times = np.arange(start, stop, step)
    mid = 100 + np.sin(times / 977e9) + np.random.default_rng(start).normal(0, 0.001, len(times))
    return pa.table(
        {"time": times, "symbol": pa.repeat("X", len(times)), "bid": mid - 0.01, "ask": mid + 0.01}
    )


def fill(path, days, spec):
    with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
        for day in range(0, days, 10):
            guard.push(quotes(START + day * DAY, START + (day + 10) * DAY, 30 * SECOND))
            guard.commit()
    return sg.open(path)


def fold_costs(store):
    """CPU seconds of each way to read the last but one fold, and to clear one more."""
    number = store.status()["folds"] - 1
    reads = {
        "store.fold(n)": lambda: store.fold(number),
        "fold.train": lambda: store.fold(number).train,
        "fold.test": lambda: store.fold(number).test,
        "fold_train(n)": lambda: store.sql(f"FROM fold_train({number})"),
        "fold_test(n)": lambda: store.sql(f"FROM fold_test({number})"),
        "announcing a fold": lambda: announcement(store.fold(number)),
    }
    costs = {name: cpu_seconds(read, 5) for name, read in reads.items()}
    costs["folds"] = cpu_seconds(lambda: store.sql("FROM folds")) / number
    starts = count(parse_time(store.status()["watermark"]) + 30 * SECOND, 1800 * SECOND)
    with sg.Guard(store.path) as guard:

        def clear():
            start = next(starts)
            guard.push(quotes(start, start + 1800 * SECOND, 30 * SECOND))
            guard.commit()

        costs["clearing a fold"] = cpu_seconds(clear, 5)
    assert store.status()["folds"] == number + 7
    return costs


def bytes_written():
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


def fine_sampling(path):
    """Market time runs faster than the wall's here, so no checkpoint waits for the wall's."""
    with (
        sg.Guard(path, sg.Spec.from_dict(FINE)) as guard,
        patch.object(recovery, "_CHECKPOINT_SECONDS", 0),
    ):
        guard.push(quotes(START, START + 660 * SECOND, 10**7))
        guard.commit()
        before, minutes = bytes_written(), 11
        for second in range(660, 660 + 60 * minutes):
            guard.push(quotes(START + second * SECOND, START + (second + 1) * SECOND, 10**7))
            guard.commit()
        written = (bytes_written() - before) / minutes / 1e6
    size = (path / "checkpoint.npz").stat().st_size / 1e6
    # A checkpoint is rarer than once in this run, so its share is added.
    share = recovery.CHECKPOINT_BYTES_PER_ROW * 66_000 / 1e6
    detail = f"a commit a second; a checkpoint has {size:.0f} MB"
    report(
        "1 ms step, 10 min horizon: written", written + share, "MB/min", at_most=100, detail=detail
    )


def main(folder):
    month, years = (fold_costs(fill(folder / str(days), days, HALF_HOURLY)) for days in (30, 730))
    for name, seconds in years.items():
        what = "folds, for each row" if name == "folds" else name
        detail = f"{seconds * 1e3:.3g} ms of CPU"
        report(
            f"{what}: two years against a month",
            seconds / month[name],
            "x",
            at_most=1.5,
            detail=detail,
        )
    if Path("/proc/self/io").exists():
        fine_sampling(folder / "fine")
