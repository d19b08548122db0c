"""Plain ticks from the arrays that vendors' records are decoded into."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import Array, make_table, nan_as_null, to_arrow, to_numpy
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, RowError, option
from streamguard.core.times import EARLIEST, UNITS, parse_time
from streamguard.sources.batch import Place
from streamguard.ticks.book_messages import levels
from streamguard.ticks.reader import TickReader

TEXT_LEVELS = pa.list_(pa.list_(pa.string()))


class Side(NamedTuple):
    """One side of a book: a row for each record and a column for each level, best first."""

    prices: Array  # NaN where there is no such level
    sizes: Array


class Trades(NamedTuple):
    prices: Array
    sizes: Array
    sides: Array


class CarriedCells:
    """For rows that give only what has changed, so that the rest stands, from batch to batch."""

    def __init__(self) -> None:
        self._standing: dict[str, float] = {}
        self._time = EARLIEST

    def fill(self, name: str, cells: Array, is_set: Array) -> Array:
        """Each row's own cell where it is set, else the latest that was, else NaN."""
        known = np.append(self._standing.get(name, np.nan), cells[is_set])
        self._standing[name] = known[-1]
        return np.asarray(known[np.cumsum(is_set, dtype=np.int32)])

    def require_order(self, times: Array, place: Place) -> None:
        """Carried into an earlier row, a cell would come from the future."""
        refuse_step_back(times < np.append(self._time, times[:-1]), place)
        self._time = int(times[-1])


def refuse_step_back(steps_back: Array, place: Place) -> None:
    if steps_back.any():
        raise InputError(
            f"{place(int(steps_back.argmax()))}: its time is before that of the row above. Each "
            "row changes what the earlier ones have left, so put them in order, oldest first"
        )


def required(value: str | None, what: str, advice: str) -> str:
    if value is None:
        raise InputError(f"neither the file nor its name gives {what}. Give {advice}")
    return value


def local_times(since_midnight: Array, unit: str, reader: TickReader, place: Place) -> Array:
    """Nanoseconds on the vendor's wall clock. The reader then applies its zone."""
    day = required(reader.date, "the date", option("date", "YYYY-MM-DD"))
    # A float64 holds the 14 digits of a day's nanoseconds, so rounding restores them exactly.
    offsets = np.rint(since_midnight * UNITS[unit])
    wrong = ~((offsets >= 0) & (offsets <= UNITS["d"]))
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"{place(row)}: {since_midnight[row]} {unit} is not a time of day")
    return offsets.astype(np.int64) + parse_time(day)


def book_columns(bids: Side, asks: Side, at: Array | None = None) -> dict[str, pa.Array]:
    """Quotes from a book of one level, else snapshots. They fill the rows where `at` is true."""
    if bids.prices.shape[1] > 1:
        every = np.ones(len(bids.prices) if at is None else len(at), bool)
        return {"bids": _levels(bids, at), "asks": _levels(asks, at), "snapshot": to_arrow(every)}
    tops = {"bid": bids.prices, "ask": asks.prices, "bid_size": bids.sizes, "ask_size": asks.sizes}
    return {name: nan_as_null(spread(top[:, 0], at, np.nan)) for name, top in tops.items()}


def _levels(side: Side, at: Array | None) -> pa.Array:
    exists = side.prices == side.prices
    if exists.all():
        counts = np.full(len(exists), exists.shape[1])
        prices, sizes = side
    else:
        counts, prices, sizes = exists.sum(axis=1), side.prices[exists], side.sizes[exists]
    return levels(offsets_of(spread(counts, at, 0)), prices, sizes, at)


def levels_from_text(side: pa.Array) -> pa.Array:
    """A `bids` or `asks` column from lists like [["99.5", "2"]], as exchanges send them."""
    offsets, pairs = offsets_of(to_numpy(side.value_lengths())), side.flatten()

    def row_of(level: int) -> int:
        return int(np.searchsorted(offsets, level, "right") - 1)

    lengths = to_numpy(pairs.value_lengths())
    if (lengths < 2).any():
        raise RowError(row_of(int(lengths.argmin())), "a level is not [price, size]")
    if (lengths > 2).any():  # Binance's older snapshots end each level with an unused entry.
        pairs = pc.list_slice(pairs, 0, 2)
    try:
        numbers = to_numpy(convert(pairs.flatten(), pa.float64(), "a number"), null=np.nan)
    except RowError as error:
        raise RowError(row_of(error.row // 2), error.problem) from None
    return levels(offsets, numbers[::2], numbers[1::2])


def offsets_of(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts)])


def spread(values: Array, at: Array | None, elsewhere: float) -> Array:
    """The values, one after another, in the rows where `at` is true."""
    if at is None:
        return values
    column = np.full(len(at), elsewhere, np.result_type(values, elsewhere))
    column[at] = values
    return column


def trade_columns(trades: Trades, at: Array | None = None) -> dict[str, pa.Array]:
    return {
        "price": nan_as_null(spread(trades.prices, at, np.nan)),
        "size": nan_as_null(spread(trades.sizes, at, np.nan)),
        "side": to_arrow(spread(trades.sides.astype(np.int8), at, 0)),
    }


def interleave(first: Array, second: Array) -> tuple[Array, Array]:
    """Rows for records that each give a first tick, a second, both or none.

    Returns each row's record, and whether the row is that record's first tick.
    """
    slots = np.flatnonzero(np.stack([first, second], axis=1))
    return slots >> 1, (slots & 1) == 0


def taker_sides(buyer_is_maker: Array) -> Array:
    return np.where(buyer_is_maker, np.int8(-1), np.int8(1))


def plain_table(time: pa.Array, **columns: pa.Array) -> pa.Table:
    return make_table({"time": time} | columns)
