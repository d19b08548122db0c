"""Arrow IPC in a message: measured before it is read, and cut to size before it is sent.

A few bytes of Arrow can stand for gigabytes, by compression or by repeating one value, and pyarrow
has no limit on what it allocates. So the sizes are first taken from the format's own metadata,
which is FlatBuffers. The field numbers here are those of Message.fbs, Schema.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import TEXT
from streamguard.core.errors import InputError
from streamguard.core.limits import MAX_MESSAGE_TICKS

STARTS = (b"\xff\xff\xff\xff", b"ARROW1")
MAX_EXPANDED_BYTES = 128 << 20
_SCHEMA, _DICTIONARY, _BATCH = 1, 2, 3
_BYTES_PER_VALUE = 8  # Nulls and flags take little or none, until they are cast.
_BYTES_PER_ARRAY = 1024
_SMALL_SCHEMA_BYTES = 4096  # It cannot expand much, and a walk would cost more than reading it.
_SHARED_DICTIONARY_BYTES = 8192
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class _FlatTable:
    def __init__(self, data: Any, pointer: int = 0) -> None:
        self.data = data
        self._start = pointer + self._number("<I", pointer)
        self._slots = self._start - self._number("<i", self._start)

    def _number(self, form: str, at: int) -> int:
        return int(struct.unpack_from(form, self.data, at)[0])

    def place(self, field: int) -> int:
        """Where a field is, or 0 if it is absent."""
        slot = 4 + 2 * field
        offset = slot < self._number("<H", self._slots) and self._number("<H", self._slots + slot)
        return offset and self._start + offset

    def number(self, field: int, form: str) -> int:
        return (at := self.place(field)) and self._number(form, at)

    def table(self, field: int) -> "_FlatTable":
        return _FlatTable(self.data, self.place(field))

    def _vector(self, field: int) -> tuple[int, int]:
        if not (at := self.place(field)):
            return 0, 0
        start = at + self._number("<I", at)
        return start + 4, self._number("<I", start)

    def words(self, field: int, each: int) -> tuple[int, ...]:
        """A vector of structs that have `each` 64-bit words."""
        start, count = self._vector(field)
        return struct.unpack_from(f"<{count * each}Q", self.data, start)

    def tables(self, field: int) -> Iterator["_FlatTable"]:
        start, count = self._vector(field)
        return (_FlatTable(self.data, start + 4 * number) for number in range(count))


def require_few(ticks: int) -> None:
    if ticks > MAX_MESSAGE_TICKS:
        raise InputError(f"it has {ticks:,} ticks, and the limit is {MAX_MESSAGE_TICKS:,}")


def read(payload: bytes) -> tuple[pa.Table, int]:
    """The table, and about how many bytes it takes once its values are written out."""
    is_file = payload.startswith(b"ARROW1")
    try:
        size = _total(_file_sizes(payload) if is_file else _stream_sizes(payload))
        opener = pa.ipc.open_file if is_file else pa.ipc.open_stream
        table = opener(pa.BufferReader(payload), options=_READ_OPTIONS).read_all()
        require_few(len(table))
        table.validate()
        columns = (at for at, kind in enumerate(table.schema.types) if not _is_flat(kind))
        size = _total((n for at in columns for c in table[at].chunks for n in _repeats(c)), size)
        table.validate(full=True)
        for position, field in enumerate(table.schema):
            # Polars writes its categories as views, which pyarrow cannot decode.
            if getattr(field.type, "value_type", None) == pa.string_view():
                table = table.set_column(position, field.name, table[position].cast(TEXT))
    except (pa.ArrowException, OSError, EOFError, UnicodeDecodeError, struct.error) as error:
        raise InputError(f"it is not a whole Arrow batch: {error}") from None
    return table, size


def _total(sizes: Iterator[int], total: int = 0) -> int:
    for size in sizes:
        if (total := total + size) > MAX_EXPANDED_BYTES:
            raise InputError(
                f"it expands to over the limit of {MAX_EXPANDED_BYTES:,} bytes. Send less at once"
            )
    return total


def _stream_sizes(payload: bytes) -> Iterator[int]:
    for message in pa.ipc.MessageReader.open_stream(pa.BufferReader(payload)):
        if message.type != "schema" or message.metadata.size > _SMALL_SCHEMA_BYTES:
            yield from _message_sizes(message)


def _file_sizes(payload: bytes) -> Iterator[int]:
    (length,) = struct.unpack_from("<I", payload, len(payload) - 10)
    footer, whole = _FlatTable(payload[-10 - length : -10]), pa.py_buffer(payload)
    yield from _schema_sizes(footer.table(1))
    for start in footer.words(2, 3)[::3] + footer.words(3, 3)[::3]:
        yield from _message_sizes(pa.ipc.read_message(whole.slice(min(start, len(payload)))))


def _message_sizes(message: pa.ipc.Message) -> Iterator[int]:
    root = _FlatTable(message.metadata.to_pybytes())
    kind, header = root.number(1, "<B"), root.table(2)
    if kind == _SCHEMA:
        yield from _schema_sizes(header)
    elif kind in (_DICTIONARY, _BATCH):
        batch = header if kind == _BATCH else header.table(1)
        require_few(batch.number(0, "<q") if kind == _BATCH else 0)
        lengths, buffers = batch.words(1, 2)[::2], batch.words(2, 2)
        sizes = list(buffers[1::2])
        # A compressed buffer starts with its full length. Old writers said so in other metadata.
        if batch.place(3) or b"ARROW:experimental_compression" in root.data:
            starts = [start for start, size in zip(buffers[::2], sizes, strict=True) if size]
            sizes += [max(struct.unpack_from("<q", message.body, at)[0], 0) for at in starts]
        yield max(sum(sizes), _BYTES_PER_VALUE * sum(lengths)) + _BYTES_PER_ARRAY * len(lengths)


def _schema_sizes(schema: _FlatTable) -> Iterator[int]:
    """Each field and note may point at the same text, as long as the whole schema."""
    if len(schema.data) > _SMALL_SCHEMA_BYTES:
        yield from (len(schema.data) for _ in schema.tables(2))
        unseen = [schema.tables(1)]
        while unseen:
            for field in unseen.pop():
                yield from (len(schema.data) for _ in field.tables(6))
                yield len(schema.data)
                unseen.append(field.tables(5))


def _is_flat(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) or kind == pa.string())


def _repeats(array: pa.Array) -> Iterator[int]:
    """The bytes that an array's values take where they share memory."""
    kind, types = array.type, pa.types
    if isinstance(array, pa.ExtensionArray):
        yield from _repeats(array.storage)
    elif types.is_dictionary(kind) and not types.is_nested(kind.value_type):
        words = array.dictionary
        widest = sum(_repeats(words)) + words.nbytes
        if widest * len(array) > 1 << 20:  # The exact width is worth finding.
            _total(iter([widest]))
            words.validate(full=True)
            widest = pc.max(pc.binary_length(words.cast(pa.large_string()))).as_py() or 0
        yield widest * len(array)
    elif types.is_string_view(kind) or types.is_binary_view(kind):
        if len(array):
            yield int(np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array))[::4].sum())
    elif isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        yield from _repeats(array.values)
    elif types.is_struct(kind):
        for position in range(kind.num_fields):
            yield from _repeats(array.field(position))
    elif types.is_nested(kind) or types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        raise InputError(f"a message cannot have a column of the type {str(kind)[:100]}")


def cut(ticks: pa.Table, most_bytes: int) -> Iterator[pa.Table]:
    """Parts whose columns take at most so many bytes. A row that takes more is a part by itself."""
    ticks = ticks.combine_chunks()
    for position, column in enumerate(ticks.columns):
        is_coded = pa.types.is_dictionary(column.type)
        # Each part would carry the whole of a dictionary.
        if is_coded and column.chunk(0).dictionary.nbytes > min(
            _SHARED_DICTIONARY_BYTES, most_bytes // 8
        ):
            name = ticks.column_names[position]
            ticks = ticks.set_column(position, name, column.cast(pa.string()))
    return _parts(ticks, most_bytes)


def _parts(ticks: pa.Table, most_bytes: int) -> Iterator[pa.Table]:
    if len(ticks) <= 1 or (size := ticks.nbytes) <= most_bytes:
        yield ticks
        return
    rows = max(int(0.9 * len(ticks) * most_bytes / size), 1)
    for start in range(0, len(ticks), rows):
        yield from _parts(ticks.slice(start, rows), most_bytes)
