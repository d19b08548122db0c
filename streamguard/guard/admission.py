"""The steps that ticks pass before the engine, and how each way in takes them."""

import time
from collections import defaultdict
from collections.abc import Container
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, to_arrow, with_columns
from streamguard.core.errors import InputError, RowError
from streamguard.core.limits import MAX_SOURCES, MAX_SYMBOLS
from streamguard.core.times import format_time, optional_time
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.guard import adjustments, stopped_symbols
from streamguard.guard.sequence_numbers import sequence
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger, SourceLedger, SymbolLedger
from streamguard.ticks import codes
from streamguard.ticks.batches import in_time_order, symbols_in, values


class Way(NamedTuple):
    """How one way in differs from the others. The defaults are those of a push or a file."""

    # What becomes of ticks that cleared folds or finished samples have gone without.
    history: Literal["refuse", "refold", "note", "take"] = "refuse"
    marks_future: bool = True
    sorts: bool = True  # Otherwise they keep their order of arrival.
    follows_numbers: bool = True  # in `source_seq`


# A live feed cannot be refused without losing it.
LIVE = Way("note", sorts=False)
# The inbox has taken those steps itself, since it marks standbys' ticks after them.
LIVE_PREPARED = LIVE._replace(marks_future=False, follows_numbers=False)
# Another store's ticks were admitted there.
STORED = Way("take", marks_future=False, sorts=False, follows_numbers=False)


def prepared(ticks: pa.Table, way: Way, spec: Spec, sources: dict[str, SourceLedger]) -> pa.Table:
    """The ticks as the engine is to get them: marked, in order, and each once."""
    if way.marks_future:
        ticks = _mark_future(ticks, spec)
    if way.sorts:
        ticks = in_time_order(ticks)
    return sequence(ticks, sources, allow_swaps=way.sorts) if way.follows_numbers else ticks


def _mark_future(ticks: pa.Table, spec: Spec) -> pa.Table:
    """Ignore the ticks stamped too far past their arrival, or past now if they have none."""
    is_live = "arrival_time" in ticks.column_names
    arrival = values(ticks, "arrival_time") if is_live else time.time_ns()
    future = values(ticks, "recv_time") > arrival + int(spec.max_skew)
    if not future.any():
        return ticks
    future &= values(ticks, "kind") != codes.ADJUSTMENT  # A split is announced ahead.
    reasons = np.where(future, np.int8(codes.FUTURE), values(ticks, "reason"))
    return with_columns(ticks, reason=to_arrow(reasons))


def require_room(ledger: Ledger, ticks: pa.Table) -> None:
    if not ledger.symbols.keys() >= set(from_text(ticks["symbol"])[1]):
        require_symbols(ledger, symbols_in(ticks))
    adjustments.require_room(ticks, ledger)
    if "source" in ticks.column_names:
        _require_few("sources", {*ledger.sources, *from_text(ticks["source"])[1]}, MAX_SOURCES)


def require_symbols(ledger: Ledger, symbols: list[str]) -> None:
    if new := [symbol for symbol in symbols if symbol not in ledger.symbols]:
        _require_few("symbols", {*ledger.symbols, *new}, MAX_SYMBOLS)


def twins(ledger: Ledger, ticks: pa.Table) -> list[tuple[str, str]]:
    """Each new symbol in these ticks, with each other symbol that differs only in letter case."""
    if ledger.symbols.keys() >= set(from_text(ticks["symbol"])[1]):
        return []
    given, spellings = symbols_in(ticks), defaultdict(list)
    for symbol in dict.fromkeys([*ledger.symbols, *given]):
        spellings[symbol.casefold()].append(symbol)
    new = (symbol for symbol in given if symbol not in ledger.symbols)
    return [(one, other) for one in new for other in spellings[one.casefold()] if other != one]


def refuse_split_symbol(ledger: Ledger, ticks: pa.Table, pair: tuple[str, str]) -> None:
    """Such names can be two securities, but not if one has the quotes and the other the rest."""
    positions, symbols = from_text(ticks["symbol"])

    def kinds_of(symbol: str) -> set[int]:
        own = ledger.symbols.get(symbol, SymbolLedger())
        counts = {codes.QUOTE: own.quotes, codes.TRADE: own.trades}
        counts[codes.ADJUSTMENT] = len(own.adjustments)
        rows = positions == (symbols.index(symbol) if symbol in symbols else -1)
        return {kind for kind in counts if counts[kind] or kind in values(ticks, "kind")[rows]}

    one, other = map(kinds_of, pair)
    if one and other and one.isdisjoint(other):
        have = [" and ".join(f"{codes.KINDS[k]}s" for k in sorted(each)) for each in (one, other)]
        raise InputError(
            f"{pair[0]!r} has {have[0]} and {pair[1]!r} has {have[1]}, so neither would see the "
            "other's. If they are one symbol, spell it in one way"
        )


def _require_few(what: str, names: set[str], limit: int) -> None:
    if len(names) > limit:
        raise InputError(f"that would make {len(names):,} {what}, and a store takes {limit:,}")


def refuse_behind(before: Ledger, ticks: pa.Table, advice: str) -> None:
    if not before.symbols:
        return
    adjustments.refuse_late(ticks, before, advice)
    stopped_symbols.refuse_behind(ticks, before, advice)
    positions, symbols = from_text(ticks["symbol"])
    floors = np.full((len(symbols), len(codes.KINDS)), NEVER)
    for position, symbol in enumerate(symbols):
        if ledger := before.symbols.get(symbol):
            quotes = NEVER if ledger.clock is None else ledger.clock
            floors[position, codes.QUOTE] = quotes
            floors[position, codes.TRADE] = max(quotes, ledger.latest_trade or NEVER)
            floors[position, codes.VALUE] = before.waiting.values_closed or NEVER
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
    if ledger.folds.last_cutoff is None or times.min() >= ledger.folds.last_cutoff:
        return {}
    behind = (times < ledger.folds.last_cutoff) & (values(ticks, "kind") < codes.VALUE)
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
                f"to {optional_time(ledger.folds.last_cutoff)} and would leave it out. {advice}"
            )
