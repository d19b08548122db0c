"""A block bootstrap in time. A block spans all symbols, because they move together."""

import numpy as np
from scipy.special import stdtrit

from streamguard.core.arrow import Array
from streamguard.evaluation.findings import Estimate

# Few long blocks also hold dependence that outlasts a label, such as a regime.
MOST_BLOCKS, FEWEST_BLOCKS = 40, 10
HORIZONS_IN_A_BLOCK = 5
_RESAMPLES = 2_000
_FEWEST_HORIZONS = 5


class Blocks:
    """Runs of equally many distinct `t0`, each several labels long. `t0` is sorted."""

    def __init__(self, t0: Array, ends: Array, seed: int) -> None:
        is_new = np.append(True, t0[1:] != t0[:-1])
        instants, position = t0[is_new], np.cumsum(is_new) - 1
        # Lengths are counted in instants, so that nights and weekends are not taken for data.
        spans = np.searchsorted(instants, ends) - position
        self.label_span = max(1, int(np.quantile(spans, 0.95)))
        room = len(instants) // (HORIZONS_IN_A_BLOCK * self.label_span)
        self.count = int(np.clip(room, 1, MOST_BLOCKS))
        self.of_row = position * self.count // len(instants)
        self._horizon_of_row = position // self.label_span
        chances = np.full(self.count, 1 / self.count)
        drawn = np.random.default_rng(seed).multinomial(self.count, chances, _RESAMPLES)
        # The first row is the sample itself.
        self.copies = np.vstack([np.ones(self.count), drawn])

    def sums(self, rows: Array, values: Array | None = None) -> Array:
        return np.bincount(self.of_row[rows], values, self.count)

    def mean(self, rows: Array, values: Array) -> Estimate:
        counts = self.copies @ self.sums(rows)
        means = (self.copies @ self.sums(rows, values))[counts > 0] / counts[counts > 0]
        return self.interval(means, int(np.count_nonzero(self.sums(rows))))

    def is_clearly_negative(self, rows: Array, values: Array) -> bool:
        """For data too short for an interval: Student's t at 99.5%, over sums of one horizon."""
        horizon = np.unique(self._horizon_of_row[rows], return_inverse=True)[1]
        if len(sums := np.bincount(horizon, values)) < _FEWEST_HORIZONS:
            return False
        reach = stdtrit(len(sums) - 1, 0.995) * sums.std(ddof=1) / np.sqrt(len(sums))
        return bool(sums.mean() + reach < 0)

    def interval(self, values: Array, blocks: int) -> Estimate:
        """95%, from a statistic of each row of `copies`, to which this many blocks contribute.

        Percentiles follow skew but are too narrow with few blocks, where Student's t is right.
        Each end is the wider of the two.
        """
        value, resampled = float(values[0]), values[1:]
        if blocks < FEWEST_BLOCKS:
            return Estimate(value, None, None)
        reach = stdtrit(blocks - 1, 0.975) * resampled.std() * np.sqrt(blocks / (blocks - 1))
        low, high = np.quantile(resampled, [0.025, 0.975])
        return Estimate(value, float(min(low, value - reach)), float(max(high, value + reach)))
