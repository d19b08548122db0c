"""Checks on ticks' times that come before the engine."""

import time
from collections.abc import Container

import numpy as np
import pyarrow as pa

from streamguard import codes
from streamguard.columns import Array, from_text, to_arrow, with_columns
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.errors import InputError, RowError
from streamguard.ledger import Ledger
from streamguard.spec import Spec
from streamguard.ticks import values
from streamguard.times import UNITS, format_time, optional_time

_STRAY_BY = UNITS["d"] - UNITS["h"]
_IN_ORDER_SHARE = 0.99


def mark_future(ticks: pa.Table, spec: Spec) -> pa.Table:
    """Ignore the ticks stamped too far past their arrival, or past now if they have none."""
    is_live = "arrival_time" in ticks.column_names
    arrival = values(ticks, "arrival_time") if is_live else time.time_ns()
    future = values(ticks, "recv_time") > arrival + int(spec.max_skew)
    if not future.any():
        return ticks
    reasons = np.where(future, np.int8(codes.FUTURE), values(ticks, "reason"))
    return with_columns(ticks, reason=to_arrow(reasons))


def check_file_ticks(before: Ledger, rebuild_arguments: str, ticks: pa.Table) -> None:
    """Refuse a batch of a file that has a stray time, or that the store has already passed."""
    _refuse_disorder(ticks)
    refuse_behind(before, ticks, f"To take it in, run: streamguard rebuild {rebuild_arguments}")


def refuse_behind(before: Ledger, ticks: pa.Table, advice: str) -> None:
    if not before.symbols:
        return
    positions, symbols = from_text(ticks["symbol"])
    floors = np.full((len(symbols), len(codes.KINDS)), NEVER)
    for position, symbol in enumerate(symbols):
        if ledger := before.symbols.get(symbol):
            quotes = NEVER if ledger.clock is None else ledger.clock
            floors[position, codes.QUOTE] = quotes
            floors[position, codes.TRADE] = max(quotes, ledger.latest_trade or NEVER)
            floors[position, codes.VALUE] = before.values_closed or NEVER
    times = values(ticks, "recv_time")
    if times.min() >= floors.max():
        return
    floor = floors[positions, values(ticks, "kind")]
    if (old := times < floor).any():
        row = int(old.argmax())
        raise RowError(
            row,
            f"its time {format_time(times[row])} is older than what the store has for "
            f"{symbols[positions[row]]!r}, which reaches {format_time(floor[row])}. {advice}",
        )


def starts_behind_folds(ledger: Ledger, ticks: pa.Table) -> dict[str, int]:
    """The first time of each symbol that has ticks before the last cleared cutoff."""
    times = values(ticks, "recv_time")
    if ledger.last_cutoff is None or times.min() >= ledger.last_cutoff:
        return {}
    behind = (times < ledger.last_cutoff) & (values(ticks, "kind") != codes.VALUE)
    positions, symbols = from_text(ticks["symbol"])
    starts = np.full(len(symbols), FOREVER)
    np.minimum.at(starts, positions[behind], times[behind])
    return {symbols[at]: int(starts[at]) for at in np.flatnonzero(starts < FOREVER).tolist()}


def refuse_behind_folds(
    ledger: Ledger, ticks: pa.Table, advice: str, allowed: Container[str] = ()
) -> None:
    """A fold names the known symbols that it goes without, but cannot name a new one."""
    for symbol, start in starts_behind_folds(ledger, ticks).items():
        if ledger.clock_of(symbol) is None and symbol not in allowed:
            raise InputError(
                f"{symbol!r} is new and starts at {format_time(start)}, but folds have cleared up "
                f"to {optional_time(ledger.last_cutoff)} and would leave it out. {advice}"
            )


def _refuse_disorder(ticks: pa.Table) -> None:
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
