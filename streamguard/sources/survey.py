"""What was found in files: how they were read, and what is odd about their ticks."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, to_numpy
from streamguard.core.times import EARLIEST, LATEST
from streamguard.ticks import codes
from streamguard.ticks.adjustments import Share
from streamguard.ticks.batches import values
from streamguard.ticks.reader import TickReader
from streamguard.ticks.streams import new_symbols

_COUNTS = (
    "files",
    "ticks",
    "trades",
    "book_messages",
    "snapshots",
    "values",
    "adjustments",
    "crossed",
    "repeated",
    "out_of_order",
)


@dataclass
class Survey:
    format: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # plain name: the file's own
    unread: dict[str, None] = field(default_factory=dict)  # the files' other columns, in order
    clock: str = ""
    unit: str = ""
    zone: str = ""
    symbols: set[str] = field(default_factory=set)
    first: int = LATEST
    last: int = EARLIEST
    files: int = 0
    ticks: int = 0
    trades: int = 0
    book_messages: int = 0
    snapshots: int = 0  # among the book messages
    values: int = 0
    adjustments: int = 0
    crossed: int = 0  # quotes whose bid is above their ask
    repeated: int = 0  # with the stamp and symbol of the quote, or the trade, before
    out_of_order: int = 0  # stamped earlier than the row before
    shares: dict[str, tuple[Share, Share]] = field(default_factory=dict, repr=False)
    _latest: int = field(default=EARLIEST, repr=False, compare=False)
    _previous: dict[int, tuple[int, str]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def quotes(self) -> int:
        return self.ticks - self.trades - self.book_messages - self.values - self.adjustments

    def describe(self, reader: TickReader, clock: str | None, unit: str | None) -> None:
        """Note how the latest batch was read."""
        self.columns |= reader.found
        own = {part for name in self.columns.values() for part in (name, *name.split(" + "))}
        self.unread = {name: None for name in self.unread | reader.unread if name not in own}
        self.clock, self.unit = clock or reader.clock, unit or reader.stamps.spelling
        self.zone = reader.stamps.zone_used
        self.shares = reader.steps.closes.ends if reader.steps.closes else {}

    def add(self, ticks: pa.Table) -> None:
        """Count the next batch of one file."""
        self.ticks += len(ticks)
        kinds = values(ticks, "kind")
        self.trades += int(np.count_nonzero(kinds == codes.TRADE))
        if "value" in ticks.column_names or "factor" in ticks.column_names:
            self.values += int(np.count_nonzero(kinds == codes.VALUE))
            self.adjustments += int(np.count_nonzero(kinds == codes.ADJUSTMENT))
        if "is_snapshot" in ticks.column_names:
            self.book_messages += len(ticks) - ticks["is_snapshot"].null_count
            self.snapshots += int(np.count_nonzero(values(ticks, "is_snapshot")))
        if "bid" in ticks.column_names:
            bid, ask = (to_numpy(ticks[side], null=np.nan) for side in ("bid", "ask"))
            self.crossed += int(np.count_nonzero(ask[bid > ask] > 0))
        self._add_order(values(ticks, "recv_time"), kinds, *from_text(ticks["symbol"]))

    def _add_order(self, times: Array, kinds: Array, positions: Array, symbols: list[str]) -> None:
        self.symbols.update(new_symbols(positions, symbols, self.symbols))
        steps_back = int(np.count_nonzero(times[1:] < times[:-1]))
        self.first = min(self.first, int(times.min() if steps_back else times[0]))
        self.last = max(self.last, int(times.max() if steps_back else times[-1]))
        self.out_of_order += steps_back + (int(times[0]) < self._latest)
        self._latest = int(times[-1])
        if kinds.min() == kinds.max():
            self._add_repeats(int(kinds[0]), times, positions, symbols)
        elif (times[1:] == times[:-1]).any() or steps_back:
            for kind in (codes.QUOTE, codes.TRADE):
                rows = np.flatnonzero(kinds == kind)
                self._add_repeats(kind, times[rows], positions[rows], symbols)
        else:  # With no tie, only the rows at either end can take part in one.
            for row in (0, len(times) - 1):
                self._add_repeats(int(kinds[row]), times[[row]], positions[[row]], symbols)

    def _add_repeats(self, kind: int, times: Array, positions: Array, symbols: list[str]) -> None:
        if len(times) == 0:
            return
        same = (times[1:] == times[:-1]) & (positions[1:] == positions[:-1])
        head, tail = ((int(times[row]), symbols[positions[row]]) for row in (0, -1))
        self.repeated += int(np.count_nonzero(same)) + (head == self._previous.get(kind))
        self._previous[kind] = tail


def combined(surveys: Iterable[Survey]) -> list[Survey]:
    """One survey for each set of files that were read in the same way."""
    totals: dict[tuple[object, ...], Survey] = {}
    for one in surveys:
        key = (one.format, tuple(one.columns.items()), one.clock, one.unit, one.zone)
        if total := totals.get(key):
            for name in _COUNTS:
                setattr(total, name, getattr(total, name) + getattr(one, name))
            total.first, total.last = min(total.first, one.first), max(total.last, one.last)
            total.symbols |= one.symbols
            total.unread = total.unread | one.unread
        elif one.ticks:
            totals[key] = replace(one, symbols=set(one.symbols))
    return list(totals.values())
