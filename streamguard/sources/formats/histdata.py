"""HistData's generic ASCII ticks: `YYYYMMDD HHMMSSmmm,bid,ask,volume`."""

import re
from collections.abc import Iterator
from typing import Any

from streamguard.core.errors import InputError
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NUMBER, STRING, first_row, read_columns, starts_bare
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.reader import TickReader

CLOCK = "the vendor's one stamp"
_VENDORS_NAME = re.compile(r"(?:DAT|HISTDATA_COM)_[A-Z]+_([A-Z0-9]+)_")
_PAIR_AND_DATE = re.compile(r"([A-Z]{6})_\d{4}")
_TICK = re.compile(rb'(?m)^\s*"?\d{8} \d{9}"?[,;\t|]')


def detect(file: RawFile) -> bool:
    return bool(_VENDORS_NAME.match(file.name)) or starts_bare(file, _TICK)


def facts(file: RawFile) -> dict[str, Any]:
    name = _VENDORS_NAME.match(file.name) or _PAIR_AND_DATE.match(file.name)
    # The vendor keeps to Eastern Standard Time in summer too.
    return {"timezone": "UTC-05:00", "symbol": name and name[1]}


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    head = first_row(file, 3)
    if head.width != 4 or not re.fullmatch(r"\d{8} \d{9}", head.names[0].strip()):
        raise InputError("of HistData's layouts, only generic ASCII ticks are supported")
    columns = {0: ("time", STRING), 1: ("bid", NUMBER), 2: ("ask", NUMBER)}
    return read_columns(file, head, columns, rows, reader.decimal)
