"""The CSV files of data.binance.vision: trades, aggTrades, bookTicker and klines."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import to_arrow, to_numpy, with_columns
from streamguard.core.errors import InputError
from streamguard.sources.batch import Batch, by_way_of
from streamguard.sources.csv_parser import NUMBER, WHOLE, filled, first_row, read_columns
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import nearest_folder, whole_numbers
from streamguard.sources.vendor_columns import taker_sides
from streamguard.ticks.reader import TickReader

CLOCK = "the exchange's stamp"
_NAME = re.compile(
    r"([A-Z0-9_]+)-(aggTrades|trades|bookTicker|bookDepth|\d+(?:[smhdw]|mo))-\d{4}-\d\d"
)
_HEADERS = (b"agg_trade_id,price,quantity,", b"id,price,qty,quote_qty,", b"update_id,best_bid_")
_AGGREGATES = {1: "price", 2: "size", 5: "time", 6: "maker"}
_TRADES = {1: "price", 2: "size", 4: "time", 5: "maker"}
_TICKER = {0: "update", 1: "bid", 2: "bid_size", 3: "ask", 4: "ask_size", 6: "time"}
_KLINES = {4: "price", 5: "size", 6: "time"}  # the close, the volume and the closing time
# By a row's cells, as numbers (n) and flags (f). Only spot files end with a second flag.
_LAYOUTS = {
    "nnnnnnff": (_AGGREGATES, "binance"),
    "nnnnnnf": (_AGGREGATES, "binance-futures"),
    "nnnnnff": (_TRADES, "binance"),
    "nnnnnf": (_TRADES, "binance-futures"),
    "nnnnnnn": (_TICKER, "binance-futures"),
    "n" * 12: (_KLINES, ""),
}
_KLINE_SERIES = {
    "klines": "klines",
    "premiumindexklines": "premium",
    "markpriceklines": "mark",
    "indexpriceklines": "index",
}
_TYPES = {"time": WHOLE, "maker": pa.bool_()}


def detect(file: RawFile) -> bool:
    if file.start.startswith(_HEADERS):
        return True
    # Under the vendor's name, a header of the user's own makes it anyone's table.
    own_header = re.search(rb"(?i)symbol|\0|^\W*(time|date)[a-z]*,(?!percentage)", file.start[:200])
    return _NAME.match(file.name) is not None and own_header is None


def facts(file: RawFile) -> dict[str, Any]:
    name = _NAME.match(file.name)
    return {"symbol": name and name[1]}


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    head = first_row(file, 3)
    shape = "".join("f" if cell.strip().isalpha() else "n" for cell in head.names[: head.width])
    if shape not in _LAYOUTS:
        raise InputError(
            f"no Binance archive of these {len(shape)} columns is supported; trades, aggTrades, "
            "bookTicker and klines are"
        )
    layout, market = _LAYOUTS[shape]
    market = market or _kline_market(file)
    columns = {at: (name, _TYPES.get(name, NUMBER)) for at, name in layout.items()}
    for batch in read_columns(file, head, columns, rows, reader.decimal):
        table, place = batch.table, batch.place
        if layout is _KLINES:
            # The closing time is the bar's last millisecond or microsecond, and it ends one later.
            table = with_columns(table, time=to_arrow(to_numpy(whole_numbers(batch, "time")) + 1))
        elif layout is _TICKER:
            # Its rows can be out of order, and within a millisecond only their ids show it.
            order = np.argsort(filled(batch, "update"), kind="stable")
            table, place = table.take(to_arrow(order)), by_way_of(order, place)
        else:
            table = with_columns(table, side=to_arrow(taker_sides(filled(batch, "maker"))))
        yield Batch(table, place, markets=market)


def _kline_market(file: RawFile) -> str:
    """Klines differ only by folder and length. Each kind repeats the trades of every other."""
    series = nearest_folder(file, _KLINE_SERIES) or "klines"
    is_futures = nearest_folder(file, ("spot", "futures", "um", "cm")) not in (None, "spot")
    venue = "binance-futures" if is_futures or series != "klines" else "binance"
    length = _NAME.match(file.name)
    return f"{venue}-{_KLINE_SERIES[series]}" + (f"-{length[2]}" if length else "")
