"""Plain ticks in Parquet."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.sources.batch import Batch, numbered
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.reader import TickReader
from streamguard.ticks.table_layout import holds_words


def detect(file: RawFile) -> bool:
    return file.start.startswith(b"PAR1")


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    with file.seekable() as source:
        metadata = pq.read_metadata(source)
        schema = metadata.schema.to_arrow_schema()
        layout = reader.select(reader.names_in(schema))
        wanted = [schema.field(at).name for at in layout.positions]
        words = [schema.field(at).name for at, name in layout.roles.items() if holds_words(name)]
        table = pq.ParquetFile(
            source, metadata=metadata, read_dictionary=words, pre_buffer=False, buffer_size=1 << 20
        )
        done = 0
        for batch in table.iter_batches(rows, columns=wanted, use_threads=False):
            place, done = numbered("row", done), done + len(batch)
            yield Batch(
                pa.Table.from_batches([batch]).select(wanted), place, done / metadata.num_rows
            )
