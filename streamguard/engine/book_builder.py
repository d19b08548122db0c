"""Book messages turned into quotes that carry their best levels."""

from collections.abc import Iterable
from copy import copy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import (
    TIME,
    Array,
    concat,
    make_table,
    nan_as_null,
    to_arrow,
    to_numpy,
    to_text,
    whole,
    with_columns,
)
from streamguard.core.limits import MAX_WAITING_DELTAS
from streamguard.engine import orderbook
from streamguard.engine.checksums import of_levels
from streamguard.engine.grouping import Span, by_symbol
from streamguard.engine.layout import DEPTH_COLUMNS, NEVER
from streamguard.engine.levels import list_parts
from streamguard.engine.orderbook import COUNT_FIELDS, BookMessages, OrderBook, Tops
from streamguard.spec.spec import Spec
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.book_messages import LEVELS, SIDES, UPDATE_IDS
from streamguard.ticks.schema import QUOTE_NUMBERS

_MESSAGE_ONLY = (*SIDES, "is_snapshot", "first_update", "previous_update")
_COUNT = "venue_count"  # the saved column that holds a book's COUNT_FIELDS


class BookBuilder:
    """Keeps each symbol's book. A message applies whole, and gives at most one quote."""

    def __init__(self, spec: Spec) -> None:
        self._depth, self._max_age = spec.book_depth, int(spec.label.max_gap)
        self._cleans = spec.cleaning is not None
        self._books: dict[str, OrderBook] = {}
        self._waiting: dict[str, pa.Table] = {}  # deltas that came ahead of a snapshot
        self.broken: set[str] = set()  # the symbols whose book needs a snapshot

    def may_add_levels(self, ticks: pa.Table) -> bool:
        return bool(self._books) or "is_snapshot" in ticks.column_names

    def assemble(self, ticks: pa.Table, spans: list[Span]) -> tuple[pa.Table, list[Span]]:
        """Takes and gives ticks as `by_symbol` does."""
        if "last_update" not in ticks.column_names and "is_snapshot" not in ticks.column_names:  # noqa: SIM102
            if self._books.keys().isdisjoint(span[0] for span in spans):
                return ticks, spans
        if DEPTH_COLUMNS[0] in ticks.column_names and "is_snapshot" not in ticks.column_names:
            return ticks, spans  # They come from another store, already assembled.
        held = {s: self._waiting.pop(s) for s, _, _ in spans if s in self._waiting}
        if held:
            ticks, spans = by_symbol(concat([*held.values(), ticks]))
        messages = _messages(ticks)
        tops = _blank_tops(ticks, self._depth)
        for symbol, start, stop in spans:
            forms, numbers = messages.form[start:stop], messages.updates[1, start:stop]
            if symbol in self._books or forms.max() >= 0 or numbers.max() != NEVER:
                self._take(symbol, messages, tops, start, stop)
                state = self._books[symbol].state[0]
                if state["is_whole"]:
                    self.broken.discard(symbol)
                else:
                    changes = forms == orderbook.DELTA
                    changes &= messages.reason[start:stop] != codes.STANDBY
                    if changes.any() or state["time"]:
                        self.broken.add(symbol)
                    rows = start + np.flatnonzero(changes & (numbers != NEVER))
                    rows = rows[rows >= state["waiting_from"]][-MAX_WAITING_DELTAS:]
                    if len(rows):
                        self._waiting[symbol] = ticks.take(to_arrow(rows))
        quoted = _as_quotes(ticks, tops)
        return (quoted, spans) if len(quoted) == len(ticks) else by_symbol(quoted)

    def _take(self, symbol: str, messages: BookMessages, tops: Tops, start: int, stop: int) -> None:
        book = self._books.get(symbol) or orderbook.new_book()
        book.state["waiting_from"] = start
        limits = (stop, self._depth, self._max_age, self._cleans)
        while (start := orderbook.assemble(book, messages, tops, start, *limits)) < stop:
            book = book._replace(sides=np.concatenate([book.sides] * 2, axis=2))
        self._books[symbol] = book

    def saved(self) -> list[pa.Table]:
        """Rows that bring a new book_builder to this one's state."""
        rows = []
        for symbol, (states, sides) in self._books.items():
            state = states[0]
            keys = {
                "symbol": to_text(np.zeros(1), [symbol]),
                "recv_time": to_arrow(states["time"].copy(), TIME),
            }
            if state["is_whole"]:
                levels = {
                    "is_snapshot": to_arrow(np.ones(1, np.int8)),
                    "last_update": _numbers(states["update"]),
                }
                for name, side, count in zip(SIDES, sides, state["levels"], strict=True):
                    ends = to_arrow(np.array([0, 2 * count], np.int32))
                    levels[name] = pa.ListArray.from_arrays(
                        ends, to_arrow(np.abs(side[:, :count]).T.ravel())
                    )
                rows.append(make_table(keys | levels))
            if state["top_update"] != NEVER:
                top = dict(zip(QUOTE_NUMBERS, map(to_arrow, states["top"].T.copy()), strict=True))
                rows.append(
                    make_table(keys | top | {"last_update": _numbers(states["top_update"])})
                )
            known = np.concatenate([states[name].ravel() for name in COUNT_FIELDS])
            ends = to_arrow(np.array([0, len(known)], np.int32))
            rows.append(
                make_table(keys | {_COUNT: pa.ListArray.from_arrays(ends, to_arrow(known))})
            )
        return rows + list(self._waiting.values())

    def split_off(self, symbols: Iterable[str]) -> "BookBuilder":
        """A new book_builder that takes over the books of these symbols."""
        other = copy(self)
        other._books = {s: self._books.pop(s) for s in symbols if s in self._books}
        other._waiting = {s: self._waiting.pop(s) for s in other._books if s in self._waiting}
        return other

    def merge(self, other: "BookBuilder") -> None:
        self._books |= other._books
        self._waiting |= other._waiting

    def restore(self, saved: pa.Table) -> None:
        counts = []
        if _COUNT in saved.column_names:
            counts = saved.select(["symbol", _COUNT]).drop_null().to_pylist()
            saved = saved.filter(saved[_COUNT].is_null()).drop_columns(_COUNT)
        if len(saved):
            self.assemble(*by_symbol(saved))
        for row in counts:
            symbol, known = row["symbol"], row[_COUNT]
            state = self._books.setdefault(symbol, orderbook.new_book()).state
            for name in COUNT_FIELDS:
                state[name], known = known[: state[name].size], known[state[name].size :]
            if state["time"][0] and not state["is_whole"][0]:
                self.broken.add(symbol)


def _numbers(updates: Array) -> pa.Array:
    return to_arrow(updates.copy(), valid=updates != NEVER)


def _messages(ticks: pa.Table) -> BookMessages:
    (bid_offsets, bids), (ask_offsets, asks) = (list_parts(ticks, side) for side in SIDES)
    return BookMessages(
        kind=values(ticks, "kind").copy(),
        reason=values(ticks, "reason").copy(),
        time=values(ticks, "recv_time").copy(),
        form=values(ticks, "is_snapshot", absent=orderbook.NOT_A_MESSAGE).astype(np.int8),
        offsets=np.stack([bid_offsets, ask_offsets]),
        levels=(bids, asks),
        updates=np.stack([values(ticks, name, absent=NEVER) for name in UPDATE_IDS]),
        checksums=of_levels(bid_offsets, bids) - 3 * of_levels(ask_offsets, asks),
    )


def _blank_tops(ticks: pa.Table, depth: int) -> Tops:
    quotes = np.full((4, len(ticks)), np.nan)
    for row, name in zip(quotes, QUOTE_NUMBERS, strict=True):
        if name in ticks.column_names:
            row[:] = to_numpy(ticks[name], null=np.nan)
    return Tops(
        fate=np.full(len(ticks), orderbook.KEPT, np.int8),
        quotes=quotes,
        updates=values(ticks, "last_update", absent=NEVER).copy(),
        counts=np.full((2, len(ticks)), -1, np.int32),
        depth=np.empty((4, len(ticks) * depth)),
        written=np.zeros(2, np.int64),
    )


def _as_quotes(ticks: pa.Table, tops: Tops) -> pa.Table:
    columns = dict(zip(QUOTE_NUMBERS, map(nan_as_null, tops.quotes), strict=True))
    for position, name in enumerate(DEPTH_COLUMNS):
        counts = tops.counts[position % 2]
        offsets = np.concatenate([[0], np.cumsum(np.maximum(counts, 0))]).astype(np.int32)
        levels = to_arrow(tops.depth[position, : offsets[-1]])
        columns[name] = pa.ListArray.from_arrays(
            to_arrow(offsets), levels, LEVELS, mask=to_arrow(counts < 0)
        )
        if name in ticks.column_names:
            columns[name] = pc.coalesce(whole(ticks[name]), columns[name])
    kinds = np.where(tops.fate == orderbook.BROKEN, np.int8(codes.LOSS), values(ticks, "kind"))
    ticks = ticks.drop_columns([name for name in _MESSAGE_ONLY if name in ticks.column_names])
    ticks = with_columns(ticks, **columns, kind=to_arrow(kinds), last_update=_numbers(tops.updates))
    kept = tops.fate != orderbook.DROPPED
    return ticks if kept.all() else ticks.filter(to_arrow(kept))
