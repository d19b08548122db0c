"""The levels of the book that are stored with each quote, as a matrix."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, frozen, to_numpy, whole
from streamguard.core.jit import kernel


def list_parts(ticks: pa.Table, name: str) -> tuple[Array, Array]:
    """The offsets and the values of a column of lists, which may be absent."""
    if name not in ticks.column_names:
        return np.zeros(len(ticks) + 1, np.int64), frozen(np.empty(0))
    lists = whole(ticks[name])
    offsets = np.frombuffer(lists.buffers()[1], np.int32, len(lists) + 1, 4 * lists.offset)
    return offsets.astype(np.int64), frozen(to_numpy(lists.values))


def read_levels(ticks: pa.Table, wanted: Sequence[tuple[str, int]]) -> Array:
    """[row, position in `wanted`] for pairs of a column and a level. NaN where there is none."""
    found = np.empty((len(ticks), len(wanted)))
    for column in dict.fromkeys(name for name, _ in wanted):
        own = [(at, level - 1) for at, (name, level) in enumerate(wanted) if name == column]
        _spread_out(*list_parts(ticks, column), np.array(own), found)
    return found


@kernel
def _spread_out(offsets: Array, values: Array, wanted: Array, found: Array) -> None:
    for row in range(len(found)):
        start, stop = offsets[row], offsets[row + 1]
        for each in range(len(wanted)):
            at = start + wanted[each, 1]
            found[row, np.uint64(wanted[each, 0])] = values[np.uint64(at)] if at < stop else np.nan
