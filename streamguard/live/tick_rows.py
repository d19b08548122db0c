"""Ticks that a collector gives one at a time: checked as they come, and then made a table."""

import operator
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, make_table, nan_as_null, to_arrow, to_text
from streamguard.core.errors import InputError
from streamguard.core.limits import LARGEST_NUMBER, MAX_BOOK_LEVELS, MAX_NAME_LENGTH, SMALLEST_PRICE
from streamguard.ticks.book_messages import SIDES, levels
from streamguard.ticks.fields import is_name
from streamguard.ticks.schema import NUMBERS

Level = tuple[
    Annotated[float, msgspec.Meta(ge=SMALLEST_PRICE, le=LARGEST_NUMBER)],
    Annotated[float, msgspec.Meta(ge=0, le=LARGEST_NUMBER)],
]
Side = Annotated[list[Level], msgspec.Meta(max_length=MAX_BOOK_LEVELS)]


class BookRow(msgspec.Struct, array_like=True, gc=False):
    bids: Side
    asks: Side
    snapshot: bool = False
    first_update: int | None = None
    previous_update: int | None = None


class TickRow(msgspec.Struct, gc=False):
    symbol: str
    bid: float | None = None
    ask: float | None = None
    bid_size: float | None = None
    ask_size: float | None = None
    price: float | None = None
    size: float | None = None
    side: int | None = None
    last_update: int | None = None
    book: BookRow | None = None
    time: int | None = None
    event_time: int | None = None


def require_name(name: Any) -> None:
    if not (isinstance(name, str) and is_name(name.strip())):
        raise InputError(f"{name!r} is not a name of 1 to {MAX_NAME_LENGTH} printable characters")


def floats(*numbers: Any) -> list[Any]:
    try:
        return [None if number is None else float(number) for number in numbers]
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"prices and sizes must be numbers, not {numbers!r}") from None


def update_number(number: Any) -> int | None:
    if number is None:
        return None
    try:
        whole = int(number) if isinstance(number, str) else operator.index(number)
    except (TypeError, ValueError):
        whole = -1
    if not 0 <= whole < 1 << 62:
        raise InputError(f"an update's number must be whole, from 0 to 2^62, not {number!r}")
    return whole


def book_row(bids: Any, asks: Any) -> BookRow:
    """A checked copy. A bad level must fail here, or the guard would refuse its whole batch."""
    try:
        try:
            return msgspec.convert((bids, asks), BookRow, strict=False)
        except msgspec.ValidationError:  # Arrays, decimals, or levels with a count of orders.
            return msgspec.convert((_pairs(bids), _pairs(asks)), BookRow)
    except (ValueError, TypeError, LookupError, OverflowError, msgspec.ValidationError):
        raise InputError(
            f"each side of a book is a list of up to {MAX_BOOK_LEVELS:,} [price, size], with a "
            "price above 0 and a size of 0 or more"
        ) from None


def _pairs(side: Any) -> list[tuple[float, float]]:
    side = side.tolist() if isinstance(side, np.ndarray) else list(side)
    if any(isinstance(level, str | bytes) for level in side):
        raise TypeError  # Its characters would pass for a price and a size.
    return [(float(level[0]), float(level[1])) for level in side]


def whole_numbers(cells: list[Any], kind: pa.DataType | None = None) -> pa.Array:
    valid = np.array([cell is not None for cell in cells]) if None in cells else None
    filled = cells if valid is None else [cell or 0 for cell in cells]
    return to_arrow(np.array(filled, np.int64), kind, valid)


def as_table(rows: list[TickRow]) -> pa.Table:
    """Plain ticks. `pyarrow.array` is avoided, since its first call imports pandas."""

    def cells(name: str) -> list[Any]:
        return list(map(operator.attrgetter(name), rows))

    symbols = cells("symbol")
    positions = {symbol: position for position, symbol in enumerate(dict.fromkeys(symbols))}
    columns = {
        "time": whole_numbers(cells("time"), TIME),
        "symbol": to_text(np.array([positions[symbol] for symbol in symbols]), list(positions)),
        **{name: nan_as_null(np.array(cells(name), np.float64)) for name in NUMBERS},
        "side": whole_numbers(cells("side")).cast(pa.int8()),
        "event_time": whole_numbers(cells("event_time"), TIME),
    }
    if (updates := cells("last_update")).count(None) < len(rows):
        columns["last_update"] = whole_numbers(updates)
    return make_table(columns | (_book_columns(books) if any(books := cells("book")) else {}))


def _book_columns(books: list[BookRow | None]) -> dict[str, pa.Array]:
    is_book = np.array([book is not None for book in books])
    columns = {
        "snapshot": to_arrow(np.array([bool(b and b.snapshot) for b in books]), None, is_book)
    }
    for name in ("first_update", "previous_update"):
        columns[name] = whole_numbers([book and getattr(book, name) for book in books])
    for name in SIDES:
        sides = [getattr(book, name) if book else () for book in books]
        offsets = np.cumsum([0, *map(len, sides)])
        flat = np.fromiter(chain.from_iterable(chain(*sides)), np.float64, 2 * offsets[-1])
        columns[name] = levels(offsets, flat[::2], flat[1::2], is_book)
    return columns
