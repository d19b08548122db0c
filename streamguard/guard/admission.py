"""Checks on ticks' times that come before the engine."""

import time
from collections.abc import Container

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, to_arrow, with_columns
from streamguard.core.errors import InputError, RowError
from streamguard.core.times import format_time, optional_time
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger
from streamguard.ticks import codes
from streamguard.ticks.batches import values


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
    """Refuse a batch of a file that the store has already passed."""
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
