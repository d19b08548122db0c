"""Adjustments on their way in. Each counts once, however often a file of them is given."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, to_arrow, to_numpy
from streamguard.core.errors import InputError, RowError
from streamguard.core.limits import MAX_ADJUSTMENTS
from streamguard.core.times import format_time
from streamguard.store.ledger import Ledger, SymbolLedger
from streamguard.ticks import codes
from streamguard.ticks.batches import values


def _is_same(factor: float, other: float) -> bool:
    """Whether they differ by only a small part of their effect, or by next to nothing."""
    return math.isclose(math.log(factor), math.log(other), rel_tol=0.02, abs_tol=2e-5)


def _new(ticks: pa.Table, ledger: Ledger) -> Iterator[tuple[int, str, int, float]]:
    """The row, symbol, time and factor of each adjustment that the store does not have."""
    if "factor" not in ticks.column_names:
        return
    rows = np.flatnonzero(values(ticks, "kind") == codes.ADJUSTMENT)
    positions, symbols = from_text(ticks["symbol"])
    columns = (rows, positions[rows], *(to_numpy(ticks[n])[rows] for n in ("recv_time", "factor")))
    known: dict[tuple[str, int], list[float]] = defaultdict(list)
    for symbol in {symbols[position] for position in positions[rows]} & ledger.symbols.keys():
        for time, factor in ledger.symbols[symbol].adjustments:
            known[symbol, time].append(factor)
    for row, position, time, factor in zip(*(c.tolist() for c in columns), strict=True):
        others = known[symbols[position], time]
        if not any(_is_same(factor, other) for other in others):
            others.append(factor)
            yield row, symbols[position], time, factor


def note_new(ticks: pa.Table, ledger: Ledger) -> pa.Table:
    """Enter the new adjustments in the ledger, and return the ticks without the others."""
    kept = values(ticks, "kind") != codes.ADJUSTMENT
    for row, symbol, time, factor in _new(ticks, ledger):
        ledger.symbols.setdefault(symbol, SymbolLedger()).adjustments.append((time, factor))
        kept[row] = True
    return ticks if kept.all() else ticks.filter(to_arrow(kept))


def require_room(ticks: pa.Table, ledger: Ledger) -> None:
    if new := sum(1 for _ in _new(ticks, ledger)):
        count = new + sum(len(symbol.adjustments) for symbol in ledger.symbols.values())
        if count > MAX_ADJUSTMENTS:
            raise InputError(
                f"that would make {count:,} adjustments, and a store takes {MAX_ADJUSTMENTS:,}"
            )


def refuse_late(ticks: pa.Table, ledger: Ledger, advice: str) -> None:
    for row, symbol, time, _ in _new(ticks, ledger):
        if (clock := ledger.clock_of(symbol)) is not None and time <= clock:
            raise RowError(
                row,
                f"the adjustment at {format_time(time)} would change samples of {symbol!r}, "
                f"whose clock has reached {format_time(clock)}. {advice}",
            )
