"""Signs that the returns are not a market's: a table that is wrong, or prices that are false."""

from collections.abc import Iterator

import numpy as np

from streamguard.core.arrow import Array, rows_by_code
from streamguard.core.times import UNITS
from streamguard.evaluation.dataset import FEWEST_ROWS, Dataset
from streamguard.evaluation.findings import Check, Estimate

HIGHEST_AUC = 0.9
MOST_DAILY_MOVE = 0.3
MOST_CORRELATION = 0.5
MOST_WRONG_RETURNS = 0.01
_CHECK_THE_TICKS = (
    "Look in the ticks for stale, false or wrongly stamped prices, and for two markets under one "
    "symbol. Then rebuild the store without them."
)


def return_checks(data: Dataset, auc: Estimate) -> Iterator[Check]:
    def remedy(for_a_table: str) -> str:
        return _CHECK_THE_TICKS if data.spec_sha256 else for_a_table

    if data.wrong_returns is not None:
        yield Check(
            f"At most {MOST_WRONG_RETURNS:.0%} of the table's returns differ from the store's",
            data.wrong_returns <= MOST_WRONG_RETURNS * int(data.labelled.sum()),
            f"{data.wrong_returns:,} of the table's {data.labelled.sum():,} returns are not those "
            "of the store's prices from t0 to t1.",
            "Give each row the return from the last price before its entry to the last before its "
            "t1. Check that the column is not shifted by a row.",
        )
    yield Check(
        f"The AUC is not shown to be above {HIGHEST_AUC}",
        not auc.is_above(HIGHEST_AUC),
        f"The walk-forward AUC is {auc.text('.3f')}"
        f"{', which is too good for a market' if auc.is_above(HIGHEST_AUC) else ''}.",
        remedy("Check that the return is the one after t0, and not the one before it."),
    )
    # Under a minute, a return is mostly the bounce between ticks, which does not scale.
    days = np.maximum(data.t1 - data.t0, UNITS["m"])[data.labelled] / UNITS["d"]
    daily_move = float(np.sqrt((data.ret[data.labelled] ** 2).sum() / days.sum()))
    yield Check(
        f"The returns imply a daily move of at most {MOST_DAILY_MOVE:.0%}",
        daily_move <= MOST_DAILY_MOVE,
        f"The returns imply that prices move by {daily_move:.0%} a day.",
        remedy(
            "Give returns as fractions, not in per cent, and t1 as the time that each one ends."
        ),
    )
    correlation = _correlation_without_overlap(data)
    cause = "the prices lag" if data.spec_sha256 else "they last longer than t1 says"
    yield Check(
        f"Returns that do not overlap correlate by at most {MOST_CORRELATION}",
        correlation <= MOST_CORRELATION,
        f"Returns whose labels do not overlap correlate by {correlation:.2f}"
        f"{f', so probably {cause}' if correlation > MOST_CORRELATION else ''}.",
        remedy("Set t1 to the time at which each return ends. Purging and intervals depend on it."),
    )


def _correlation_without_overlap(data: Dataset) -> float:
    """Between each return and the symbol's first that starts once it has ended."""
    earlier: list[Array] = []
    later: list[Array] = []
    labelled = np.flatnonzero(data.labelled)
    for rows in (labelled[own] for own in rows_by_code(data.symbol[labelled])):
        following = np.searchsorted(data.t0[rows], np.maximum(data.t1[rows], data.t0[rows] + 1))
        centred = data.ret[rows] - data.ret[rows].mean()
        earlier.append(centred[following < len(rows)])
        later.append(centred[following[following < len(rows)]])
    first, second = np.concatenate(earlier), np.concatenate(later)
    scale = np.sqrt((first**2).sum() * (second**2).sum())
    return float((first * second).sum() / scale) if len(first) >= FEWEST_ROWS and scale else 0.0
