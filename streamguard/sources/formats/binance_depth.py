"""Binance's historical futures books (T_DEPTH): a file of snapshots and one of changes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TEXT, make_table, to_arrow, to_numpy, whole
from streamguard.core.errors import InputError
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NUMBER, WHOLE, CsvHead, read_columns
from streamguard.sources.level_rows import ASK, BID, book_messages, where_changed
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import (
    columns_named,
    header_with,
    meanings,
    symbols_of,
    whole_numbers,
)
from streamguard.ticks.column_names import key_of
from streamguard.ticks.reader import TickReader

CLOCK = "the exchange's stamp"
_COLUMNS = (
    dict.fromkeys(["symbol", "side", "update_type"], TEXT)
    | dict.fromkeys(["timestamp", "last_update_id"], WHOLE)
    | dict.fromkeys(["price", "qty"], NUMBER)
)
_SIDES = {"b": BID, "bid": BID, "buy": BID, "a": ASK, "ask": ASK, "sell": ASK}
_is_start = partial(where_changed, ("last_update", "symbol", "snapshot"))


def _head(file: RawFile) -> CsvHead | None:
    return header_with(file, ["last_update_id", "side", "price"])


def detect(file: RawFile) -> bool:
    return _head(file) is not None


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    if (head := _head(file)) is None:
        raise InputError(f"Binance's book files have a header with {', '.join(_COLUMNS)}")
    links = {"pu": WHOLE} if "pu" in map(key_of, head.names) else {}
    batches = read_columns(file, head, columns_named(head, _COLUMNS | links), rows, reader.decimal)
    for batch in book_messages((b._replace(table=_levels(b)) for b in batches), _is_start):
        yield batch._replace(markets="binance-futures")


def _levels(batch: Batch) -> pa.Table:
    # Futures share one count, so a number need not follow the one before. Only `pu` shows a loss,
    # and 0 is behind every book.
    links = np.zeros(len(batch.table), np.int64)
    if "pu" in batch.table.column_names:
        links = np.maximum(to_numpy(whole_numbers(batch, "pu")), 0)
    # The vendor's third type, `delta`, is a change of size where a book message needs the total.
    is_snapshot = meanings(batch, "update_type", {"snap": 1, "set": 0})
    return make_table(
        {
            "time": whole_numbers(batch, "timestamp"),
            "symbol": symbols_of(batch, "symbol"),
            "last_update": whole_numbers(batch, "last_update_id"),
            "previous_update": to_arrow(links),
            "snapshot": to_arrow(is_snapshot),
            "side": to_arrow(meanings(batch, "side", _SIDES)),
            "price": whole(batch.table["price"]),
            "size": whole(batch.table["qty"]),
        }
    )
