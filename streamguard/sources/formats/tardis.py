"""Tardis.dev's CSV files: quotes, book tickers, trades, book snapshots and incremental level 2."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TEXT,
    Array,
    from_text,
    make_table,
    to_arrow,
    to_numpy,
    whole,
    with_columns,
)
from streamguard.core.errors import InputError
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NUMBER, WHOLE, CsvHead, filled, read_columns
from streamguard.sources.level_rows import ASK, BID, book_messages, where_changed
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import (
    columns_named,
    header_with,
    meanings,
    symbols_of,
    whole_numbers,
)
from streamguard.sources.vendor_columns import Side, book_columns
from streamguard.ticks.column_names import key_of
from streamguard.ticks.reader import TickReader

CLOCK = "receive time (local_timestamp)"
_COMMON = {"exchange": TEXT, "symbol": TEXT, "timestamp": WHOLE, "local_timestamp": WHOLE}
_TRADES = {"side": TEXT, "price": NUMBER, "amount": NUMBER}
_CHANGES = {"is_snapshot": pa.bool_()} | _TRADES
_QUOTES = dict.fromkeys(["bid_price", "ask_price", "bid_amount", "ask_amount"], NUMBER)
_OWN_COLUMNS = {"amount", "askamount", "asks0price", "fundingrate"}
_is_start = partial(where_changed, ("local_timestamp", "symbol", "exchange", "snapshot"))


def _head(file: RawFile) -> CsvHead | None:
    return header_with(file, list(_COMMON))


def detect(file: RawFile) -> bool:
    head = _head(file)
    return head is not None and not _OWN_COLUMNS.isdisjoint(map(key_of, head.names))


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    if (head := _head(file)) is None:
        raise InputError(f"a Tardis file has a header that starts {','.join(_COMMON)}")
    keys = set(map(key_of, head.names))
    depth = sum(key.startswith("asks") and key.endswith("price") for key in keys)
    snapshots = {
        f"{side}[{level}].{part}": NUMBER
        for side in ("bids", "asks")
        for level in range(max(depth, 1))
        for part in ("price", "amount")
    }
    layouts = (snapshots, _CHANGES, _TRADES, _QUOTES)
    layout = next((one for one in layouts if keys >= set(map(key_of, one))), None)
    # Liquidations have the columns of trades, and repeat trades that are in the other file.
    if layout is None or "liquidations" in file.name or "liquidations" in file.folders[-4:]:
        raise InputError(
            "this Tardis data type is not supported; quotes, book_ticker, trades, book_snapshot "
            "and incremental_book_L2 are"
        )
    batches = read_columns(file, head, columns_named(head, _COMMON | layout), rows, reader.decimal)
    if layout is _CHANGES:
        changes = (batch._replace(table=_levels(batch)) for batch in batches)
        batches = book_messages(changes, _is_start, clock="local_timestamp")
    elif layout is snapshots:
        batches = (_snapshots(batch, depth) for batch in batches)
    for batch in batches:
        codes, markets = from_text(batch.table["exchange"])
        yield batch._replace(markets=(codes, [market.strip() for market in markets] or ["unknown"]))


def _snapshots(batch: Batch, depth: int) -> Batch:
    def matrix(side: str, part: str) -> Array:
        names = [f"{side}[{level}].{part}" for level in range(depth)]
        return np.stack([to_numpy(batch.table[name], null=np.nan) for name in names]).T

    bids, asks = (Side(matrix(side, "price"), matrix(side, "amount")) for side in ("bids", "asks"))
    common = batch.table.select(list(_COMMON))
    return batch._replace(table=with_columns(common, **book_columns(bids, asks)))


def _levels(batch: Batch) -> pa.Table:
    """The rows in the same types whether or not their block was tidied."""
    return make_table(
        {name: symbols_of(batch, name) for name in ("exchange", "symbol")}
        | {name: whole_numbers(batch, name) for name in ("timestamp", "local_timestamp")}
        | {
            "snapshot": to_arrow(filled(batch, "is_snapshot")),
            "side": to_arrow(meanings(batch, "side", {"bid": BID, "ask": ASK})),
            "price": whole(batch.table["price"]),
            "size": whole(batch.table["amount"]),
        }
    )
