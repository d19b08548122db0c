"""TrueFX's monthly ticks: `EUR/USD,YYYYMMDD HH:MM:SS.mmm,bid,ask`, in UTC."""

import re
from collections.abc import Iterator

from streamguard.core.arrow import TEXT
from streamguard.core.errors import InputError, option
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NUMBER, STRING, first_row, read_columns, starts_bare
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.reader import TickReader

CLOCK = "the vendor's one stamp"
_TICK = re.compile(rb'(?m)^\s*"?[A-Z]{3}/[A-Z]{3}\W{1,3}\d{8} \d\d:\d\d')
_COLUMNS = {0: ("symbol", TEXT), 1: ("time", STRING), 2: ("bid", NUMBER), 3: ("ask", NUMBER)}


def detect(file: RawFile) -> bool:
    return starts_bare(file, _TICK)


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    head = first_row(file, 3)
    if head.width != len(_COLUMNS):
        raise InputError(
            f"TrueFX's rows are pair, time, bid and ask. For others use {option('format', 'csv')}"
        )
    batches = read_columns(file, head, _COLUMNS, rows, reader.decimal)
    return (batch._replace(markets="truefx") for batch in batches)
