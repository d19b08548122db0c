"""Labels and weights together, in CPU seconds on one core, against the fastest peers."""

import numpy as np

from benchmarks.measure import cpu_seconds, in_peer, report
from streamguard import Spec
from streamguard.core.arrow import make_table, to_arrow
from streamguard.engine.driver import Engine

TICKS, EVERY, SIGMA = 5_000_000, 10, 1e-4
PRELUDE = f"""
import sys, numpy as np
from benchmarks.measure import cpu_seconds
folder, horizon = sys.argv[1], int(sys.argv[2])
price = np.load(folder + "/price.npy")
entries = np.arange({EVERY} - 1, len(price) - horizon - 1, {EVERY})
"""
LABELS = f"""
import pymlfinance
config, starts = pymlfinance.TripleBarrierConfig(1.0, 1.0, horizon), entries.tolist()
width = np.full(len(price), {SIGMA} * horizon**0.5)
found = []
def label(): found[:] = [pymlfinance.labeling.get_events(price, starts, config, width)]
seconds = cpu_seconds(label, 1)
np.save(folder + "/exits.npy", np.array([event.exit_idx for event in found[0]]))
print(seconds)
"""
WEIGHTS = """
from finmlkit.label.weights import average_uniqueness, return_attribution
times, exits = np.arange(len(price)) * 10**6, np.load(folder + "/exits.npy")
def weigh():
    _, concurrency = average_uniqueness(times, entries, exits)
    return_attribution(entries, exits, price, concurrency, False)
print(cpu_seconds(weigh, 1))
"""


def main(folder):
    price = 100 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, SIGMA, TICKS)))
    np.save(folder / "price.npy", price)
    times, mid = to_arrow(np.arange(TICKS) * 10**6), to_arrow(price)
    ticks = make_table({"recv_time": times, "bid": mid, "ask": mid})
    for horizon, target in ((1_000, 10), (10_000, 50)):
        width = SIGMA * horizon**0.5 * 1e4
        label = {"horizon": f"{horizon}ms", "take_profit_bps": width, "stop_loss_bps": width}
        spec = Spec.from_dict({"sampling": {"ticks": EVERY}, "label": label})
        ours = cpu_seconds(
            lambda spec=spec: (engine := Engine(spec)).run(engine.feed(ticks), [("X", 0, TICKS)])
        )
        raw = Spec.from_dict({"sampling": {"ticks": EVERY}, "label": label, "cleaning": False})
        uncleaned = cpu_seconds(
            lambda spec=raw: (engine := Engine(spec)).run(engine.feed(ticks), [("X", 0, TICKS)])
        )
        report("cleaning", ours / uncleaned, "x the time without", at_most=1.15)
        labels = in_peer("pymlfinance", PRELUDE + LABELS, folder, horizon)
        weights = in_peer("finmlkit", PRELUDE + WEIGHTS, folder, horizon)
        detail = (
            f"{ours:.3f} s ({TICKS / ours / 1e6:.0f}M ticks/s); "
            f"pymlfinance {labels:.2f} s + finmlkit {weights:.2f} s"
        )
        report(
            f"horizon of {horizon:,} ticks",
            (labels + weights) / ours,
            "x faster",
            target,
            detail=detail,
        )
