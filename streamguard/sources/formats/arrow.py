"""Plain ticks in an Arrow IPC file (Feather) or stream."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from streamguard.sources.batch import Batch, numbered
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.reader import TickReader

_FILE_MAGIC, _STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"


def detect(file: RawFile) -> bool:
    return file.start.startswith((_FILE_MAGIC, _STREAM_MAGIC))


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    with file.seekable() as source:
        if file.start.startswith(_FILE_MAGIC):
            indexed = pa.ipc.open_file(source)
            parts = map(indexed.get_batch, range(indexed.num_record_batches))
        else:
            parts = pa.ipc.open_stream(source)
        done = 0
        for table in _resized(parts, rows):
            table = table.select(reader.select(reader.names_in(table.schema)).positions)
            table.validate(full=True)  # Its buffers are used as they are, so damage could crash.
            yield Batch(table, numbered("row", done))
            done += len(table)


def _resized(parts: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """Collectors write a few ticks to a batch, and data frames all of them."""
    held, count = [], 0
    for part in parts:
        for start in range(0, len(part), rows):
            held.append(part.slice(start, rows))
            count += len(held[-1])
            if count >= rows:
                yield pa.Table.from_batches(held)
                held, count = [], 0
    if held:
        yield pa.Table.from_batches(held)
