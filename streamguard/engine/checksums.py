"""Checksums that tell a repeat from another tick with the same number.

Each depends on its own row alone, so neither batches nor absent columns change it.
"""

from zlib import crc32

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, to_numpy
from streamguard.engine.levels import list_parts
from streamguard.ticks.batches import values
from streamguard.ticks.book_messages import SIDES
from streamguard.ticks.schema import NUMBERS

_ODD = 0x2545F4914F6CDD1D


def _mixed(bits: Array) -> Array:
    """Round prices differ only in their high bits, which a product alone would lose."""
    bits = (bits ^ (bits >> 32)) * _ODD
    return bits ^ (bits >> 29)


def of_levels(offsets: Array, levels: Array) -> Array:
    """For one side as `list_parts` gives it. The order of a row's levels does not matter."""
    bits = levels[offsets[0] : offsets[-1]].view(np.int64)
    sums = np.zeros(len(bits) // 2 + 1, np.int64)
    np.cumsum(_mixed(_mixed(bits[::2]) + bits[1::2]), out=sums[1:])
    return np.diff(sums[(offsets - offsets[0]) // 2])


def of_ticks(ticks: pa.Table) -> Array:
    """Of everything but the times at which they were received."""
    positions, symbols = from_text(ticks["symbol"])
    sums = np.array([crc32(symbol.encode()) for symbol in symbols], np.int64)[positions]
    parts = [values(ticks, name, absent=0) for name in ("source_seq", "event_time", "last_update")]
    parts += [of_levels(*list_parts(ticks, side)) for side in SIDES]
    for name in NUMBERS:
        given = to_numpy(ticks[name], null=np.nan) if name in ticks.column_names else np.zeros(1)
        parts.append(np.nan_to_num(given).view(np.int64))
    for part in parts:
        sums = _mixed(sums + part)
    return sums
