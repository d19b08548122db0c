"""Files of bars with an adjusted close: no event may count twice, or fall between two files."""

import math
from collections import defaultdict
from itertools import pairwise

from streamguard.core.errors import InputError
from streamguard.core.times import UNITS, format_time
from streamguard.ingest.corrections import Contents
from streamguard.store.ledger import Ledger
from streamguard.ticks import codes
from streamguard.ticks.adjustments import Share
from streamguard.ticks.column_names import without_option

# A weekly bar is stamped up to this long after an event within it.
_SAME_EVENT_WITHIN = 7 * UNITS["d"]


def check_adjusted_bars(files: list[tuple[str, Contents]], ledger: Ledger) -> None:
    """`files` are a store's, by name, and `ledger` has all their adjustments."""
    spans = defaultdict(list)
    for name, contents in files:
        for symbol, ends in contents.shares.items():
            spans[symbol].append((*ends, name))
    given = {
        symbol
        for _, contents in files
        if codes.ADJUSTMENT in contents.kinds and not contents.shares
        for symbol in contents.symbols
    }
    for symbol in spans.keys() & ledger.symbols.keys():
        adjustments = sorted(ledger.symbols[symbol].adjustments)
        _refuse_steps(symbol, sorted(spans[symbol]), adjustments)
        if symbol in given:
            _refuse_doubles(symbol, adjustments)


def _refuse_steps(
    symbol: str, spans: list[tuple[Share, Share, str]], adjustments: list[tuple[int, float]]
) -> None:
    """A step between files is an event, or only a later download. Nothing in them says which."""
    _, last, name = spans[0]
    for first, end, next_name in spans[1:]:
        factor = last.value / first.value
        is_step = last.time < first.time and abs(factor - 1) > last.noise + first.noise
        if is_step and not any(last.time < time <= first.time for time, _ in adjustments):
            raise InputError(
                f"the adjusted close of {symbol!r} steps by {factor:.6g} from {name} to "
                f"{next_name}. Add a file of adjustments (time,symbol,factor) with a row at "
                f"{format_time(first.time)}: that factor if it was a split or a dividend, or 1 if "
                "the files were only adjusted on different days"
            )
        if end.time > last.time:
            last, name = end, next_name


def _refuse_doubles(symbol: str, adjustments: list[tuple[int, float]]) -> None:
    for (time, factor), (later, other) in pairwise(adjustments):
        is_alike = factor != 1 and math.isclose(math.log(factor), math.log(other), rel_tol=0.25)
        if is_alike and later - time <= _SAME_EVENT_WITHIN:
            raise InputError(
                f"{symbol!r} has the factors {factor:.6g} at {format_time(time)} and {other:.6g} "
                f"at {format_time(later)}. Its bars' adjusted close gives its own adjustments, so "
                "one event would count twice. Leave out that row, or give "
                f"{without_option('Adj Close')}"
            )
