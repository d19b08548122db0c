"""LOBSTER's pairs of files. Row n of the order book is the state after message n."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamguard.core.arrow import Array, to_arrow
from streamguard.core.errors import InputError
from streamguard.core.times import parse_time
from streamguard.sources.batch import Batch, by_way_of
from streamguard.sources.csv_parser import NUMBER, filled, first_row, read_columns
from streamguard.sources.raw_file import RawFile, blaming
from streamguard.sources.vendor_columns import (
    Side,
    Trades,
    book_columns,
    interleave,
    local_times,
    plain_table,
    trade_columns,
)
from streamguard.ticks.reader import TickReader
from streamguard.ticks.time_parser import LOCAL_TIME

CLOCK, UNIT = "the exchange's stamp", "seconds since midnight"
_NAME = re.compile(r"(.+)_(\d{4}-\d\d-\d\d)_\d+_\d+_(?:message|orderbook)_\d+\.")
_MESSAGE = {0: "time", 1: "type", 3: "size", 4: "price", 5: "direction"}
_VISIBLE_FILL, _HIDDEN_FILL, _CROSS, _HALT = 4, 5, 6, 7
_PRICE_SCALE, _NO_LEVEL = 10_000, 9_999_999_999
# From this day Nasdaq marks every hidden fill as a buy order's, whichever it was.
_HIDDEN_SIDES_END = parse_time("2014-07-14")


def detect(file: RawFile) -> bool:
    return _NAME.match(file.name) is not None


def facts(file: RawFile) -> dict[str, Any]:
    name = _NAME.match(file.name)
    return {"timezone": "America/New_York"} | ({"symbol": name[1], "date": name[2]} if name else {})


def parts(file: RawFile) -> list[RawFile]:
    name = re.fullmatch(r"(.*)(?:message|orderbook)(.*)", file.name)
    if name is None:
        raise InputError("the names of a LOBSTER pair must differ by 'message' and 'orderbook'")
    pair = []
    for half in (name[1] + kind + name[2] for kind in ("message", "orderbook")):
        if (found := file.beside(half)) is None:
            raise InputError(f"this is half of a LOBSTER pair: {half} must be beside it")
        pair.append(found)
    return pair


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    book_file = parts(file)[1]
    columns = {at: (name, NUMBER) for at, name in _MESSAGE.items()}
    messages = read_columns(file, first_row(file, 6), columns, rows, reader.decimal)
    states = _states(book_file, reader, rows)
    book = np.empty((0, 0))
    for batch in messages:
        found = {name: filled(batch, name) for name in _MESSAGE.values()}
        found["time"] = local_times(found["time"], "s", reader, batch.place)
        # A deep book's rows are long, so its batches are the shorter ones.
        start = 0
        while start < len(batch.table):
            if len(book) == 0 and len(book := next(states, book)) == 0:
                raise InputError(f"{batch.place(start)}: {book_file.name} ends before this message")
            count = min(len(book), len(batch.table) - start)
            part = {name: column[start : start + count] for name, column in found.items()}
            table, origins = _ticks(part, book[:count])
            yield Batch(table, by_way_of(origins + start, batch.place), markets="lobster")
            book, start = book[count:], start + count
    if len(book) or next(states, None) is not None:
        raise InputError(f"it has fewer rows than {book_file.name}, so it may be cut short")


def _states(file: RawFile, reader: TickReader, rows: int) -> Iterator[Array]:
    with blaming(file.name):
        head = first_row(file, 4)
        if head.width % 4:
            raise InputError(f"it has {head.width} columns, and each level takes 4")
        columns = {at: (str(at + 1), NUMBER) for at in range(head.width)}
        for batch in read_columns(file, head, columns, rows, reader.decimal):
            yield np.stack([filled(batch, name) for name in batch.table.column_names]).T


def _ticks(messages: dict[str, Array], book: Array) -> tuple[Any, Array]:
    kinds = messages["type"]
    traded = (kinds >= _VISIBLE_FILL) & (kinds <= _CROSS) & (messages["size"] > 0)
    quoted = kinds != _HALT  # A halt's row only repeats the book.
    origins, is_trade = interleave(traded, quoted)
    fills = {name: column[traded] for name, column in messages.items()}
    has_side = (fills["type"] == _VISIBLE_FILL) | (
        (fills["type"] == _HIDDEN_FILL) & (fills["time"] < _HIDDEN_SIDES_END)
    )
    # `direction` is the resting order's, and a trade's side is the other party's.
    sides = (fills["direction"] < 0).astype(np.int8) - (fills["direction"] > 0)
    trades = Trades(fills["price"] / _PRICE_SCALE, fills["size"], sides * has_side)
    book = book if quoted.all() else book[quoted]
    asks, bids = (_side(book[:, at::4], book[:, at + 1 :: 4]) for at in (0, 2))
    columns = book_columns(bids, asks, ~is_trade) | trade_columns(trades, is_trade)
    return plain_table(to_arrow(messages["time"][origins], LOCAL_TIME), **columns), origins


def _side(prices: Array, sizes: Array) -> Side:
    return Side(np.where(np.abs(prices) < _NO_LEVEL, prices / _PRICE_SCALE, np.nan), sizes)
