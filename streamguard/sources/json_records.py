"""A vendor's JSON records, whose fields are known, as typed columns."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from streamguard.core.arrow import reader_of, to_arrow, to_numpy
from streamguard.core.casting import first_failing_row, without_row
from streamguard.core.errors import InputError
from streamguard.core.limits import MAX_LINE_BYTES
from streamguard.sources.batch import Batch, Place, numbered
from streamguard.sources.lines import line_place, numbered_blocks, numbered_lines, require_short
from streamguard.sources.raw_file import RawFile

_BYTES_PER_ROW = 30


def read_records(file: RawFile, schema: pa.Schema, rows: int) -> Iterator[Batch]:
    """Nested fields become columns such as `data.s`. They are null where a record lacks them."""
    for block, first_line, place in _blocks(file, rows * _BYTES_PER_ROW):
        if re.search(rb"\S", block):
            try:
                table = _parse(block, schema)
            except pa.ArrowException as error:
                raise _unreadable(block, first_line, place, schema, error) from None
            yield Batch(table.flatten(), place)


def _blocks(file: RawFile, size: int) -> Iterator[tuple[bytes | memoryview, int, Place]]:
    """Blocks with one record to a line, also where the file spreads each over indented lines."""
    if not re.match(rb"\s*\{\r?\n", file.start):
        for first_line, block in numbered_blocks(file, size):
            yield block, first_line, partial(line_place, block, first_line)
        return
    rest, done = b"", 0
    for _, block in numbered_blocks(file, size):
        text = rest + bytes(block).replace(b"\r", b"")
        head, end, rest = text.rpartition(b"\n}")
        records = (head + end).replace(b"\n ", b" ").replace(b"\n\t", b" ").replace(b"\n}", b"}")
        yield records, done + 1, numbered("record", done)
        done += text.count(b"\n}")
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"record {done + 1}: it is over the limit of {MAX_LINE_BYTES:,} bytes")
    if rest.strip():
        raise InputError(f"record {done + 1}: the file is cut short here")


def _parse(block: bytes | memoryview, schema: pa.Schema) -> pa.Table:
    return arrow_json.read_json(
        reader_of(block),
        arrow_json.ReadOptions(block_size=MAX_LINE_BYTES),
        arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    )


def _unreadable(
    block: bytes | memoryview, first_line: int, place: Place, schema: pa.Schema, error: Exception
) -> InputError:
    def parse(rows: pa.Array) -> None:
        _parse(b"\n".join(lines[row][1] for row in to_numpy(rows).tolist()), schema)

    lines = numbered_lines(memoryview(block), first_line)
    require_short(lines)
    row = first_failing_row(to_arrow(np.arange(len(lines))), parse)
    return InputError(
        f"{place(row)}: it is not a whole record of this format: {without_row(error)[:200]}"
    )
