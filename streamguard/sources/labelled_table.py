"""A finished table of labels and features, in Parquet or CSV, for `audit` and `evaluate`."""

import re
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamguard.core.arrow import concat, make_table, whole
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, RowError
from streamguard.sources.csv_parser import NULLS, NUMBER, STRING, CsvHead, find_head, read_columns
from streamguard.sources.raw_file import RawFile, blaming
from streamguard.ticks.batches import BATCH_ROWS
from streamguard.ticks.time_parser import TimeParser

_OWN_NAMES = ("t0", "t1", "symbol", "ret", "label", "split")  # These are found in any case.
_NUMBER = re.compile(r"[-+]?[$€£]?[\d.,' \xa0\u202f]*\d([eE][-+]?\d+)?|[-+]?inf", re.IGNORECASE)
_WHOLE = re.compile(r"-?\d+")
_TIME = re.compile(r".*\d.*\d:\d\d.*")


def read_labelled_table(path: Path) -> pa.Table:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    file = RawFile(path)
    with blaming(file):
        if file.start.startswith(b"PAR1"):
            with file.seekable() as source:
                return pq.ParquetFile(source).read()
        head = find_head(file, lambda names: sum(n.strip().lower() in _OWN_NAMES for n in names), 2)
        if head is None:
            raise InputError("this is no table in Parquet, or in CSV with the columns t0 and t1")
        return _read_csv(file, head)


def _read_csv(file: RawFile, head: CsvHead) -> pa.Table:
    columns: dict[int, tuple[str, pa.DataType]] = {}
    stamps: dict[str, TimeParser] = {}
    for at, name in enumerate(map(str.strip, head.names)):
        name = name.lower() if name.lower() in _OWN_NAMES else name
        cells = {row[at].strip() for row in head.sample if at < len(row)} - {*NULLS, head.names[at]}
        is_text = name in ("t0", "t1", "symbol") or not all(map(_NUMBER.fullmatch, cells))
        if name:
            columns[at] = name, STRING if is_text else NUMBER
        is_time = name in ("t0", "t1") or (name != "symbol" and any(map(_TIME.fullmatch, cells)))
        if is_time and not all(map(_WHOLE.fullmatch, cells)):
            stamps[name] = TimeParser()
    if len({name for name, _ in columns.values()}) < len(columns):
        raise InputError("two of the table's columns have the same name. Rename one")
    parts = []
    for batch in read_columns(file, head, columns, BATCH_ROWS, None):
        part = {name: whole(batch.table[name]) for name in batch.table.column_names}
        for name in part.keys() & {"t0", "t1", *stamps}:
            try:
                is_dated = name in stamps
                part[name] = (
                    stamps[name].read(part[name])
                    if is_dated
                    else convert(part[name], pa.int64(), "a time")
                )
            except RowError as error:
                raise InputError(
                    f"{batch.place(error.row)}: column '{name}': {error.problem}"
                ) from None
        parts.append(make_table(part))
    if not parts:
        raise InputError("the table has no rows")
    table = concat(parts)
    return make_table({name: _narrowed(name, whole(table[name])) for name in table.column_names})


def _narrowed(name: str, column: pa.Array) -> pa.Array:
    """Flags as booleans, and whole numbers as integers, as a data frame would have them."""
    if column.type == STRING:
        column = pc.utf8_trim_whitespace(column)
    if name != "symbol" and column.type in (STRING, NUMBER):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.bool_() if column.type == STRING else pa.int64())
    return column
