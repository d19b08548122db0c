"""Plain ticks in CSV and its kin."""

import re
from collections.abc import Iterator

import pyarrow as pa

from streamguard.core.arrow import TEXT, TIME
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NUMBER, STRING, WHOLE, CsvHead, find_head, read_columns
from streamguard.sources.formats import unknown_format
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.column_names import column_option, known_columns, with_index_named
from streamguard.ticks.reader import TickReader
from streamguard.ticks.schema import NUMBERS, WORDS

_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?"
# Times that pyarrow can convert as it parses, which saves a pass over them.
_QUICK_TIMES = {
    _ISO + r"(Z|[+-]\d\d:\d\d)": TIME,
    _ISO: pa.timestamp("ns"),
    r"[1-9]\d{9,18}": WHOLE,
}


def detect(file: RawFile) -> bool:
    return b"\0" not in file.start[:512]


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    head = find_head(file, lambda names: known_columns(names, reader.columns), enough=3)
    if head is None:
        raise unknown_format(
            "no header names the columns. Ticks need time and symbol, then bid and ask or price "
            f"and size; {column_option('time')} maps another name"
        )
    with_times = {
        at for row in head.sample[:20] for at, cell in enumerate(row) if re.match(_ISO, cell)
    }
    head.names = with_index_named(head.names, with_times, reader.columns)
    columns = {
        at: (head.names[at], _type_of(name, at, head))
        for name, at in reader.locate(head.names).items()
    }
    return read_columns(file, head, columns, rows, reader.decimal)


def _type_of(name: str, at: int, head: CsvHead) -> pa.DataType:
    if name in (*NUMBERS, "value"):
        return NUMBER
    if name in ("time", "event_time"):
        sample = [row[at] for row in head.sample[:20] if at < len(row) and row[at]]
        for pattern, kind in _QUICK_TIMES.items():
            if sample and all(re.fullmatch(pattern, cell) for cell in sample):
                return kind
    return TEXT if name in WORDS else STRING
