"""Plain ticks in Parquet."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.sources.batch import Batch
from streamguard.ticks import TickReader

MAGIC = b"PAR1"


def read(source: pa.NativeFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    metadata = pq.read_metadata(source)
    schema = metadata.schema.to_arrow_schema()
    found = {name: schema.names[at] for name, at in reader.locate(schema.names).items()}
    words = [found[name] for name in ("symbol", "source", "side") if name in found]
    file = pq.ParquetFile(
        source, metadata=metadata, read_dictionary=words, pre_buffer=False, buffer_size=1 << 20
    )
    done = 0
    for batch in file.iter_batches(rows, columns=list(found.values()), use_threads=False):
        first, done = done, done + len(batch)
        yield Batch(
            pa.Table.from_batches([batch]), partial(row_place, first), done / metadata.num_rows
        )


def row_place(first: int, row: int) -> str:
    return f"row {first + row + 1}"
