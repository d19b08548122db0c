"""The bounce of trade prices between the bid and the ask, which looks like an edge but is none."""

from dataclasses import dataclass

import numpy as np

from streamguard.core.arrow import Array
from streamguard.evaluation.dataset import IN_BPS

_FEWEST_MOVES, _STANDARD_ERRORS = 100, 3


@dataclass(frozen=True)
class Bounce:
    """For each row, in basis points."""

    least_spread: Array  # that the symbol's prices show alone
    spread: Array  # by the trades' sides just after entry; NaN where they show none
    move_before: Array  # up to the entry, over as many trades as a position lasts

    def of(self, rows: Array, side: Array) -> Array:
        """How much of each position's gain may be bounce. Only the mean is of use.

        Without sides, it is the move that the position bets against: to buy at the bid, it must
        buy after the price has come down from the ask.
        """
        spread, least = self.spread[rows], self.least_spread[rows]
        own = np.where(np.isnan(spread), -side * self.move_before[rows], spread)
        return np.asarray(own if own.mean() > least.mean() else least)


def measure_bounce(price: Array, side: Array, entry: Array, leave: Array) -> Array:
    """The three parts of a `Bounce`, for positions between these trades of one symbol."""
    level = np.log(price) * IN_BPS
    held = max(1, round(float((leave - entry).mean())))
    spread = _spread_by_sides(level, side, entry)
    # With sides, a reversal that is slower than one trade can be told from the bounce.
    least = _rolls_spread(level, held if np.isnan(spread).all() else 1)
    before = level[entry] - level[np.maximum(entry - held, 0)]
    return np.array([np.full(len(entry), least), spread, before])


def _spread_by_sides(level: Array, side: Array, entry: Array) -> Array:
    """The move at the first change of side after each entry, which no signal can have read."""
    sided = np.flatnonzero(side)
    turns = np.flatnonzero(np.diff(side[sided]))
    before, after = sided[turns], sided[turns + 1]
    moves = (level[after] - level[before]) * side[after]
    if (
        2 * len(sided) < len(side)
        or len(moves) < _FEWEST_MOVES
        or abs(moves.mean()) <= _margin(moves)
    ):
        return np.full(len(entry), np.nan)
    first = np.searchsorted(after, entry, "right").clip(max=len(moves) - 1)
    # A feed that gives the maker's side shows the same spread, with the other sign.
    return np.asarray(moves[first] * np.sign(moves.mean()))


def _rolls_spread(level: Array, held: int) -> float:
    """Roll's estimate, less a margin.

    Runs of trades on one side hide the bounce from one trade to the next, so this is the largest
    over strides that double until one is as long as a position.
    """
    variance, stride = 0.0, 1
    while stride < 2 * held and len(moves := np.diff(level[::stride])) >= _FEWEST_MOVES:
        reversals = -moves[1:] * moves[:-1]
        variance, stride = max(variance, reversals.mean() - _margin(reversals)), 2 * stride
    return float(2 * variance**0.5)


def _margin(values: Array) -> float:
    return float(_STANDARD_ERRORS * values.std() / len(values) ** 0.5)
