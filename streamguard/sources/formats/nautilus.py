"""The Parquet files of a nautilus_trader catalog: quotes, trades, depths and changes to a book."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, to_arrow, to_numpy, to_text, with_columns
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, option
from streamguard.sources.batch import Batch
from streamguard.sources.level_rows import ASK, BID, NO_LEVEL, book_messages, where_changed
from streamguard.sources.parquet_records import parquet_schema, read_parquet
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import complete, meanings, placing
from streamguard.sources.vendor_columns import Side, book_columns, plain_table, required
from streamguard.ticks.reader import TickReader

CLOCK, UNIT = "receive time (ts_init)", "epoch nanoseconds"
_TIMES = ["ts_init", "ts_event"]
_QUOTES = ["bid_price", "ask_price", "bid_size", "ask_size"]
_TRADES = ["price", "size", "aggressor_side"]
_DEPTH_LEVELS = 10
_DEPTHS = [f"{name}_{level}" for name in _QUOTES for level in range(_DEPTH_LEVELS)]
_CHANGES = ["price", "size", "side", "action", "order_id", "flags"]
_ADD, _UPDATE, _DELETE, _CLEAR = 1, 2, 3, 4
_ACTIONS = {str(action): action for action in (_ADD, _UPDATE, _DELETE, _CLEAR)}
_SIDES = {"0": NO_LEVEL, "1": BID, "2": ASK}  # A trade's are none, the buyer and the seller.
_IS_A_LEVEL, _IS_THE_TOP = 16, 64  # flags
_DECIMALS = {8: 9, 16: 16}  # by a number's bytes


def detect(file: RawFile) -> bool:
    schema = parquet_schema(file)
    if not set(_TIMES) <= set(schema.names):
        return False
    is_binary = any("binary" in str(kind) for kind in schema.types)
    return is_binary or not {b"instrument_id", b"class"}.isdisjoint(schema.metadata or {})


def facts(file: RawFile) -> dict[str, Any]:
    name = (parquet_schema(file).metadata or {}).get(b"instrument_id")
    return {"symbol": name and name.decode(errors="replace")}


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    schema = parquet_schema(file)
    layouts = (_QUOTES, _TRADES, _DEPTHS, _CHANGES)
    layout = next((one for one in layouts if set(one + _TIMES) <= set(schema.names)), None)
    if layout is None:
        raise InputError(
            f"this nautilus_trader file, with {', '.join(schema.names[:5])}, holds no quotes, "
            "trades or books. Name only the catalog's folders quote_tick, trade_tick, "
            "order_book_delta and order_book_depth10"
        )
    symbol = required(reader.symbol, "the symbol", option("symbol", "NAME"))
    batches = (
        batch._replace(table=_decoded(batch, layout, schema.metadata or {}, symbol))
        for batch in read_parquet(file, layout + _TIMES, rows // max(len(layout) // 4, 1) + 1)
    )
    return book_messages(batches, _is_start) if layout is _CHANGES else batches


def _decoded(batch: Batch, layout: list[str], metadata: dict[bytes, bytes], symbol: str) -> Any:
    def numbers(name: str) -> Array:
        is_price = "price" in name
        digits = metadata.get(b"price_precision" if is_price else b"size_precision", b"")
        decimals = min(int(digits), 16) if digits.isdigit() else 9
        return _fixed_point(complete(batch, name), is_price, decimals)

    def side(name: str) -> Side:
        prices, sizes = (
            np.stack([numbers(f"{name}_{part}_{level}") for level in range(_DEPTH_LEVELS)]).T
            for part in ("price", "size")
        )
        return Side(np.where(sizes > 0, prices, np.nan), sizes)

    with placing(batch.place):
        times, stamps = (_times(complete(batch, name)) for name in _TIMES)
        if layout is _DEPTHS:
            columns = book_columns(side("bid"), side("ask"))
        else:
            found = [name for name in layout if name.endswith(("price", "size"))]
            columns = {name: to_arrow(numbers(name)) for name in found}
    if layout is _TRADES:
        columns["side"] = to_arrow(meanings(batch, "aggressor_side", _SIDES))
    symbols = to_text(np.zeros(len(times), np.int32), [symbol])
    table = plain_table(times, event_time=stamps, symbol=symbols, **columns)
    return _as_levels(batch, table) if layout is _CHANGES else table


def _times(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type):
        column = convert(column, pa.int64(), "a time")
    return convert(column, TIME, "a time")


def _fixed_point(column: pa.Array, is_signed: bool, decimals: int) -> Array:
    """Little-endian integers as the numbers that their decimal text would give."""
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return to_numpy(column.cast(pa.string()).cast(pa.float64()))
    if pa.types.is_binary(column.type):  # A data frame has saved it again.
        column = convert(column, pa.binary(len(column[0].as_py())), "a number of nautilus_trader")
    is_fixed = pa.types.is_integer(column.type) or pa.types.is_fixed_size_binary(column.type)
    if not is_fixed or (width := column.type.byte_width) not in _DECIMALS:
        raise InputError(f"its numbers are {column.type}, and not of 8 or 16 bytes")
    words = np.frombuffer(
        column.buffers()[1], "<i8", len(column) * width // 8, column.offset * width
    )
    if width == 8:
        raw = (words if is_signed else words.view("<u8")).astype(np.float64)
    else:
        # The low word is taken as signed, so that a small negative number loses no digits.
        low = words[::2].astype(np.float64)
        raw = (words[1::2] + (low < 0)) * 2.0**64 + low
    scale = 10.0 ** _DECIMALS[width]
    if np.abs(raw).max() < 2**53:
        return np.asarray(raw / scale)
    # A float cannot hold so many digits, but it can hold those that the instrument uses.
    step = scale / 10**decimals
    steps = raw / step
    rounded = np.rint(steps)
    np.copyto(steps, rounded, where=np.abs(steps - rounded) <= 1e-15 * np.abs(steps))
    return np.asarray(steps / 10.0**decimals)


def _as_levels(batch: Batch, table: pa.Table) -> pa.Table:
    actions = meanings(batch, "action", _ACTIONS)
    with placing(batch.place):
        flags, orders = (
            to_numpy(convert(complete(batch, name), pa.uint64(), "a whole number"))
            for name in ("flags", "order_id")
        )
    is_order = (orders != 0) & (flags & _IS_A_LEVEL == 0)
    if (wrong := (is_order | (flags & _IS_THE_TOP != 0)) & (actions != _CLEAR)).any():
        raise InputError(
            f"{batch.place(int(wrong.argmax()))}: it changes one order or the top of the book, and "
            "only changes to price levels (L2_MBP) are supported. Use the catalog's quote_tick or "
            "order_book_depth10"
        )
    return with_columns(
        table,
        side=to_arrow(meanings(batch, "side", _SIDES) * (actions != _CLEAR)),
        size=to_arrow(np.where(actions == _DELETE, 0.0, to_numpy(table["size"]))),
        snapshot=to_arrow((actions == _CLEAR).astype(np.int8)),
        adds=to_arrow((actions == _ADD).astype(np.int8)),
    )


def _is_start(rows: pa.Table) -> Array:
    """A message is the rows of one time. A snapshot is a CLEAR with the additions that follow."""
    clears, is_later = to_numpy(rows["snapshot"]) == 1, where_changed(["time"], rows)
    decides = is_later | (to_numpy(rows["adds"]) == 0)
    in_snapshot = clears[np.maximum.accumulate(np.arange(len(rows)) * decides)]
    return np.asarray(is_later | clears | (np.append(False, in_snapshot[:-1]) & ~in_snapshot))
