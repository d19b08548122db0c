"""Dukascopy's ticks: SYMBOL/YYYY/MM/DD/HHh_ticks.bi5, in which months count from 0."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamguard.core.arrow import TIME, Array, to_arrow
from streamguard.core.errors import InputError, option
from streamguard.core.times import UNITS, parse_time
from streamguard.sources.batch import Batch, numbered
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_columns import plain_table, required
from streamguard.ticks.reader import TickReader

CLOCK, UNIT = "the vendor's one stamp", "milliseconds into the hour"
MAY_BE_EMPTY = True  # The vendor sends an empty file for an hour without ticks.
_RECORD = np.dtype(
    [("ms", ">u4"), ("ask", ">u4"), ("bid", ">u4"), ("ask_size", ">f4"), ("bid_size", ">f4")]
)
_MAJOR = "(AUD|CAD|CHF|EUR|GBP|NZD|USD)"
# The file does not hold its scale. For other symbols the user gives it.
_PRICE_SCALES = {_MAJOR * 2: 100_000, f"{_MAJOR}JPY|XA[UG]USD": 1_000}


def detect(file: RawFile) -> bool:
    return file.name.lower().endswith(".bi5")


def facts(file: RawFile) -> dict[str, Any]:
    path = re.fullmatch(r"(.+)/(\d{4})/(\d\d)/(\d\d)", "/".join(file.folders[-4:]))
    if path is None:
        return {}
    symbol = path[1].upper()
    scale = next((n for pair, n in _PRICE_SCALES.items() if re.fullmatch(pair, symbol)), None)
    date = f"{path[2]}-{int(path[3]) + 1:02}-{path[4]}"
    return {"symbol": symbol, "date": date, "price_scale": scale}


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    hour = re.match(r"([01]\d|2[0-3])h_ticks", file.name)
    if hour is None:
        raise InputError("only Dukascopy's hourly ticks are supported, named like 09h_ticks.bi5")
    day = required(reader.date, "the date (SYMBOL/YYYY/MM/DD/)", option("date", "YYYY-MM-DD"))
    start = parse_time(day) + int(hour[1]) * UNITS["h"]
    if file.path.stat().st_size == 0:
        return
    if (scale := reader.price_scale) is None:
        raise InputError(
            "the file does not say what its prices were multiplied by. Give it, such as "
            f"{option('price_scale', 100_000)} for EURUSD or 1000 for USDJPY"
        )
    done = 0
    with file.open() as stream:
        while data := stream.read(rows * _RECORD.itemsize):
            if len(data) % _RECORD.itemsize:
                raise InputError("the file is cut short inside a record")
            records, place = np.frombuffer(data, _RECORD), numbered("record", done)
            offsets = records["ms"].astype(np.int64) * UNITS["ms"]
            if offsets.max() > UNITS["h"]:
                raise InputError(f"{place(int(offsets.argmax()))}: its time is not within an hour")
            prices = {name: to_arrow(records[name] / scale) for name in ("bid", "ask")}
            sizes = {name: to_arrow(_decimal(records[name])) for name in ("bid_size", "ask_size")}
            table = plain_table(to_arrow(start + offsets, TIME), **prices, **sizes)
            yield Batch(table, place, markets="dukascopy")
            done += len(records)


def _decimal(sizes: Array) -> Array:
    """The 2.06 that was meant by the float32 2.0599999, wherever there is such a number."""
    exact = sizes.astype(np.float64)
    rounded = exact.round(5)
    return np.where(rounded.astype(np.float32) == sizes, rounded, exact)
