"""Arrow columns to NumPy and back, without copying where that is possible.

These work on buffers because `pyarrow.array` and `to_numpy` import pandas wherever it is
installed, which takes longer than ingesting a million ticks.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamguard.core.errors import InputError

Array: TypeAlias = NDArray[Any]
TIME = pa.timestamp("ns", "UTC")
TEXT = pa.dictionary(pa.int32(), pa.string())


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def present(column: pa.Array | pa.ChunkedArray) -> Array:
    """True where a column is not null."""
    if isinstance(column, pa.ChunkedArray) or pa.types.is_null(column.type):
        return to_mask(column.is_valid())
    if column.null_count == 0:
        return np.ones(len(column), bool)
    return _flags(column.buffers()[0], column)


def to_mask(column: pa.Array | pa.ChunkedArray) -> Array:
    """Booleans, with null as false."""
    array = whole(column)
    if len(array) == array.null_count:
        return np.zeros(len(array), bool)
    flags = _flags(array.buffers()[1], array)
    return flags & present(array) if array.null_count else flags


def _flags(bitmap: pa.Buffer, column: pa.Array) -> Array:
    first, skipped = divmod(column.offset, 8)
    bits = np.frombuffer(bitmap, np.uint8)[first:]
    return np.unpackbits(bits, count=skipped + len(column), bitorder="little")[skipped:].view(bool)


def to_numpy(column: pa.Array | pa.ChunkedArray, null: float = 0) -> Array:
    """A read-only view of numbers, times (as int64) or a dictionary's codes."""
    array = whole(column)
    if pa.types.is_dictionary(array.type):
        array = array.indices
    letter = "u" if pa.types.is_unsigned_integer(array.type) else "i"
    letter = "f" if pa.types.is_floating(array.type) else letter
    dtype = np.dtype(f"{letter}{array.type.byte_width}")
    if len(array) == 0:
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    values.setflags(write=False)
    return np.where(present(array), values, dtype.type(null)) if array.null_count else values


def frozen(values: Array, dtype: Any = None) -> Array:
    """A contiguous read-only view. numba compiles anew for each other kind of array."""
    view = np.ascontiguousarray(values, dtype).view()
    view.setflags(write=False)
    return view


def to_arrow(
    values: Array, kind: pa.DataType | None = None, valid: Array | None = None
) -> pa.Array:
    """An Arrow column over the same memory. `valid` is false where it is to be null."""
    has_nulls = valid is not None and np.count_nonzero(valid) < len(valid)
    bitmap = pa.py_buffer(_bits(valid)) if has_nulls else None
    data = _bits(values) if values.dtype == bool else np.ascontiguousarray(values)
    kind = kind or pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [bitmap, pa.py_buffer(data)])


def reader_of(data: bytes | memoryview) -> pa.BufferReader:
    """For Arrow's threaded readers, over memory of Arrow's own.

    Their threads let go of the input after the call has returned. For Python's memory that takes
    the GIL, which aborts a process that has begun to exit (Arrow issue 34314).
    """
    if isinstance(data, memoryview) and isinstance(data.obj, pa.Buffer):
        start = pa.py_buffer(data).address - data.obj.address
        return pa.BufferReader(data.obj.slice(start if len(data) else 0, len(data)))
    copy = pa.allocate_buffer(len(data))
    memoryview(copy).cast("B")[:] = data
    return pa.BufferReader(copy)


def nan_as_null(values: Array) -> pa.Array:
    return to_arrow(values, valid=values == values)


def to_text(codes: Array, words: Sequence[str], valid: Array | None = None) -> pa.Array:
    """A text column from positions in a list of words."""
    indices = to_arrow(codes.astype(np.int32, copy=False), valid=valid)
    dictionary = _fixed_dictionary(words) if isinstance(words, tuple) else _strings(words)
    return pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)


def _strings(words: Sequence[str]) -> pa.Array:
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


_fixed_dictionary = lru_cache(8)(_strings)


def from_text(column: pa.Array | pa.ChunkedArray) -> tuple[Array, list[str]]:
    """Codes (-1 for null) and the distinct words that they stand for."""
    array = whole(column)
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    return to_numpy(array, null=-1), array.dictionary.to_pylist()


def with_columns(table: pa.Table, **columns: pa.Array) -> pa.Table:
    """The table with these columns added or replaced."""
    return make_table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def make_table(columns: dict[str, Any]) -> pa.Table:
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """Tables end to end. A column that some lack is null in their rows."""
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="default")


def _bits(flags: Any) -> Array:
    return np.packbits(flags, bitorder="little")


def as_arrow(table: Any) -> pa.Table:
    """An Arrow table from Arrow, pandas, Polars, a dict of columns or a list of dicts."""
    try:
        if isinstance(table, pa.Table):
            return table
        if isinstance(table, list):
            names = dict.fromkeys(name for row in table for name in row)
            return pa.table({name: [row.get(name) for row in table] for name in names})
        return pa.table(table)
    except (pa.ArrowException, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"this {type(table).__name__} is not a table of Arrow, pandas or Polars: {error}"
        ) from None


def rows_by_code(codes: Array) -> list[Array]:
    """The rows that have each code, in order."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []
