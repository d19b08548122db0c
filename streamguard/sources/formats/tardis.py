"""Tardis.dev's CSV files: quotes, book tickers, trades, book snapshots and incremental level 2."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import (
    TEXT,
    Array,
    concat,
    from_text,
    make_table,
    to_arrow,
    to_numpy,
    whole,
    with_columns,
)
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, RowError
from streamguard.core.limits import MAX_BOOK_LEVELS
from streamguard.sources.batch import Batch, Place, by_way_of
from streamguard.sources.csv_parser import NUMBER, WHOLE, CsvHead, filled, find_head, read_columns
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_columns import Side, book_columns, offsets_of
from streamguard.ticks.book_messages import levels
from streamguard.ticks.column_names import key_of
from streamguard.ticks.fields import read_names
from streamguard.ticks.reader import TickReader

CLOCK = "receive time (local_timestamp)"
_COMMON = {"exchange": TEXT, "symbol": TEXT, "timestamp": WHOLE, "local_timestamp": WHOLE}
_TRADES = {"side": TEXT, "price": NUMBER, "amount": NUMBER}
_CHANGES = {"is_snapshot": pa.bool_()} | _TRADES
_QUOTES = dict.fromkeys(["bid_price", "ask_price", "bid_amount", "ask_amount"], NUMBER)
_OWN_COLUMNS = {"amount", "askamount", "asks0price", "fundingrate"}


def _head(file: RawFile) -> CsvHead | None:
    common = set(map(key_of, _COMMON))
    return find_head(file, lambda names: common <= set(map(key_of, names)), enough=1)


def detect(file: RawFile) -> bool:
    head = _head(file) if b"local" in file.start.lower() and b"\0" not in file.start else None
    return head is not None and not _OWN_COLUMNS.isdisjoint(map(key_of, head.names))


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    if (head := _head(file)) is None:
        raise InputError(f"a Tardis file has a header that starts {','.join(_COMMON)}")
    positions = {key_of(name): at for at, name in enumerate(head.names)}
    depth = sum(key.startswith("asks") and key.endswith("price") for key in positions)
    snapshots = {
        f"{side}[{level}].{part}": NUMBER
        for side in ("bids", "asks")
        for level in range(max(depth, 1))
        for part in ("price", "amount")
    }
    layouts = (snapshots, _CHANGES, _TRADES, _QUOTES)
    layout = next((one for one in layouts if positions.keys() >= set(map(key_of, one))), None)
    # Liquidations have the columns of trades, and repeat trades that are in the other file.
    if layout is None or "liquidations" in file.name:
        raise InputError(
            "this Tardis data type is not supported; quotes, book_ticker, trades, book_snapshot "
            "and incremental_book_L2 are"
        )
    columns = {positions[key_of(name)]: (name, kind) for name, kind in (_COMMON | layout).items()}
    batches = read_columns(file, head, columns, rows, reader.decimal)
    if layout is _CHANGES:
        batches = _messages(batches)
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


def _messages(batches: Iterable[Batch]) -> Iterator[Batch]:
    """One row for the rows of each message. The last may go on in the next batch, so it waits."""
    held: list[pa.Table] = []
    held_place: Callable[[], str] = str
    for batch in batches:
        carried = sum(map(len, held))
        table = concat([*held, _checked(batch)]).combine_chunks()
        place = partial(_place, held_place, carried, batch.place)
        starts = _message_starts(table)
        last = int(starts[-1])
        if len(table) - last > 2 * MAX_BOOK_LEVELS:
            raise InputError(f"{place(last)}: it is over the limit of {MAX_BOOK_LEVELS:,} levels")
        if last:
            yield Batch(_grouped(table.slice(0, last), starts[:-1]), by_way_of(starts, place))
        held = [table.slice(last)]
        if last >= carried:
            held_place = partial(batch.place, last - carried)
    if held:
        yield Batch(_grouped(held[0], np.zeros(1, np.int64)), lambda row: held_place())


def _place(held_place: Callable[[], str], carried: int, place: Place, row: int) -> str:
    return held_place() if row < carried else place(row - carried)


def _checked(batch: Batch) -> pa.Table:
    """The rows in the same types whether or not their block was tidied, with `side` as `is_bid`."""
    columns = {name: whole(batch.table[name]) for name in batch.table.column_names}
    codes, words = from_text(columns.pop("side"))
    meanings = [{"bid": 1, "ask": 0}.get(word.strip().lower(), -1) for word in words]
    is_bid = np.array([*meanings, -1], np.int8)[codes]
    try:
        if is_bid.min() < 0:
            raise RowError(int(is_bid.argmin()), "its side is not bid or ask")
        for name, kind in _COMMON.items():
            if kind == TEXT:
                columns[name] = read_names(columns[name])
            elif columns[name].type != kind:
                columns[name] = convert(pc.utf8_trim_whitespace(columns[name]), kind, "a time")
    except RowError as error:
        raise InputError(f"{batch.place(error.row)}: {error.problem}") from None
    columns["is_snapshot"] = to_arrow(filled(batch, "is_snapshot"))
    return make_table(columns | {"is_bid": to_arrow(is_bid)})


def _message_starts(rows: pa.Table) -> Array:
    is_start = np.zeros(len(rows), bool)
    is_start[0] = True
    for name in ("local_timestamp", "symbol", "exchange", "is_snapshot"):
        column = to_numpy(rows[name], null=1)
        is_start[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(is_start)


def _grouped(rows: pa.Table, starts: Array) -> pa.Table:
    is_bid = to_numpy(rows["is_bid"]) == 1
    prices, sizes = (to_numpy(rows[name], null=np.nan) for name in ("price", "amount"))
    bounds = np.append(starts, len(rows))
    columns = {"snapshot": to_arrow(to_numpy(rows["is_snapshot"])[starts] == 1)}
    for side, chosen in (("bids", is_bid), ("asks", ~is_bid)):
        picked = np.flatnonzero(chosen)
        columns[side] = levels(offsets_of(chosen)[bounds], prices[picked], sizes[picked])
    return with_columns(rows.select(list(_COMMON)).take(to_arrow(starts)), **columns)
