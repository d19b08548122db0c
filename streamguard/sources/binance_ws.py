"""Captures of Binance's spot and futures websockets: a receive time, a space, then the JSON."""

import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamguard.book_messages import levels
from streamguard.columns import Array, nan_as_null, to_arrow, to_text
from streamguard.errors import InputError
from streamguard.limits import MAX_LINE_BYTES
from streamguard.plain import TickReader
from streamguard.sources.batch import Batch, Place, by_way_of
from streamguard.sources.building import (
    Trades,
    offsets_of,
    plain_table,
    spread,
    taker_sides,
    trade_columns,
)
from streamguard.sources.lines import (
    line_place,
    longest_line,
    numbered_blocks,
    numbered_lines,
    require_short,
)
from streamguard.sources.raw import RawFile

CLOCK = "receive time (the start of each line)"
_BYTES_PER_ROW = 8  # Decoded messages are Python objects, so a block is kept small.
_OTHER, _TICKER, _TRADE, _AGGREGATE, _DIFF, _TOP_LEVELS, _SNAPSHOT = range(7)
_EVENTS = {"bookTicker": _TICKER, "trade": _TRADE, "aggTrade": _AGGREGATE, "depthUpdate": _DIFF}
# Streams that tell the same thing. Of each pair, a symbol keeps the one that comes first.
_RIVALS = {_TRADE: _AGGREGATE, _AGGREGATE: _TRADE, _DIFF: _TOP_LEVELS, _TOP_LEVELS: _DIFF}
_OFF_BOOK = ("INSURANCE_FUND", "ADL", "NA")


class _Level(msgspec.Struct, array_like=True, gc=False):
    price: float
    size: float


# Unlike lists and tuples, structs with gc=False give the garbage collector nothing to scan.
_Levels = tuple[_Level, ...]


class _Message(msgspec.Struct, gc=False):
    """Binance's own field names. A combined stream wraps the message in `stream` and `data`."""

    stream: str = ""
    data: "_Message | list[msgspec.Raw] | None" = None
    e: str = ""
    E: int = 0
    s: str = ""
    symbol: str = ""
    U: int = -1
    u: int = -1
    pu: int = -1
    b: float | _Levels | None = None
    a: float | _Levels | None = None
    B: float | None = None
    A: float | None = None
    p: float | None = None
    q: float | None = None
    m: bool | None = None
    X: str = ""
    lastUpdateId: int = -1
    bids: _Levels | None = None
    asks: _Levels | None = None


_DECODER = msgspec.json.Decoder(int | _Message, strict=False)


def detect(file: RawFile) -> bool:
    is_capture = re.match(rb"\s*\d{10,19} +\{", file.start) is not None
    return is_capture and re.search(rb'"(stream|e|u|lastUpdateId)"', file.start) is not None


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    is_futures = re.search(rb'"pu"|"e": ?"bookTicker"', file.start) or (
        b'"m"' in file.start and b'"M"' not in file.start
    )
    market, capture = "binance-futures" if is_futures else "binance", _Capture(reader.symbol)
    for first_line, block in numbered_blocks(file, rows * _BYTES_PER_ROW):
        place = partial(line_place, block, first_line)
        if longest_line(block) > MAX_LINE_BYTES:
            require_short(numbered_lines(block, first_line))
        times, wrappers = _decode(block, first_line)
        if not wrappers:
            continue
        messages = [one.data if type(one.data) is _Message else one for one in wrappers]
        kinds, symbols = capture.sort(wrappers, messages, place)
        kept = np.flatnonzero(kinds != _OTHER)
        messages, place_kept = _chosen(messages, kinds != _OTHER), by_way_of(kept, place)
        columns = _columns(messages, kinds[kept], place_kept)
        table = plain_table(to_arrow(times[kept]), symbol=symbols.take(to_arrow(kept)), **columns)
        yield Batch(table, place_kept, markets=market)


def _decode(block: memoryview, first_line: int) -> tuple[Array, list[_Message]]:
    with suppress(ValueError):
        return _stamps_and_messages(block)
    for number, line in numbered_lines(block, first_line):
        try:
            _stamps_and_messages(line)
        except ValueError as error:
            raise InputError(
                f"line {number}: it is not a receive time and a Binance message: {str(error)[:200]}"
            ) from None
    raise InputError(f"the lines from {first_line} on are not Binance messages")


def _stamps_and_messages(text: bytes | memoryview) -> tuple[Array, list[_Message]]:
    """A stamp is JSON too, so the lines are one stream of values."""
    try:
        decoded: list[Any] = _DECODER.decode_lines(text)
        stamps, messages = decoded[::2], decoded[1::2]
        if len(stamps) == len(messages) and int not in set(map(type, messages)):
            return np.array(stamps, np.int64), messages
    except (TypeError, OverflowError, RecursionError):
        pass
    raise ValueError("it must be a whole number of up to 19 digits, a space, and a JSON object")


class _Capture:
    """Tells each message's kind and symbol, which can depend on the messages before it."""

    def __init__(self, symbol: str | None) -> None:
        self._given = symbol
        self._streams: set[tuple[str, int]] = set()

    def sort(
        self, wrappers: list[_Message], messages: list[_Message], place: Place
    ) -> tuple[Array, pa.Array]:
        shapes: dict[tuple[Any, ...], int] = {}
        codes = np.array(
            [
                shapes.setdefault(
                    (w.stream, m.e, m.s or m.symbol, m.X, m.bids is None, m.B is None), len(shapes)
                )
                for w, m in zip(wrappers, messages, strict=True)
            ]
        )
        meanings = [self._meaning(*shape) for shape in shapes]
        named = {symbol for symbol, _ in self._streams if symbol} or {self._given or ""}
        for code, (kind, symbol) in enumerate(meanings):
            if kind != _OTHER and not symbol:
                # A snapshot from the REST API does not say whose it is.
                if len(named) > 1 or "" in named:
                    raise InputError(
                        f"{place(int((codes == code).argmax()))}: the message names no symbol. "
                        "Keep one symbol to a file, or give its snapshots a field 'symbol'"
                    )
                meanings[code] = kind, min(named)
        kinds, symbols = zip(*meanings, strict=True)
        return np.array(kinds)[codes], to_text(codes, symbols)

    def _meaning(
        self, stream: str, event: str, symbol: str, match: str, no_bids: bool, no_top: bool
    ) -> tuple[int, str]:
        symbol = symbol or stream.partition("@")[0].upper()
        kind = _EVENTS.get(event, _OTHER)
        if re.search(r"@depth\d", stream):
            kind = _TOP_LEVELS
        elif not event:  # Spot tickers and snapshots have no name for their event.
            kind = _SNAPSHOT if not no_bids else _OTHER if no_top else _TICKER
        is_rival = (symbol, _RIVALS.get(kind)) in self._streams
        if kind == _OTHER or is_rival or match in _OFF_BOOK or "@rpiDepth" in stream:
            return _OTHER, ""
        self._streams.add((symbol, kind))
        return kind, symbol


def _chosen(messages: list[_Message], at: Array) -> list[_Message]:
    return list(compress(messages, at.tolist()))


def _columns(messages: list[_Message], kinds: Array, place: Place) -> dict[str, pa.Array]:
    def numbers(group: list[_Message], at: Array, name: str) -> Array:
        with suppress(TypeError):  # An array of doubles takes neither None nor a list.
            return np.frombuffer(array("d", map(attrgetter(name), group)))
        row = [isinstance(getattr(one, name), float | bool) for one in group].index(False)
        raise InputError(f"{place(np.flatnonzero(at)[row])}: its field {name!r} is no number")

    def ids(group: list[_Message], name: str) -> Array:
        try:
            return np.fromiter(map(attrgetter(name), group), np.int64, len(group))
        except OverflowError:
            row = max(range(len(messages)), key=lambda row: abs(getattr(messages[row], name)))
            raise InputError(f"{place(row)}: its field {name!r} is too large") from None

    is_quote, is_trade, is_book = (
        kinds == _TICKER,
        np.isin(kinds, (_TRADE, _AGGREGATE)),
        kinds >= _DIFF,
    )
    quotes, trades, books = (_chosen(messages, at) for at in (is_quote, is_trade, is_book))
    stamps = ids(messages, "E")
    columns = {"event_time": to_arrow(stamps, valid=stamps > 0)}
    for name, own in {"bid": "b", "ask": "a", "bid_size": "B", "ask_size": "A"}.items():
        columns[name] = nan_as_null(spread(numbers(quotes, is_quote, own), is_quote, np.nan))
    prices, sizes, makers = (numbers(trades, is_trade, own) for own in "pqm")
    columns |= trade_columns(Trades(prices, sizes, taker_sides(makers)), is_trade)
    for name in ("bids", "asks"):
        sides = [getattr(book, name) or getattr(book, name[0]) or [] for book in books]
        if float in (types := list(map(type, sides))):
            row = np.flatnonzero(is_book)[types.index(float)]
            raise InputError(f"{place(row)}: its {name} are not a list of [price, size]")
        columns[name] = _levels(sides, is_book)
    columns["snapshot"] = to_arrow(kinds > _DIFF)
    last = np.maximum(ids(messages, "u"), spread(ids(books, "lastUpdateId"), is_book, -1))
    columns["last_update"] = to_arrow(last, valid=(last >= 0) & ~is_trade)
    for name, own in (("first_update", "U"), ("previous_update", "pu")):
        found = spread(ids(books, own), is_book, -1)
        columns[name] = to_arrow(found, valid=(found >= 0) & (kinds == _DIFF))
    return columns


def _levels(sides: Sequence[Any], at: Array) -> pa.Array:
    counts = np.fromiter(map(len, sides), np.int64, len(sides))
    flat = list(chain.from_iterable(sides))
    prices, sizes = (
        np.fromiter(map(attrgetter(name), flat), float, len(flat)) for name in ("price", "size")
    )
    return levels(offsets_of(spread(counts, at, 0)), prices, sizes, at)
