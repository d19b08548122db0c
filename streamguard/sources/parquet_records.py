"""A vendor's Parquet files, which are told from anyone's table by their columns."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.core.errors import InputError
from streamguard.sources.batch import Batch, numbered
from streamguard.sources.raw_file import RawFile


def parquet_schema(file: RawFile) -> pa.Schema:
    """It has no columns if the file is not Parquet."""
    if not file.start.startswith(b"PAR1"):
        return pa.schema([])
    with file.seekable() as source:
        try:
            return pq.read_schema(source)
        except UnicodeError:
            raise InputError("the file is damaged: a column's name is not text") from None


def read_parquet(file: RawFile, names: list[str], rows: int) -> Iterator[Batch]:
    """No batch is empty."""
    with file.seekable() as source:
        table, done = pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20), 0
        for batch in filter(len, table.iter_batches(rows, columns=names, use_threads=False)):
            place, done = numbered("row", done), done + len(batch)
            yield Batch(pa.Table.from_batches([batch]), place, done / table.metadata.num_rows)
