"""Signs that a table's returns are not what its columns say. A store computes its own."""

from collections.abc import Iterator

import numpy as np

from streamguard.core.arrow import Array, rows_by_code
from streamguard.core.times import UNITS
from streamguard.evaluation.dataset import FEWEST_ROWS, Dataset
from streamguard.evaluation.findings import Check, Estimate

HIGHEST_AUC = 0.9
MOST_DAILY_MOVE = 0.3
MOST_CORRELATION = 0.5


def table_checks(data: Dataset, auc: Estimate) -> Iterator[Check]:
    yield Check(
        f"The AUC is not shown to be above {HIGHEST_AUC}",
        not auc.is_above(HIGHEST_AUC),
        f"The walk-forward AUC is {auc.text('.3f')}, which is too good for a market.",
        "Check that the return is the one after t0, and not the one before it. A store computes "
        "returns that need no trust.",
    )
    # Under a minute, a return is mostly the bounce between ticks, which does not scale.
    days = np.maximum(data.t1 - data.t0, UNITS["m"]) / UNITS["d"]
    daily_move = float(np.sqrt((data.ret**2).sum() / days.sum()))
    yield Check(
        f"The returns imply a daily move of at most {MOST_DAILY_MOVE:.0%}",
        daily_move <= MOST_DAILY_MOVE,
        f"The returns imply that prices move by {daily_move:.0%} a day.",
        "Give returns as fractions, not in per cent, and t1 as the time that each one ends.",
    )
    correlation = _correlation_without_overlap(data)
    yield Check(
        f"Returns that do not overlap correlate by at most {MOST_CORRELATION}",
        correlation <= MOST_CORRELATION,
        f"Returns whose labels do not overlap correlate by {correlation:.2f}, so they probably "
        "last longer than t1 says.",
        "Set t1 to the time at which each return ends. Purging and every interval depend on it.",
    )


def _correlation_without_overlap(data: Dataset) -> float:
    """Between each return and the symbol's first that starts once it has ended."""
    earlier: list[Array] = []
    later: list[Array] = []
    for rows in rows_by_code(data.symbol):
        following = np.searchsorted(data.t0[rows], np.maximum(data.t1[rows], data.t0[rows] + 1))
        centred = data.ret[rows] - data.ret[rows].mean()
        earlier.append(centred[following < len(rows)])
        later.append(centred[following[following < len(rows)]])
    first, second = np.concatenate(earlier), np.concatenate(later)
    scale = np.sqrt((first**2).sum() * (second**2).sum())
    return float((first * second).sum() / scale) if len(first) >= FEWEST_ROWS and scale else 0.0
