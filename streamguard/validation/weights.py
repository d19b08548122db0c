"""Concurrency and sample weights on plain arrays.

A label is open on `[t0, t1)`, and for one unit of time if `t1 = t0`. With `bars`, it covers the
bars in `[t0, t1]` instead, and each bar counts once. With `symbol`, only labels of the same
symbol overlap. Results are in the order of the rows given.
"""

from functools import cached_property
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError, suggestion
from streamguard.spec.spec import DECAYS, WEIGHT_SCHEMES
from streamguard.validation import figures, inputs
from streamguard.validation.cells import Cells
from streamguard.views.svg import Picture


class LabelWeights(figures.Drawn):
    """Each measure of overlap, computed on demand from one pass over the labels."""

    def __init__(self, t0: Any, t1: Any, bars: Any = None, *, symbol: Any = None) -> None:
        self._cells = Cells(t0, t1, bars, symbol)

    @cached_property
    def concurrency(self) -> Array:
        """How many labels are open at each label's start, itself included."""
        cells = self._cells
        # A label may start before its first bar, in a cell that holds none.
        filled = np.flatnonzero(cells.widths)
        return cells.concurrency[filled[np.searchsorted(filled, cells.first)]]

    @cached_property
    def uniqueness(self) -> Array:
        """The average of 1 / concurrency over each label."""
        return np.minimum(self._cells.shared(self._cells.widths) / self._cells.lengths, 1.0)

    @cached_property
    def exclusive_share(self) -> Array:
        """The share of each label in which no other is open."""
        cells = self._cells
        alone = np.where(cells.concurrency == 1, cells.widths, 0.0)
        return np.minimum(cells.sum(alone) / cells.lengths, 1.0)

    @property
    def effective_sample_size(self) -> float:
        return float(self.uniqueness.sum())

    def attribution(self, price: Any, time: Any = None) -> Array:
        """The size of the sum of log return / concurrency over each label.

        `price` has a value for each bar or, without bars, for each `time`.
        """
        cells = self._cells
        if cells.symbols is not None and cells.symbols.any():
            raise InputError("attribution reads one symbol's prices. Call it for each symbol")
        if (cells.bars is None) == (time is None):
            raise InputError("attribution needs the times of the prices, as either time or bars")
        if cells.bars is None:
            clock = inputs.read_clock(time, "time", cells.times)
            prices = inputs.read_prices(price, clock, "time")
            seen = cells.ticks_before(clock.values)
        else:
            prices, seen = inputs.read_prices(price, cells.bars, "bars"), cells.places
        standing = prices.take(seen - 1, mode="clip")
        return np.abs(cells.shared(np.log(standing[1:] / standing[:-1])))

    def picture(self, start: int = 0) -> Picture:
        """The labels from the `start`-th in order of time, with concurrency and uniqueness."""
        cells = self._cells
        rows = np.argsort(cells.times.values, kind="stable")
        start = inputs.whole_number(start, "start", 0, len(rows) - 1)
        return figures.overlap(cells, rows[start:], self.uniqueness)

    def __repr__(self) -> str:
        return (
            f"<LabelWeights: {len(self.uniqueness):,} labels, "
            f"effective sample size {self.effective_sample_size:,.1f}>"
        )


def concurrency(t0: Any, t1: Any, bars: Any = None, *, symbol: Any = None) -> Array:
    """How many labels are open at each label's start, itself included."""
    return LabelWeights(t0, t1, bars, symbol=symbol).concurrency


def uniqueness(t0: Any, t1: Any, bars: Any = None, *, symbol: Any = None) -> Array:
    """The average of 1 / concurrency over each label.

    >>> uniqueness([0, 2, 4], [2, 3, 5], bars=range(6)).round(3)
    array([0.833, 0.75 , 1.   ])
    """
    return LabelWeights(t0, t1, bars, symbol=symbol).uniqueness


def exclusive_share(t0: Any, t1: Any, bars: Any = None, *, symbol: Any = None) -> Array:
    """The share of each label in which no other is open."""
    return LabelWeights(t0, t1, bars, symbol=symbol).exclusive_share


def effective_sample_size(t0: Any, t1: Any, bars: Any = None, *, symbol: Any = None) -> float:
    """The sum of uniqueness. It is an upper bound when symbols move together."""
    return LabelWeights(t0, t1, bars, symbol=symbol).effective_sample_size


def return_attribution(
    t0: Any, t1: Any, price: Any, *, time: Any = None, bars: Any = None
) -> Array:
    """The size of the sum of log return / concurrency over each label of one symbol."""
    return LabelWeights(t0, t1, bars).attribution(price, time)


def linear_decay(t0: Any, uniqueness: Any, oldest: float = 0.5) -> Array:
    """Factors that rise from `oldest` to 1 with cumulative uniqueness. Ties get the same one."""
    starts = inputs.read_times(t0, "t0").values
    oldest = inputs.read_share(oldest, "oldest", closed=True)
    amounts = inputs.read_numbers(uniqueness, "uniqueness", len(starts))
    inputs.require_between(amounts, "uniqueness", 1e-300, 1)
    instant = np.unique(starts, return_inverse=True)[1]
    cumulative = np.bincount(instant, amounts).cumsum()
    return oldest + (1 - oldest) * cumulative[instant] / cumulative[-1]


def exponential_decay(t0: Any, half_life: Any) -> Array:
    """Factors that halve with each `half_life` before the newest label."""
    times = inputs.read_times(t0, "t0")
    return 0.5 ** ((times.most - times.values) / times.length(half_life, "half_life", 1))


def sample_weights(
    t0: Any,
    t1: Any,
    bars: Any = None,
    *,
    symbol: Any = None,
    weight: str = "uniqueness",
    decay: str = "none",
    oldest: float | None = None,
    half_life: Any = None,
    price: Any = None,
    time: Any = None,
) -> Array:
    """Weights as a store's training set has them: a base, times a decay, scaled to mean 1."""
    for name, value, choices in (("weight", weight, WEIGHT_SCHEMES), ("decay", decay, DECAYS)):
        if value not in choices:
            raise InputError(f"unknown {name} {value!r}. {suggestion(str(value), choices)}")
    if (decay == "exponential") != (half_life is not None):
        raise InputError('decay="exponential" and half_life go together')
    if oldest is not None and decay != "linear":
        raise InputError('oldest goes with decay="linear"')
    if (weight == "attribution") != (price is not None):
        raise InputError('weight="attribution" and price go together')
    labels = LabelWeights(t0, t1, bars, symbol=symbol)
    weights = labels.uniqueness if price is None else labels.attribution(price, time)
    if weight == "equal":
        weights = np.ones_like(weights)
    if decay == "linear":
        weights = weights * linear_decay(t0, labels.uniqueness, 0.5 if oldest is None else oldest)
    elif decay == "exponential":
        weights = weights * exponential_decay(t0, half_life)
    # Every weight is 0 when no price moved. The rows then count alike.
    return weights / weights.mean() if weights.any() else np.ones_like(weights)
