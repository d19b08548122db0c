"""Signals to round trips. A symbol holds one position at a time, so overlap adds no trades."""

from dataclasses import dataclass

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import kernel
from streamguard.evaluation.costs import Costs
from streamguard.evaluation.dataset import IN_BPS, Dataset
from streamguard.evaluation.fills import Fills


@kernel
def _take_when_flat(t0: Array, t1: Array, symbol: Array, free_from: Array, taken: Array) -> None:
    for row in range(len(t0)):
        if t0[row] >= free_from[symbol[row]]:
            taken[row] = True
            free_from[symbol[row]] = max(t1[row], t0[row] + 1)


@dataclass(frozen=True)
class RoundTrips:
    """Each is of one unit. Edges and costs are in basis points."""

    rows: Array
    side: Array
    gross: Array
    cost: Array

    @property
    def net(self) -> Array:
        return np.asarray(self.gross - self.cost)

    def cumulative(self, t0: Array, times: Array) -> Array:
        """The net P&L of the trades opened before each time."""
        return np.asarray(np.append(0, np.cumsum(self.net))[np.searchsorted(t0[self.rows], times)])


def trade(data: Dataset, side: Array, fills: Fills, costs: Costs) -> RoundTrips:
    signals = np.flatnonzero(side)
    taken = np.zeros(len(signals), bool)
    free_from = np.full(len(data.symbol_names), np.iinfo(np.int64).min)
    symbols = data.symbol[signals].astype(np.int64)
    _take_when_flat(data.t0[signals], data.t1[signals], symbols, free_from, taken)
    return priced(signals[taken], side[signals[taken]], fills, costs)


def priced(rows: Array, side: Array, fills: Fills, costs: Costs) -> RoundTrips:
    return RoundTrips(rows, side, side * fills.ret[rows] * IN_BPS, costs.paid(fills, rows))
