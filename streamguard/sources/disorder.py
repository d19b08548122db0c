"""The disorder in a file that sorting would only hide."""

import time

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text
from streamguard.core.errors import RowError
from streamguard.core.times import UNITS, format_time
from streamguard.ticks import codes
from streamguard.ticks.batches import values

_STRAY_BY = UNITS["d"] - UNITS["h"]

_IN_ORDER_SHARE = 0.99


def refuse_disorder(ticks: pa.Table) -> None:
    """Files are sorted by time, except where that would hide a mistake or need a guess."""
    times = values(ticks, "recv_time")
    falls = np.flatnonzero(times[1:] < times[:-1])
    if len(falls) > 1 and (times[1:] <= times[:-1]).all():
        _refuse_ties(ticks, times)
    elif 0 < len(falls) <= (1 - _IN_ORDER_SHARE) * len(times):
        _refuse_stray_time(ticks, times, falls)


def _refuse_ties(ticks: pa.Table, times: Array) -> None:
    quotes = np.flatnonzero(values(ticks, "kind") == codes.QUOTE)
    times, positions = times[quotes], from_text(ticks["symbol"])[0][quotes]
    if (tied := (times[1:] == times[:-1]) & (positions[1:] == positions[:-1])).any():
        raise RowError(
            int(quotes[tied.argmax()]),
            "the file runs from newest to oldest, so it is not clear which of the quotes that "
            "share this time came last. Put the oldest row first",
        )


def _refuse_stray_time(ticks: pa.Table, times: Array, falls: Array) -> None:
    """One mistyped date would be sorted to the end, and hold its symbol's clock there for ever."""
    rows = falls[falls > 0]
    before, after, positions = times[rows - 1], times[rows + 1], from_text(ticks["symbol"])[0]
    stray = (
        (before <= after)
        & (times[rows] > after + _STRAY_BY)
        & (positions[rows] == positions[rows + 1])
    )
    # Within the batch's span it only changes places, and a time yet to come moves no clock.
    stray &= (times[rows] > times[-1] + _STRAY_BY) & (times[rows] <= time.time_ns())
    if stray.any():
        row = int(rows[stray.argmax()])
        raise RowError(
            row,
            f"its time {format_time(times[row])} is far ahead of the rows around it, at "
            f"{format_time(times[row + 1])}. Correct it, or if it is right, sort the file",
        )
