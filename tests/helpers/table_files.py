"""Plain ticks as files."""

import pyarrow as pa
import pyarrow.parquet as pq
from support import (
    table,
)


def as_parquet(path, ticks):
    pq.write_table(
        table(ticks).cast(table(ticks).schema.set(0, pa.field("time", pa.timestamp("ns")))), path
    )
    return path
