"""Stored ticks read back as they first came in, for recovery, replay and rebuilding."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard import codes
from streamguard.columns import to_arrow, to_numpy, with_columns
from streamguard.store.head import Head
from streamguard.store.segments import read_segment
from streamguard.ticks import values

# These depend on when a tick arrived. The engine decides every other reason afresh.
_GIVEN_REASONS = (codes.FUTURE, codes.BACKLOG, codes.NO_QUOTES)


def stored_ticks(root: Path, head: Head, after: int, until: int) -> Iterator[pa.Table]:
    """The rows that snapshots `after + 1` to `until` added, each symbol's in order of arrival."""
    for segment in head.segments_of("ticks"):
        if segment.first_snapshot > until or segment.last_snapshot <= after:
            continue
        rows = read_segment(root, segment)
        snapshots = to_numpy(rows["snapshot"])
        wanted = (snapshots > after) & (snapshots <= until)
        if wanted.any():
            yield (rows if wanted.all() else rows.filter(to_arrow(wanted))).combine_chunks()


def as_received(stored: pa.Table) -> pa.Table:
    """Stored rows without what the engine decided about them."""
    received = stored["time"]
    if "recv_time" in stored.column_names:
        received = pc.coalesce(stored["recv_time"], received)
    reasons = values(stored, "reason")
    reasons = np.where(np.isin(reasons, _GIVEN_REASONS), reasons, np.int8(codes.ACCEPTED))
    ticks = with_columns(stored, recv_time=received, reason=to_arrow(reasons))
    return ticks.drop_columns(["time", "seq", "snapshot"])
