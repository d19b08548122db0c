"""Plain ticks as one JSON object a line."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.json as arrow_json

from streamguard.core.arrow import reader_of
from streamguard.core.casting import without_row
from streamguard.core.errors import InputError
from streamguard.core.limits import MAX_LINE_BYTES
from streamguard.sources.batch import Batch
from streamguard.sources.lines import line_place, numbered_blocks, numbered_lines, require_short
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.reader import TickReader

_BYTES_PER_ROW = 60


def detect(file: RawFile) -> bool:
    return re.match(rb'\s*(\[\s*)?\{\s*"', file.start) is not None


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    if file.start.lstrip().startswith(b"["):
        raise InputError("this is one JSON array. Write it as JSON lines, with one tick a line")
    for first_line, block in numbered_blocks(file, rows * _BYTES_PER_ROW):
        if re.search(rb"\S", block):
            yield Batch(_parse(block, first_line), partial(line_place, block, first_line))


def _parse(block: memoryview, first_line: int) -> pa.Table:
    texts = _text_fields(block)
    try:
        table = _read(block, texts)
    except pa.ArrowException as error:
        raise _unreadable(numbered_lines(block, first_line), texts, error) from None
    if guessed := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
        # pyarrow drops the offset from text that it takes for a time.
        table = _read(block, texts + guessed)
    return table


def _text_fields(block: memoryview) -> list[str]:
    with suppress(msgspec.DecodeError, UnicodeError):
        line = bytes(block[:MAX_LINE_BYTES]).lstrip().partition(b"\n")[0]
        first = msgspec.json.decode(line, type=dict)
        return [name for name, value in first.items() if isinstance(value, str)]
    return []


def _read(block: bytes | memoryview, texts: list[str]) -> pa.Table:
    return arrow_json.read_json(
        reader_of(block),
        arrow_json.ReadOptions(block_size=MAX_LINE_BYTES),
        arrow_json.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(texts, pa.string()))),
    )


def _unreadable(lines: list[tuple[int, bytes]], texts: list[str], error: Exception) -> InputError:
    def fails(last: int) -> bool:
        with suppress(pa.ArrowException):
            return _read(b"\n".join(line for _, line in lines[: last + 1]), texts) is None
        return True

    require_short(lines)
    number = lines[bisect_left(range(len(lines) - 1), True, key=fails)][0]
    return InputError(f"line {number}: {without_row(error)}")
