"""Sizes that are the volume traded so far, and not that of each trade."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    Array,
    concat,
    from_text,
    nan_as_null,
    to_arrow,
    to_numpy,
    with_columns,
)
from streamguard.core.errors import InputError, option
from streamguard.core.times import UNITS, format_time
from streamguard.ticks.batches import values
from streamguard.ticks.streams import OrderedStreams, numbers

_TRADES_JUDGED = 10_000
_JUDGED_BY = ["symbol", "recv_time", "size"]
_RISES_FOR_EACH_FALL = 8  # Real sizes fall about as often as they rise.
_NEW_SESSION_AFTER = 4 * UNITS["h"]


def _in_one_hour(times: Array, before: Array) -> Array:
    """A total starts again on the hour, or after a break that spans one."""
    return np.asarray(times // UNITS["h"] == before // UNITS["h"])


def _is_sized(ticks: pa.Table) -> Array:
    return np.asarray(~np.isnan(numbers(ticks, "size") + numbers(ticks, "price")))


class RunningTotalWatch:
    """Judges from a table's first trades whether its sizes only ever rise."""

    def __init__(self) -> None:
        self._trades: list[pa.Table] = []
        self._count = 0
        self._is_settled = False

    def see(self, ticks: pa.Table) -> None:
        if self._is_settled:
            return
        symbols, times, sizes = (to_numpy(ticks[name], null=0)[:1000] for name in _JUDGED_BY)
        falls = (sizes[1:] > 0) & (sizes[1:] < sizes[:-1]) & (symbols[1:] == symbols[:-1])
        # Neighbouring rows settle nearly every table, with no sorting.
        if (falls & (times[1:] > times[:-1]) & _in_one_hour(times[1:], times[:-1])).any():
            self._is_settled = True
            return
        rows = np.flatnonzero(_is_sized(ticks))[: _TRADES_JUDGED - self._count]
        self._count += len(rows)
        self._trades.append(ticks.select(_JUDGED_BY).take(to_arrow(rows)))
        self._judge(self._count >= _TRADES_JUDGED)

    def finish(self) -> None:
        if not self._is_settled:
            self._judge(True)

    def _judge(self, is_final: bool) -> None:
        if self._count <= _RISES_FOR_EACH_FALL:
            return
        trades = concat(self._trades)
        symbols, times = from_text(trades["symbol"])[0], values(trades, "recv_time")
        order = np.lexsort((times, symbols))
        symbols, times = symbols[order], times[order]
        with np.errstate(invalid="ignore"):
            steps = np.where(
                symbols[1:] == symbols[:-1], np.diff(numbers(trades, "size")[order]), 0
            )
        self._is_settled = bool(((steps < 0) & _in_one_hour(times[1:], times[:-1])).any())
        rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        if is_final and not self._is_settled and rises >= _RISES_FOR_EACH_FALL * (falls + 1):
            raise InputError(
                "the sizes only ever rise, as a running total of the volume does. To take its "
                f"differences, give {option('sizes', 'total')}. If each is the size of one trade, "
                f"give {option('sizes', 'each')}"
            )
        self._is_settled |= is_final


class TotalsToSizes:
    """Takes each symbol's differences. A size that the totals do not show is left empty."""

    def __init__(self, are_bars: bool) -> None:
        self._are_bars = are_bars
        self._streams = OrderedStreams("taking differences of a running total")

    def apply(self, ticks: pa.Table) -> pa.Table:
        rows = np.flatnonzero(_is_sized(ticks))
        if len(rows) == 0:
            return ticks
        trades = ticks if len(rows) == len(ticks) else ticks.take(to_arrow(rows))
        times, totals = values(trades, "recv_time"), numbers(trades, "size")
        before = self._streams.follow(trades["symbol"], times)
        with np.errstate(invalid="ignore"):
            steps = totals - self._streams.previous("total", totals, np.nan)
        falls = np.flatnonzero(steps < 0)
        if len(wrong := falls[_in_one_hour(times[falls], before[falls])]):
            raise InputError(
                f"the running total of {trades['symbol'][wrong[0]].as_py()!r} falls at "
                f"{format_time(times[wrong[0]])}, where no session starts. Correct that row, or "
                f"if the sizes are no total, leave out {option('sizes', 'total')}"
            )
        # A total that is higher after a night may or may not have started again.
        steps[(times - _NEW_SESSION_AFTER > before) & (steps > 0)] = np.nan
        steps[falls] = totals[falls]
        sizes = numbers(ticks, "size").copy()
        sizes[rows] = steps
        ticks = with_columns(ticks, size=nan_as_null(sizes))
        # Where the total has not moved, a row only repeats the last price.
        return ticks if self._are_bars or sizes.all() else ticks.filter(to_arrow(sizes != 0))
