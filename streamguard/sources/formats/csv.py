"""Plain ticks in CSV and its kin."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from streamguard.core.arrow import TEXT, TIME
from streamguard.core.errors import InputError, option
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import (
    NUMBER,
    STRING,
    WHOLE,
    CsvHead,
    find_head,
    first_row,
    not_utf8,
    read_columns,
)
from streamguard.sources.formats import unknown_format
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.column_names import column_option, known_columns, with_index_named
from streamguard.ticks.reader import TickReader
from streamguard.ticks.table_layout import holds_numbers, holds_words

_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?"
# Times that pyarrow can convert as it parses, which saves a pass over them.
_QUICK_TIMES = {
    _ISO + r"(Z|[+-]\d\d:\d\d)": TIME,
    _ISO: pa.timestamp("ns"),
    r"\d{1,19}": WHOLE,
}
_ENOUGH_NAMES = 3


def detect(file: RawFile) -> bool:
    return b"\0" not in file.start[:512]


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    head = _head(file, reader)
    with_times = {
        at for row in head.sample[:20] for at, cell in enumerate(row) if re.match(_ISO, cell)
    }
    head.names = with_index_named(head.names, with_times, reader.columns)
    layout = reader.select(head.names)
    roles = sorted(layout.roles.items())
    columns = {at: (head.names[at], _type_of(name, at, head)) for at, name in roles}
    reader.note_used("decimal")
    return read_columns(file, head, columns, rows, reader.decimal)


def _head(file: RawFile, reader: TickReader) -> CsvHead:
    def rating(names: list[str]) -> int:
        return known_columns(names, reader.columns)

    head = find_head(file, rating, _ENOUGH_NAMES)
    if reader.header is not None and (head is None or rating(head.names) < _ENOUGH_NAMES):
        names, head = reader.header.split(","), first_row(file, 2, fewest_numbers=1)
        if not head.width <= len(names) <= len(head.names):
            raise InputError(
                f"{option('header')} names {len(names)} columns, but line {head.skipped + 1} has "
                f"{head.width}. Name every one, in order"
            )
        reader.note_used("header")
        return replace(head, names=names + [""] * (len(head.names) - len(names)))
    if head is None:
        encoding = f" Also, {not_utf8()}." * ("\ufffd" in file.start[:-3].decode(errors="replace"))
        raise unknown_format(
            "no header names the columns. Ticks need time and symbol, then bid and ask or price "
            f"and size.{encoding} If the file has no header, name its columns in order, as in "
            f"{option('header', 'time,price,size')}. {column_option('time')} maps another name"
        )
    return head


def _type_of(name: str, at: int, head: CsvHead) -> pa.DataType:
    if holds_numbers(name):
        return NUMBER
    if name in ("time", "event_time"):
        sample = [row[at] for row in head.sample[:20] if at < len(row) and row[at]]
        for pattern, kind in _QUICK_TIMES.items():
            if sample and all(re.fullmatch(pattern, cell) for cell in sample):
                # Once it is in UTC, a local midnight would no longer show that it may be a date.
                return STRING if all("00:00:00" in cell for cell in sample) else kind
    return TEXT if holds_words(name) else STRING
