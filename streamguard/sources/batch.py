"""What a format's reader yields."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa


class Batch(NamedTuple):
    table: pa.Table  # plain ticks
    place: Callable[[int], str]  # where a row of the table is in the file, such as "line 12"
    share: float | None = None  # of the file read so far, where its position does not show it
