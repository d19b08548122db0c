"""Captures of Binance's spot and futures websockets: a receive time, a space, then the JSON."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import (
    Array,
    concat,
    from_text,
    present,
    rows_by_code,
    to_arrow,
    to_mask,
    to_numpy,
    to_text,
)
from streamguard.core.casting import convert
from streamguard.core.errors import RowError, option
from streamguard.core.limits import MAX_LINE_BYTES
from streamguard.sources.batch import Batch, by_way_of
from streamguard.sources.formats.binance_ws_json import MessageGroup, decode
from streamguard.sources.lines import (
    line_place,
    longest_line,
    numbered_blocks,
    numbered_lines,
    require_short,
)
from streamguard.sources.raw_file import RawFile
from streamguard.sources.trade_ids import TradeIds
from streamguard.sources.vendor_cells import placing
from streamguard.sources.vendor_columns import levels_from_text, plain_table, taker_sides
from streamguard.ticks.reader import TickReader

CLOCK = "receive time (the start of each line)"
MAY_BE_EMPTY = True  # A capture may hold only streams that are not read.
_BYTES_PER_ROW = 16
_OTHER, _TICKER, _TRADE, _AGGREGATE, _DIFF, _TOP_LEVELS, _SNAPSHOT = range(7)
_EVENTS = {"bookTicker": _TICKER, "trade": _TRADE, "aggTrade": _AGGREGATE, "depthUpdate": _DIFF}
# Streams that tell the same thing. A symbol keeps the one that comes first.
_RIVALS = {_DIFF: _TOP_LEVELS, _TOP_LEVELS: _DIFF}
_FUTURES = rb'"pu"|"e": ?"bookTicker"|"lastUpdateId": ?\d+, ?"E"'
_OFF_BOOK = ("INSURANCE_FUND", "ADL", "NA")
# What decides a message's meaning: these fields, and whether it has `bids`, `B`, and `pu` or `M`.
_TELLING = ("stream", "e", "s", "symbol", "X")
_Shape = tuple[str, str, str, str, str, bool, bool, bool]


def detect(file: RawFile) -> bool:
    if re.match(rb"\s*\d{10,19} +[{[]", file.start):
        return re.search(rb'"(stream|e|u|lastUpdateId)"', file.start) is not None
    # With no receive times it cannot be read, but the error then says so.
    return re.match(rb'\s*\{\s*"stream":\s*"\w+@', file.start) is not None


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    is_futures = re.search(_FUTURES, file.start) or (
        b'"m"' in file.start and b'"M"' not in file.start
    )
    market, capture = "binance-futures" if is_futures else "binance", _Capture(reader.symbol)
    for first_line, block in numbered_blocks(file, rows * _BYTES_PER_ROW):
        place = partial(line_place, block, first_line)
        if longest_line(block) > MAX_LINE_BYTES:
            require_short(numbered_lines(block, first_line))
        with placing(place):
            parts = list(capture.ticks(*decode(block)))
        if parts:
            origins = np.concatenate([origins for origins, _ in parts])
            order = np.argsort(origins, kind="stable")
            table = concat([table for _, table in parts]).combine_chunks()
            order = order[capture.are_fresh(table, order)]
            table = table.take(to_arrow(order))
            yield Batch(table, by_way_of(origins[order], place), markets=market)


class _Capture:
    """Tells each message's kind and symbol, which can depend on the messages before it."""

    def __init__(self, symbol: str | None) -> None:
        self._given = symbol
        self._streams: set[tuple[str, int]] = set()
        self._styles: dict[tuple[int, str], tuple[bool, bool]] = {}
        self._trades: dict[str, TradeIds] = defaultdict(TradeIds)

    def are_fresh(self, table: pa.Table, order: Array) -> Array:
        """False for a trade that has come before, as itself or within an aggregate."""
        fresh = np.ones(len(order), bool)
        if "first_id" in table.column_names:
            trades = np.flatnonzero(present(table["first_id"])[order])
            firsts, lasts = (to_numpy(table[id])[order[trades]] for id in ("first_id", "last_id"))
            positions, symbols = from_text(table["symbol"])
            names, owners = np.unique(symbols, return_inverse=True)
            owners = owners[positions[order[trades]]]
            for at in rows_by_code(owners):
                fresh[trades[at]] = self._trades[names[owners[at[0]]]].take(firsts[at], lasts[at])
        return fresh

    def ticks(self, times: Array, groups: list[MessageGroup]) -> Iterator[tuple[Array, pa.Table]]:
        """Tables of one kind each, with the rows that they came from."""
        shaped = [_shapes(group) for group in groups]
        meanings = self._meanings({row: s for _, shapes in shaped for row, s in shapes.items()})
        for group, (codes, shapes) in zip(groups, shaped, strict=True):
            kinds, symbols = zip(*(meanings[row] for row in shapes), strict=True)
            for kind in sorted(set(kinds) - {_OTHER}):
                wanted = np.array(kinds)[codes] == kind
                messages = group.where(wanted)
                columns = _columns(messages, kind) | {"symbol": to_text(codes[wanted], symbols)}
                yield messages.rows, plain_table(to_arrow(times[messages.rows]), **columns)

    def _meanings(self, shapes: dict[int, _Shape]) -> dict[int, tuple[int, str]]:
        meanings = {row: self._meaning(*shapes[row]) for row in sorted(shapes)}
        named = {symbol for symbol, _ in self._streams if symbol} or {self._given or ""}
        for row, (kind, symbol) in meanings.items():
            if kind != _OTHER and not symbol:
                # A snapshot from the REST API does not say whose it is.
                if len(named) > 1 or "" in named:
                    raise RowError(
                        row,
                        "the message names no symbol. Keep one symbol to a file, or give its "
                        "snapshots a field 'symbol'",
                    )
                meanings[row] = kind, min(named)
            if kind in (_TICKER, _TRADE, _AGGREGATE, _DIFF):
                self._require_one_market(row, meanings[row], shapes[row])
        return meanings

    def _require_one_market(self, row: int, meaning: tuple[int, str], shape: _Shape) -> None:
        """Only futures name a ticker's event and link diffs by `pu`. Only spot trades have `M`."""
        style = bool(shape[1]), shape[-1]
        if self._styles.setdefault(meaning, style) != style:
            raise RowError(
                row,
                f"the capture has both spot and futures messages of {meaning[1]!r}. Put each "
                f"market in a file of its own, and give {option('with_market', True)}",
            )

    def _meaning(
        self,
        stream: str,
        event: str,
        own: str,
        given: str,
        match: str,
        has_bids: bool,
        has_top: bool,
        _is_marked: bool,
    ) -> tuple[int, str]:
        symbol = own or given or stream.partition("@")[0].upper()
        kind = _EVENTS.get(event, _OTHER)
        if re.search(r"@depth\d", stream):
            kind = _TOP_LEVELS
        elif not event:  # Spot tickers and snapshots have no name for their event.
            is_ticker = has_top or stream.endswith("bookTicker")
            kind = _SNAPSHOT if has_bids else _TICKER if is_ticker else _OTHER
        is_rival = (symbol, _RIVALS.get(kind)) in self._streams
        if kind == _OTHER or is_rival or match in _OFF_BOOK or "@rpiDepth" in stream:
            return _OTHER, ""
        self._streams.add((symbol, kind))
        return kind, symbol


def _shapes(messages: MessageGroup) -> tuple[Array, dict[int, Any]]:
    """The number of each message's shape, and the shapes by the row in which each first comes."""
    marks = present(messages.field("pu", pa.int64())) | present(messages.field("M", pa.bool_()))
    flags = present(messages.levels("bids")), present(messages.field("B")), marks
    words = {name: from_text(messages.field(name)) for name in _TELLING}
    codes = flags[0] + 2 * flags[1].astype(np.int64) + 4 * marks
    for positions, distinct in words.values():
        codes = to_numpy(to_arrow(codes * (len(distinct) + 1) + positions + 1).dictionary_encode())
        codes = codes.astype(np.int64)
    # Codes are given out in order, so a shape first comes where the highest so far rises.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    return codes, {
        int(messages.rows[at]): (
            *("" if codes[at] < 0 else distinct[codes[at]] for codes, distinct in words.values()),
            *(bool(flag[at]) for flag in flags),
        )
        for at in firsts
    }


def _columns(messages: MessageGroup, kind: int) -> dict[str, pa.Array]:
    def whole_number(name: str) -> pa.Array:
        return messages.field(name, pa.int64())

    def required(name: str, field: pa.Array) -> pa.Array:
        if field.null_count:
            raise RowError(
                int(messages.rows[present(field).argmin()]), f"it lacks its field {name!r}"
            )
        return field

    def number(name: str) -> pa.Array:
        read = partial(convert, kind=pa.float64(), meaning="a number")
        return _by_line(read, required(name, messages.field(name)), messages.rows)

    stamps = to_numpy(whole_number("E"))
    columns = {"event_time": to_arrow(stamps, valid=stamps > 0)}
    if kind == _TICKER:
        top = {"bid": "b", "ask": "a", "bid_size": "B", "ask_size": "A"}
        columns |= {name: number(own) for name, own in top.items()}
        return columns | {"last_update": whole_number("u")}
    if kind in (_TRADE, _AGGREGATE):
        columns |= {"price": number("p"), "size": number("q")}
        makers = to_mask(required("m", messages.field("m", pa.bool_())))
        for name, own in zip(
            ("first_id", "last_id"), "tt" if kind == _TRADE else "fl", strict=True
        ):
            columns[name] = required(own, whole_number(own))
        return columns | {"side": to_arrow(taker_sides(makers))}
    for name in ("bids", "asks"):
        side = pc.coalesce(messages.levels(name), messages.levels(name[0]))
        columns[name] = _by_line(levels_from_text, side, messages.rows)
    columns["snapshot"] = to_arrow(np.full(len(messages.rows), kind != _DIFF))
    columns["last_update"] = pc.max_element_wise(whole_number("u"), whole_number("lastUpdateId"))
    if kind == _DIFF:
        columns |= {"first_update": whole_number("U"), "previous_update": whole_number("pu")}
    return columns


def _by_line(read: Callable[[pa.Array], pa.Array], column: pa.Array, rows: Array) -> pa.Array:
    try:
        return read(column)
    except RowError as error:
        raise RowError(int(rows[error.row]), error.problem) from None
