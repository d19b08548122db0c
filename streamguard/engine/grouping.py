"""Putting each symbol's ticks side by side, so that the kernel takes them in one call."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, frozen, to_arrow
from streamguard.core.jit import kernel
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.ticks.batches import sort_times

Span = tuple[str, int, int]  # a symbol, its first row and its end


@kernel
def _counting_sort(codes: Array, ends: Array, order: Array) -> None:
    for code in codes:
        ends[code] += 1
    start = 0
    for code in range(len(ends)):
        start, ends[code] = start + ends[code], start
    for row in range(len(codes)):
        order[ends[codes[row]]] = row
        ends[codes[row]] += 1


def by_symbol(ticks: pa.Table) -> tuple[pa.Table, list[Span]]:
    """The ticks sorted stably by symbol, and each symbol with its first row and its end."""
    ticks = ticks.combine_chunks()
    codes, symbols = from_text(ticks["symbol"])
    if len(symbols) == 1:
        return ticks, [(symbols[0], 0, len(ticks))]
    ends = np.zeros(len(symbols), np.int64)
    order = np.empty(len(codes), np.int32)
    _counting_sort(codes, ends, order)
    bounds = [0, *ends.tolist()]
    spans = zip(symbols, bounds, bounds[1:], strict=False)
    return ticks.take(to_arrow(order)), [span for span in spans if span[1] < span[2]]


@kernel
def _extremes(codes: Array, times: Array, ranges: Array) -> None:
    for row in range(len(codes)):
        ranges[codes[row], 0] = min(ranges[codes[row], 0], times[row])
        ranges[codes[row], 1] = max(ranges[codes[row], 1], times[row])


def time_ranges(ticks: pa.Table) -> dict[str, tuple[int, int]]:
    """Each symbol's earliest and latest receive time."""
    codes, symbols = from_text(ticks["symbol"])
    ranges = np.full((len(symbols), 2), (FOREVER, NEVER))
    _extremes(codes, frozen(sort_times(ticks)), ranges)
    found = zip(symbols, ranges.tolist(), strict=True)
    return {symbol: (first, last) for symbol, (first, last) in found if first <= last}
