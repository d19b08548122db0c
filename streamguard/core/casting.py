"""Casts of Arrow columns whose errors name the row at fault."""

import re
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from streamguard.core.errors import RowError


def first_text(column: pa.Array | pa.ChunkedArray) -> str:
    """The first value as text, or nothing if it cannot be written as text."""
    with suppress(pa.ArrowException, IndexError, UnicodeError):
        known = column.drop_null() if column.null_count else column
        return known[:1].cast(pa.string())[0].as_py().strip()
    return ""


def shown(column: pa.Array, row: int) -> str:
    cell = column[row : row + 1]
    try:
        return repr(cell.cast(pa.string())[0].as_py()[:60])
    except pa.ArrowException:
        return f"a value of type {column.type}"


def convert(column: pa.Array, kind: pa.DataType, meaning: str) -> pa.Array:
    """A checked cast, whose error names the first row that it fails on."""
    try:
        return column.cast(kind)
    except pa.ArrowException:
        row = first_failing_row(column, lambda part: part.cast(kind))
        raise RowError(row, f"{shown(column, row)} is not {meaning}") from None


def first_failing_row(column: pa.Array, attempt: Callable[[pa.Array], object]) -> int:
    """Find by halving the row that Arrow's error is about, since its message does not say."""
    start, stop = 0, len(column)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            attempt(column[start:middle])
            start = middle
        except pa.ArrowException:
            stop = middle
    return start


def without_row(error: Exception) -> str:
    """The JSON parser's message. Its row number counts from a block's start, and would mislead."""
    return re.sub(r"[.]? in row \d+", "", str(error))
