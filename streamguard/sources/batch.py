"""What a format's reader yields."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from streamguard.core.arrow import Array

Place: TypeAlias = Callable[[int], str]  # where a row of a table is in its file, such as "line 12"


class Batch(NamedTuple):
    table: pa.Table  # plain ticks
    place: Place
    share: float | None = None  # of the file read so far, where its position does not show it
    markets: tuple[Array, list[str]] | str | None = None  # for each row, or one for all


def numbered(noun: str, rows_before: int) -> Place:
    return lambda row: f"{noun} {rows_before + row + 1}"


def by_way_of(origins: Array, place: Place) -> Place:
    """The places of a table whose row n was made from row `origins[n]` of another."""
    return partial(_origin, origins, place)


def _origin(origins: Array, place: Place, row: int) -> str:
    return place(int(origins[row]))
