"""Time cut at each label's start and end. Within a cell, the same labels are open.

Weights and the bootstrap are sums over a label's cells, so neither needs a matrix of labels by
bars. The cells of different symbols lie end to end, and no label covers the one between them.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from streamguard.core.arrow import Array, rows_by_code
from streamguard.core.errors import InputError
from streamguard.core.jit import SOURCES_HASH, kernel
from streamguard.engine import sums
from streamguard.validation.inputs import read_clock, read_intervals, read_symbols


@kernel
def _merge(times: Array, order: Array, edges: Array, edge_of: Array) -> int:
    """Write the distinct times in order, and each time's place among them."""
    count = 0
    for at in order:
        count += count == 0 or times[at] != edges[count - 1]
        edges[count - 1] = times[at]
        edge_of[at] = count - 1
    return count


@kernel
def _count_earlier(clock: Array, edges: Array, counts: Array) -> None:
    """`searchsorted`, but each search gallops on from the last, as edges mostly rise."""
    found = 0
    for at in range(len(edges)):
        edge, step = edges[at], 8
        if found and clock[found - 1] >= edge:
            found = 0
        while found + step <= len(clock) and clock[found + step - 1] < edge:
            found += step
            step *= 2
        while step > 1:
            step >>= 1
            if found + step <= len(clock):
                found += step * (clock[found + step - 1] < edge)
        counts[at] = found


@kernel
def _count_covering(first: Array, last: Array, counts: Array) -> None:
    for label in range(len(first)):
        counts[first[label]] += 1
        counts[last[label]] -= 1
    for cell in range(1, len(counts)):
        counts[cell] += counts[cell - 1]


def _compile(sources_hash: str) -> Callable[..., None]:
    def sum_cells(terms: Array, first: Array, last: Array, running: Array, totals: Array) -> None:
        _ = sources_hash
        total = error = running[0, 0] = running[0, 1] = 0.0
        for cell in range(len(terms)):
            total, error = sums.add(total, error, terms[cell])
            running[cell + 1, 0], running[cell + 1, 1] = total, error
        for label in range(len(first)):
            totals[label] = sums.growth_at(running[last[label]], running[first[label]], 0)

    return kernel(sum_cells)


_sum_cells = _compile(SOURCES_HASH)


def _cut(starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    times = np.concatenate((starts, ends))
    edges, edge_of = np.empty_like(times), np.empty_like(times)
    # The stable sort merges runs, and labels in order of time are nearly two runs.
    count = _merge(times, times.argsort(kind="stable"), edges, edge_of)
    return edges[:count], edge_of[: len(starts)], edge_of[len(starts) :]


class Cells:
    """Label i covers the cells from `first[i]` up to `last[i]`. Cell j starts at `edges[j]`."""

    def __init__(self, t0: Any, t1: Any, bars: Any = None, symbol: Any = None) -> None:
        self.times, self.t1 = read_intervals(t0, t1)
        starts = self.times.values
        self.bars = None if bars is None else read_clock(bars, "bars", self.times)
        self.symbols = read_symbols(symbol, len(starts))
        ends = np.maximum(self.t1, starts + 1) if bars is None else self.t1 + 1
        if self.symbols is None:
            self.edges, self.first, self.last = _cut(starts, ends)
        else:
            self._cut_each_symbol(starts, ends, self.symbols)
        # The edges on the scale that weights average over: time, or the count of bars.
        self.places = self.edges if self.bars is None else self.ticks_before(self.bars.values)
        self.widths = np.maximum(self.places[1:] - self.places[:-1], 0)
        self.lengths = self.places[self.last] - self.places[self.first]
        if self.lengths[row := self.lengths.argmin()] == 0:
            raise InputError(
                f"the label in row {row}, from {self.times.show(starts[row])} to "
                f"{self.times.show(self.t1[row])}, covers none of the bars. Pass the bars that "
                "the labels were made from, or leave out bars"
            )
        self.running = np.empty((len(self.edges), 2))  # of the latest `sum`, with its errors

    def _cut_each_symbol(self, starts: Array, ends: Array, symbols: Array) -> None:
        self.first, self.last = np.empty_like(starts), np.empty_like(starts)
        pieces, offset = [], 0
        for rows in rows_by_code(symbols):
            edges, first, last = _cut(starts[rows], ends[rows])
            self.first[rows], self.last[rows] = first + offset, last + offset
            pieces.append(edges)
            offset += len(edges)
        self.edges = np.concatenate(pieces)

    def ticks_before(self, clock: Array) -> Array:
        counts = np.empty_like(self.edges)
        _count_earlier(clock, self.edges, counts)
        return counts

    def covering(self, rows: Array | slice) -> Array:
        """How many of these labels cover each cell."""
        counts = np.zeros(len(self.edges), np.int64)
        _count_covering(self.first[rows], self.last[rows], counts)
        return counts[:-1]

    @cached_property
    def concurrency(self) -> Array:
        return self.covering(slice(None))

    def sum(self, terms: Array) -> Array:
        """For each label, the sum of a float for each cell."""
        totals = np.empty(len(self.first))
        _sum_cells(terms, self.first, self.last, self.running, totals)
        return totals

    def shared(self, terms: Array) -> Array:
        """For each label, its share of each cell's term, summed."""
        return self.sum(terms / np.maximum(self.concurrency, 1))
