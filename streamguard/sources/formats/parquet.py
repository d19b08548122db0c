"""Plain ticks in Parquet."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.sources.batch import Batch, numbered
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.reader import TickReader
from streamguard.ticks.schema import WORDS


def detect(file: RawFile) -> bool:
    return file.start.startswith(b"PAR1")


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    with file.seekable() as source:
        metadata = pq.read_metadata(source)
        schema = metadata.schema.to_arrow_schema()
        positions = reader.locate(reader.names_in(schema))
        found = {name: schema.field(at).name for name, at in positions.items()}
        words = [found[name] for name in WORDS if name in found]
        table = pq.ParquetFile(
            source, metadata=metadata, read_dictionary=words, pre_buffer=False, buffer_size=1 << 20
        )
        done, wanted = 0, list(dict.fromkeys(found.values()))
        for batch in table.iter_batches(rows, columns=wanted, use_threads=False):
            place, done = numbered("row", done), done + len(batch)
            yield Batch(pa.Table.from_batches([batch]), place, done / metadata.num_rows)
