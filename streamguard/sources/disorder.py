"""The disorder in a file that sorting would only hide."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text
from streamguard.core.errors import InputError, option
from streamguard.core.times import UNITS, format_time
from streamguard.sources.batch import Place, by_way_of
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.column_names import column_option
from streamguard.ticks.streams import NO_TIME, Numbering, Streams

# Less than the hour by which a local clock goes back, and more than any feed's jitter.
MAX_STEP_BACK = 30 * UNITS["m"]
_FEW_ROWS = 4096


class DisorderWatch:
    """Files are sorted by time, except where that would hide a mistake or need a guess.

    It follows each symbol's quotes, and its trades, through the batches of one file.
    """

    def __init__(self, may_sort: bool) -> None:
        self._may_sort = may_sort
        self._numbering, self._streams = Numbering(), Streams()
        self._latest = NO_TIME
        self._steps_forward = self._steps_back = False
        self._far_back: Callable[[], str] | None = None
        self._tie: Callable[[], str] | None = None

    def see(self, ticks: pa.Table, place: Place) -> None:
        if not self._steps_forward and len(ticks) > _FEW_ROWS:  # They settle nearly every file.
            self._see(ticks[:_FEW_ROWS], place)
            self._see(ticks[_FEW_ROWS:], lambda row: place(row + _FEW_ROWS))
        else:
            self._see(ticks, place)

    def finish(self) -> None:
        if self._steps_back and not self._steps_forward and self._tie:
            raise InputError(
                f"{self._tie()}: the file runs from newest to oldest, so it is not clear which of "
                "the ticks that share this time came last. Put the oldest row first"
            )

    def _see(self, ticks: pa.Table, place: Place) -> None:
        if self._steps_forward and self._may_sort:
            return
        times, kinds = values(ticks, "recv_time"), values(ticks, "kind")
        positions, symbols = from_text(ticks["symbol"])
        numbers, rows = 2 * self._numbering.of(symbols), None
        falls = times[1:] < times[:-1]
        is_sorted = not falls.any()
        latest = int(times[-1] if is_sorted else times.max())
        is_near = is_sorted and times[0] > self._latest - MAX_STEP_BACK
        self._latest = max(self._latest, latest)
        # A time that is yet to come moves no clock, and values and adjustments are in any order.
        if latest > time.time_ns() or kinds.max() > codes.TRADE:
            rows = np.flatnonzero((times <= time.time_ns()) & (kinds <= codes.TRADE))
        elif self._steps_forward and is_near and kinds.min() == kinds.max():
            # Only each symbol's last time is needed, and the last rows often hold them all.
            if np.count_nonzero(np.bincount(positions[-_FEW_ROWS:])) == len(symbols):
                rows = np.arange(max(len(times) - _FEW_ROWS, 0), len(times))
        elif self._steps_forward and not is_near:
            # Of one stream's rows in a row and in order, only the first and last matter.
            breaks = falls | (positions[1:] != positions[:-1]) | (kinds[1:] != kinds[:-1])
            rows = np.flatnonzero(np.append(True, breaks) | np.append(breaks, True))
        if rows is not None:
            times, kinds, positions = times[rows], kinds[rows], positions[rows]
        if len(times) == 0:
            return
        if is_near and self._steps_forward:
            self._streams.kept("time", numbers + 1, NO_TIME)[numbers[positions] + kinds] = times
        else:
            self._streams.arrange(numbers[positions] + kinds)
            before = self._streams.previous("time", times, NO_TIME)
            self._note(times, before, place if rows is None else by_way_of(rows, place))

    def _note(self, times: Array, before: Array, place: Place) -> None:
        if not self._steps_forward:
            self._steps_forward = bool(((times > before) & (before != NO_TIME)).any())
            self._steps_back |= bool((times < before).any())
            if self._tie is None and (tied := times == before).any():
                self._tie = partial(place, int(tied.argmax()))
        if not (self._may_sort or self._far_back) and (far := times + MAX_STEP_BACK < before).any():
            row = int(far.argmax())
            self._far_back = partial(_far_back, place, row, int(before[row]), int(times[row]))
        if self._far_back and self._steps_forward:
            raise InputError(self._far_back())


def _far_back(place: Place, row: int, before: int, after: int) -> str:
    return (
        f"{place(row)}: its symbol's time steps back from {format_time(before)} to "
        f"{format_time(after)}. One of the two may be mistyped, or on another clock. If a night "
        "session carries the next trading day's date, write the calendar's dates, or name their "
        f"column with {column_option('date')}. If every time is right, give {option('sort', True)}"
    )
