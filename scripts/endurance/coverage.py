"""Checks the verdict against a known truth: `coverage [SEEDS] [FIRST_SEED]`.

Each seed is a desk of correlated names with no edge, and one whose best possible edge just equals
the cost. The features count as proven, so only the statistics stand between a model and "deploy".
"""

import sys
from collections import Counter

import numpy as np
from benchmarks import measure
from lightgbm import LGBMRegressor
from scipy.special import ndtr

import streamguard as sg
from streamguard.evaluation.desk import HORIZON_MINUTES, MINUTE_VOLATILITY, simulate_desk
from streamguard.proof.audit_reports import PipelineAudit

COST_BPS, NAMES, DAYS, CORRELATION = 2.4, 10, 20, 0.5
MODEL = LGBMRegressor(n_estimators=15, learning_rate=0.2, num_leaves=8, max_bin=31, verbose=-1)


def true_auc(score, chance_of_rising):
    """The AUC of these scores if each row could be run again for ever."""
    level = np.unique(score, return_inverse=True)[1]
    up, down = np.bincount(level, chance_of_rising), np.bincount(level, 1 - chance_of_rising)
    return (up * (down.cumsum() - down / 2)).sum() / (up.sum() * down.sum())


def trial(seed, edge_bps):
    desk = simulate_desk(
        seed,
        names=NAMES,
        days=DAYS,
        edge_bps=edge_bps,
        spread_bps=COST_BPS,
        correlation=CORRELATION,
    )
    table = desk.table
    vouched = PipelineAudit({}, table.column_names, {}, {}, 0, [], table)
    result = sg.evaluate(table, MODEL, audit=vouched, cpcv=None, n_jobs=1, seed=seed)
    predicted = result.predictions
    expected_bps = edge_bps * np.sign(table["imbalance"].to_numpy()[-len(predicted) :])
    side = predicted["side"].to_numpy()
    net = (side * expected_bps)[side != 0].mean() - COST_BPS
    rising = ndtr(expected_bps * 1e-4 / (MINUTE_VOLATILITY * HORIZON_MINUTES**0.5))
    auc = true_auc(predicted["score"].to_numpy(), rising)
    found = result.findings

    def covers(estimate, truth):
        return estimate.low is not None and estimate.low <= truth <= estimate.high

    return {
        "AUC": covers(found.schemes["walk_forward"].auc, auc),
        "net edge": covers(found.edge.net_bps, net),
        result.verdict: True,
    }


def main(seeds=100, first=0):
    for name, edge_bps in (("no edge", 0.0), ("edge = cost", COST_BPS)):
        counts = Counter()
        for seed in range(first, first + seeds):
            counts.update(key for key, held in trial(seed, edge_bps).items() if held)
        for interval in ("AUC", "net edge"):
            title = f"{name}: {interval} intervals that cover the truth"
            measure.report(title, counts[interval], f"of {seeds}", at_least=0.9 * seeds)
        others = f"fix {counts['fix']}, shelve {counts['shelve']}"
        title = f"{name}: deploy"
        measure.report(title, counts["deploy"], f"of {seeds}", at_most=0.05 * seeds, detail=others)
    return bool(measure.missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
