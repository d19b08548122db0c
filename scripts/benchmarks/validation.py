"""Labels, weights, splitters and the bootstrap against the fastest peers, in CPU seconds.

Each side gets its input in its own preferred form, made outside the timing. STREAMGUARD_TASKS
picks some tasks by name. risklabai needs Python 3.12: set STREAMGUARD_PYTHON312 if `python3.12`
is not on the path.
"""

import json
import os
import time

import numpy as np

from benchmarks.measure import in_peer, report

SIGMA = 1e-4


def ticks(count, every, horizon):
    """A random walk with a tick each second, the rows to label, and barriers at one sigma."""
    price = 100 * np.exp(np.random.default_rng(1).normal(0, SIGMA, count).cumsum())
    rows = np.arange(1, count - horizon - 1, every)
    return np.arange(count) * 10**9, price, rows, SIGMA * horizon**0.5


def touched(count, every, horizon):
    """Such labels, ending where a barrier typically would."""
    clock, price, rows, _ = ticks(count, every, horizon)
    lengths = np.random.default_rng(2).wald(1.0, 1.5, len(rows)) * horizon
    return clock, price, rows, rows + np.clip(lengths, 1, horizon).astype(np.int64)


def spans(count, longest):
    t0 = np.arange(count)
    return t0, np.minimum(t0 + np.random.default_rng(3).integers(1, longest + 1, count), count - 1)


def exhaust(splits):
    for _ in splits:
        pass


def streamguard(task, *size):
    import streamguard as sg

    if task == "barrier":
        clock, price, rows, width = ticks(*size)
        t0, bps = clock[rows] + 1, width * 1e4
        options = {"horizon": size[2] * 10**9, "take_profit_bps": bps, "stop_loss_bps": bps}
        return lambda: sg.triple_barrier(clock, price, t0, **options)
    if task == "weights":
        clock, price, first, last = touched(*size)
        t0, t1 = clock[first], clock[last]
        return lambda: ((w := sg.LabelWeights(t0, t1, clock)).uniqueness, w.attribution(price))
    t0, t1 = spans(*size)
    if task == "bootstrap":
        return lambda: sg.sequential_bootstrap(t0, t1, bars=t0, seed=1)
    labels = {"t0": t0, "t1": t1, "embargo": size[0] // 100}
    if task == "kfold":
        return lambda: exhaust(sg.PurgedKFold(5, **labels).split())
    return lambda: exhaust(sg.CombinatorialPurgedCV(6, 2, **labels).split())


def bare_table(task, count, every, horizon):
    """Only wrapping the seven finished columns of `triple_barrier` in an Arrow table."""
    import pyarrow as pa

    columns = {str(column): np.arange((count - horizon) // every) for column in range(7)}
    return lambda: pa.table(columns)


def pymlfinance(task, *size):
    import pymlfinance as peer

    if task == "barrier":
        _, price, rows, width = ticks(*size)
        config = peer.TripleBarrierConfig(1.0, 1.0, size[2])
        entries, widths = rows.tolist(), np.full(len(price), width)
        return lambda: peer.labeling.get_events(price, entries, config, widths)
    events = list(zip(*(column.tolist() for column in spans(*size)), strict=True))
    return lambda: [
        (fold.train, fold.test)
        for fold in peer.modeling.PurgedKFold(5, 0.01).split(events, len(events))
    ]


def finmlkit(task, *size):
    from finmlkit.label.weights import average_uniqueness, return_attribution

    clock, price, first, last = touched(*size)
    return lambda: return_attribution(
        first, last, price, average_uniqueness(clock, first, last)[1], False
    )


def skfolio(task, count, longest):
    from skfolio.model_selection import CombinatorialPurgedCV

    X = np.zeros((count, 1))
    # Its fixed gap must leave rows to train on, even in the small case.
    options = {"purged_size": min(longest, count // 20), "embargo_size": count // 100}
    return lambda: exhaust(CombinatorialPurgedCV(6, 2, **options).split(X))


def risklabai(task, *size):
    import pandas as pd
    from RiskLabAI.backtest.validation import CombinatorialPurged
    from RiskLabAI.data.weights.sample_weights import sequential_bootstrap

    t0, t1 = spans(*size)
    if task == "bootstrap":
        matrix = ((t0[:, None] >= t0) & (t0[:, None] <= t1)).astype(float)
        return lambda: sequential_bootstrap(matrix, random_state=1)
    times = pd.Series(pd.to_datetime(t1, unit="s"), pd.to_datetime(t0, unit="s"))
    X = pd.DataFrame({"x": 0.0}, times.index)
    return lambda: exhaust(CombinatorialPurged(6, 2, times, 0.01).split(X))


def seconds(side, task, *size):
    """The best of the runs that fit in a second, warmed up on a small input."""
    make = globals()[side]
    make(task, *((3000, 10, 100) if len(size) == 3 else (300, 5)))()
    work, runs = make(task, *size), []
    while sum(runs) < 1:
        start = time.process_time()
        work()
        runs.append(time.process_time() - start)
    return min(runs)


# The task, its size, and how many times as fast as each peer it must be.
CASES = [
    ("barrier", "5M ticks, horizon 1,000", (5_000_000, 10, 1_000), {"pymlfinance": 3}),
    ("barrier", "5M ticks, horizon 10,000", (5_000_000, 10, 10_000), {"pymlfinance": 3}),
    ("barrier", "every 100th tick", (5_000_000, 100, 1_000), {"pymlfinance": 1}),
    ("barrier", "1,000 labels", (11_000, 10, 1_000), {"pymlfinance": 1}),
    ("barrier", "1,000 ticks", (1_000, 10, 100), {"pymlfinance": 1}),
    ("weights", "5M ticks, horizon 1,000", (5_000_000, 10, 1_000), {"finmlkit": 10}),
    ("weights", "5M ticks, horizon 10,000", (5_000_000, 10, 10_000), {"finmlkit": 10}),
    ("weights", "every 100th tick", (5_000_000, 100, 1_000), {"finmlkit": 1}),
    ("weights", "1,000 labels", (11_000, 10, 1_000), {"finmlkit": 1}),
    ("weights", "1,000 ticks", (1_000, 10, 100), {"finmlkit": 1}),
    ("kfold", "1M labels", (1_000_000, 200), {"pymlfinance": 3}),
    ("kfold", "1,000 labels", (1_000, 20), {"pymlfinance": 1}),
    ("cpcv", "1M labels", (1_000_000, 200), {"skfolio": 2, "risklabai": 50}),
    ("cpcv", "1,000 labels", (1_000, 20), {"skfolio": 1}),
    ("bootstrap", "2,000 labels", (2_000, 100), {"risklabai": 500}),
    ("bootstrap", "1,000 labels", (1_000, 100), {"risklabai": 1}),
    ("bootstrap", "1M labels", (1_000_000, 100), {}),
    ("bootstrap", "1M labels of up to 100,000 bars", (1_000_000, 100_000), {}),
]


def main(folder):
    chosen = os.environ.get("STREAMGUARD_TASKS", "").split()
    for task, name, size, peers in CASES:
        if chosen and task not in chosen:
            continue
        ours = seconds("streamguard", task, *size)
        if not peers:
            report(f"{task}, {name}", ours, "s", at_most=10)
        for peer, target in peers.items():
            code = (
                "from benchmarks.validation import seconds\n"
                f"print(seconds(*{json.dumps([peer, task, *size])}))"
            )
            python = os.environ.get("STREAMGUARD_PYTHON312", "python3.12")
            theirs = in_peer(peer, code, **({"python": python} if peer == "risklabai" else {}))
            detail = f"{ours:.3g} s against {theirs:.3g} s"
            if (task, name) == ("barrier", "1,000 ticks"):
                detail += f"; its Arrow table alone {seconds('bare_table', task, *size):.3g} s"
            report(f"{task}, {name}, against {peer}", theirs / ours, "x", target, detail=detail)
