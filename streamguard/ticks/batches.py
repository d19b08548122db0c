"""Tables of ticks, whose columns are those of `ticks.schema`."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TIME,
    Array,
    from_text,
    make_table,
    to_arrow,
    to_numpy,
    to_text,
)
from streamguard.ticks import codes

BATCH_ROWS = 1 << 19  # Ticks move in batches of about this many.


def values(ticks: pa.Table, name: str, absent: int = 0) -> Array:
    """An integer or time column of ticks, whether or not the table has it."""
    if name in ticks.column_names:
        return to_numpy(ticks[name], null=absent)
    return np.full(len(ticks), absent, np.int8 if name in ("kind", "reason", "side") else np.int64)


def sort_times(ticks: pa.Table) -> Array:
    """What ticks are ordered by: receive time, or `release` for those read back from a store."""
    times = to_numpy(ticks["release" if "release" in ticks.column_names else "recv_time"])
    if "factor" in ticks.column_names:  # An adjustment goes before the ticks that share its time.
        return np.asarray(times - (values(ticks, "kind") == codes.ADJUSTMENT))
    return times


def in_time_order(ticks: pa.Table) -> pa.Table:
    """The ticks, sorted stably."""
    times = sort_times(ticks)
    if (times[1:] >= times[:-1]).all():
        return ticks
    return ticks.take(to_arrow(np.argsort(times, kind="stable")))


def losses(symbols: list[str], time: int, lost: int = 0) -> pa.Table:
    """Rows that record, in each symbol's stream, that `lost` ticks (0 if unknown) went missing."""
    count = len(symbols)
    return make_table(
        {
            "symbol": to_text(np.arange(count), symbols),
            "recv_time": to_arrow(np.full(count, time), TIME),
            "kind": to_arrow(np.full(count, codes.LOSS, np.int8)),
            "lost": to_arrow(np.full(count, lost)),
        }
    )


def first_of_each(ticks: pa.Table) -> pa.Table:
    """The first tick of each symbol and kind."""
    streams = len(codes.KINDS) * from_text(ticks["symbol"])[0] + values(ticks, "kind")
    return ticks.take(to_arrow(np.unique(streams, return_index=True)[1]))


def symbols_in(ticks: pa.Table) -> list[str]:
    positions, words = from_text(ticks["symbol"])
    return [words[code] for code in np.flatnonzero(np.bincount(positions, minlength=1)).tolist()]
