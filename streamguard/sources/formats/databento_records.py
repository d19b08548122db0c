"""What Databento's records mean, whether they came as DBN or as an export."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, to_arrow, to_numpy
from streamguard.core.errors import InputError
from streamguard.sources.vendor_columns import Side, Trades, book_columns, interleave, trade_columns

CLOCK = "receive time (ts_recv)"
PRICE_SCALE, NO_PRICE = 10**9, 2**63 - 1
LEVELS = {"trades": 0, "mbp-1": 1, "tbbo": 1, "mbp-10": 10, "bbo-1s": 1, "bbo-1m": 1}  # by schema
_LAST, _SNAPSHOT, _MAYBE_BAD_BOOK = 128, 32, 4  # flags


class DatabentoRecords(NamedTuple):
    flags: Array
    is_trade: Array
    takers: Array  # 1, -1 or 0
    prices: Array  # as the file has them
    sizes: Array
    levels: Callable[[str], Array]  # `bid_px` and the like, with a column for each level
    scale: float


def require_supported(schema: str, advice: str = "") -> None:
    if schema not in LEVELS:
        raise InputError(
            f"Databento's schema {schema} is not supported. "
            f"{advice or 'Request the data as one of'} {', '.join(LEVELS)}"
        )


def is_sampled(schema: str) -> bool:
    """Such records have the last sale and its time beside the quote, which is no new trade."""
    return schema.startswith("bbo")


def ticks_of(records: DatabentoRecords, schema: str) -> tuple[Array, dict[str, pa.Array]]:
    """The record that each tick comes from, and the ticks' columns."""

    def prices(given: Array) -> Array:
        return np.where(given == NO_PRICE, np.nan, given / records.scale)

    def side(name: str) -> Side:
        found = prices(records.levels(f"{name}_px")[quoted])
        found[(flags[quoted] & _MAYBE_BAD_BOOK) != 0] = np.nan
        return Side(found, records.levels(f"{name}_sz")[quoted])

    flags = records.flags
    quoted = np.ones(len(flags), bool)
    if is_sampled(schema):
        return np.flatnonzero(quoted), book_columns(side("bid"), side("ask"))
    traded = records.is_trade & ((flags & _SNAPSHOT) == 0)
    traded &= (records.prices != NO_PRICE) & (records.prices == records.prices)
    trades = Trades(prices(records.prices[traded]), records.sizes[traded], records.takers[traded])
    if schema == "trades":
        return np.flatnonzero(traded), trade_columns(trades)
    if schema == "tbbo":  # Its book is the one that the trade met.
        origins, is_book = interleave(quoted, traded)
    else:  # Only after the last record of an event is the book one that the venue had.
        quoted = (flags & _LAST) != 0
        origins, is_trade = interleave(traded, quoted)
        is_book = ~is_trade
    books = book_columns(side("bid"), side("ask"), is_book)
    return origins, books | trade_columns(trades, ~is_book)


def markets_of(dataset: str, publishers: Array, origins: Array) -> tuple[Array, list[str]]:
    numbers, codes = distinct(publishers)
    return codes[origins], [f"{dataset}.{number}" for number in numbers]


def distinct(numbers: Array) -> tuple[list[int], Array]:
    if (numbers == numbers[0]).all():
        return [int(numbers[0])], np.zeros(len(numbers), np.int32)
    encoded = to_arrow(numbers).dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded)
