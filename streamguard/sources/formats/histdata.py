"""HistData's generic ASCII ticks: `YYYYMMDD HHMMSSmmm,bid,ask,volume`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from streamguard.core.arrow import TIME, Array, to_arrow, to_numpy, with_columns
from streamguard.core.errors import InputError
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NUMBER, STRING, first_row, read_columns, starts_bare
from streamguard.sources.formats.histdata_clock import HistDataClock
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import complete, placing
from streamguard.ticks.reader import TickReader
from streamguard.ticks.time_parser import TimeParser

CLOCK = "the vendor's one stamp"
_VENDORS_NAME = re.compile(r"(?:DAT|HISTDATA_COM)_[A-Z]+_([A-Z0-9]+)_")
_PAIR_AND_DATE = re.compile(r"([A-Z]{6})_\d{4}")
_TICK = re.compile(rb'(?m)^\s*"?\d{8} \d{9}"?[,;\t|]')
_COLUMNS = {0: ("time", STRING), 1: ("bid", NUMBER), 2: ("ask", NUMBER)}
_ROWS_AHEAD = 1 << 15


def detect(file: RawFile) -> bool:
    return bool(_VENDORS_NAME.match(file.name)) or starts_bare(file, _TICK)


def facts(file: RawFile) -> dict[str, Any]:
    name = _VENDORS_NAME.match(file.name) or _PAIR_AND_DATE.match(file.name)
    return {"symbol": name and name[1]}


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    head = first_row(file, 3)
    if head.width != 4 or not re.fullmatch(r"\d{8} \d{9}", head.names[0].strip()):
        raise InputError("of HistData's layouts, only generic ASCII ticks are supported")

    def ahead() -> Iterator[Array]:
        # In a file of its own, so that the position of `file` stays that of the ticks.
        times = read_columns(replace(file), head, {0: _COLUMNS[0]}, _ROWS_AHEAD, reader.decimal)
        yield from map(_local_times, times)

    clock = HistDataClock(facts(file)["symbol"] or reader.symbol or "", ahead())
    for batch in read_columns(file, head, _COLUMNS, rows, reader.decimal):
        if reader.timezone is None:
            times = to_arrow(clock.as_utc(_local_times(batch)), TIME)
            batch = batch._replace(table=with_columns(batch.table, time=times))
            reader.stamps.zone_used = clock.zone
        yield batch._replace(markets="histdata")
    clock.finish()


def _local_times(batch: Batch) -> Array:
    with placing(batch.place, "time"):
        return to_numpy(TimeParser().read(complete(batch, "time")))
