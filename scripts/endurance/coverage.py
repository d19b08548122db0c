"""Checks the verdict against a known truth: `coverage [SEEDS] [FIRST_SEED]`.

First come three full desks with the default model and a real audit. Then each seed is a smaller
desk of correlated names, whose features count as proven, so that only the statistics stand between
a model and "deploy".
"""

import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
from benchmarks import measure
from lightgbm import LGBMRegressor
from scipy.special import ndtr
from sklearn.base import BaseEstimator, RegressorMixin

import streamguard as sg
from streamguard.evaluation.simulated_desk import HORIZON_MINUTES, MINUTE_VOLATILITY, simulate_desk


class Oracle(RegressorMixin, BaseEstimator):
    """Trees capture only part of a small edge. This knows the signal, so it sits right at the cost."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.sign(X[:, 0])


COST_BPS, NAMES, DAYS, CORRELATION = 2.4, 10, 20, 0.5
TREES = LGBMRegressor(n_estimators=15, learning_rate=0.2, num_leaves=8, max_bin=31, verbose=-1)
TOLD = {"estimator": Oracle(), "features": ["imbalance"], "min_trade_share": 1}
CASES = {
    "no edge": (0.0, {"estimator": TREES}),
    "edge = cost, trees": (COST_BPS, {"estimator": TREES}),
    "edge = cost, oracle": (COST_BPS, TOLD),
}


def full_desk(name, expected, **truth):
    desk = simulate_desk(**truth)
    result = sg.evaluate(desk.table, audit=sg.audit(desk.pipeline, desk.ticks, runs=24))
    found = result.findings
    print(
        f"{name}: {result.verdict}. {result.reasons[0]}\n  AUC shuffled "
        f"{found.schemes['shuffled'].auc.value:.3f}, walk-forward "
        f"{found.schemes['walk_forward'].auc.text('.3f')}; net edge {found.edge.net_bps.text('+.2f')}; "
        f"{found.sample.rows:,} rows worth {found.sample.effective_sample_size:,.0f}",
        flush=True,
    )
    if result.verdict != expected:
        measure.missed.append(name)


def true_auc(score, chance_of_rising):
    """The AUC of these scores if each row could be run again for ever."""
    level = np.unique(score, return_inverse=True)[1]
    up, down = np.bincount(level, chance_of_rising), np.bincount(level, 1 - chance_of_rising)
    return (up * (down.cumsum() - down / 2)).sum() / (up.sum() * down.sum())


def trial(seed, edge_bps, options):
    desk = simulate_desk(
        seed,
        names=NAMES,
        days=DAYS,
        edge_bps=edge_bps,
        spread_bps=COST_BPS,
        correlation=CORRELATION,
    )
    table = desk.table
    vouched = SimpleNamespace(leaks={}, passed=table.column_names, untested={}, output=table)
    result = sg.evaluate(table, audit=vouched, cpcv=None, n_jobs=1, seed=seed, **options)
    predicted = result.predictions
    expected_bps = edge_bps * np.sign(table["imbalance"].to_numpy()[-len(predicted) :])
    side = predicted["side"].to_numpy()
    net = (side * expected_bps)[side != 0].mean() - COST_BPS
    rising = ndtr(expected_bps * 1e-4 / (MINUTE_VOLATILITY * HORIZON_MINUTES**0.5))
    auc = true_auc(predicted["score"].to_numpy(), rising)
    found = result.findings

    def covers(estimate, truth):
        return int(estimate.low is not None and estimate.low <= truth <= estimate.high)

    return {
        "AUC": covers(found.schemes["walk_forward"].auc, auc),
        "net edge": covers(found.edge.net_bps, net),
        result.verdict: 1,
        "true net": net,
    }


def main(seeds=100, first=0):
    full_desk("no signal", "shelve")
    full_desk("a VWAP that leaks a minute", "fix", leak_minutes=1)
    full_desk("an edge of 6 bps", "deploy", edge_bps=6)
    for name, (edge_bps, options) in CASES.items():
        counts = Counter()
        for seed in range(first, first + seeds):
            counts.update(trial(seed, edge_bps, options))
        for interval in ("AUC", "net edge"):
            title = f"{name}: {interval} intervals that cover the truth"
            measure.report(title, counts[interval], f"of {seeds}", at_least=0.9 * seeds)
        others = f"fix {counts['fix']}, shelve {counts['shelve']}; true net edge {counts['true net'] / seeds:+.2f} bps"
        title = f"{name}: deploy"
        measure.report(title, counts["deploy"], f"of {seeds}", at_most=0.05 * seeds, detail=others)
    return bool(measure.missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
