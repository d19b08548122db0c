"""Stored ticks read back as they first came in, for recovery, replay and rebuilding."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import Array, to_arrow, with_columns
from streamguard.spec.spec import Spec
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.prices import price_source

# These depend on when a tick arrived. The engine decides every other reason afresh.
_GIVEN_REASONS = (codes.FUTURE, codes.BACKLOG, codes.NO_QUOTES, codes.STANDBY, codes.BEHIND)
_EACH = np.arange(len(codes.REASONS))
_IS_VALID = np.isin(_EACH, (codes.ACCEPTED, codes.WIDE, codes.JUMP))
_IS_FAULTY = np.isin(_EACH, (*range(codes.MISSING, codes.LATE), codes.FUTURE))


def as_received(stored: pa.Table) -> pa.Table:
    """Stored rows without what the engine decided about them."""
    received = stored["time"]
    if "recv_time" in stored.column_names:
        received = pc.coalesce(stored["recv_time"], received)
    if "value" in stored.column_names:  # A value that came late counts from when it did.
        received = pc.if_else(
            to_arrow(values(stored, "kind") == codes.VALUE), stored["time"], received
        )
    reasons = values(stored, "reason")
    reasons = np.where(np.isin(reasons, _GIVEN_REASONS), reasons, np.int8(codes.ACCEPTED))
    ticks = with_columns(stored, recv_time=received, reason=to_arrow(reasons))
    return ticks.drop_columns(["time", "seq", "snapshot"])


def release_times(rows: pa.Table, clock: int, spec: Spec) -> tuple[Array, int]:
    """When each stored row of one symbol may first be read, and the clock after them all.

    That is its own time, but never before the clock at its arrival. A record of lost ticks
    takes effect at that clock, and a faulty quote no later than the next valid one. In this
    order, ticks give what they gave in order of arrival.
    """
    times, kinds, reasons = values(rows, "time"), values(rows, "kind"), values(rows, "reason")
    gives_price = kinds == price_source(spec).kind
    moves_clock = gives_price & _IS_VALID[reasons]
    clocks = np.maximum.accumulate(np.where(moves_clock, np.maximum(times, clock), clock))
    is_loss = (kinds == codes.LOSS) | (reasons == codes.BACKLOG)
    is_loss |= gives_price & (reasons == codes.BEHIND)
    release = np.where(is_loss, clocks, np.maximum(times, clocks))
    faulty = np.flatnonzero(gives_price & _IS_FAULTY[reasons])
    if len(faulty) and spec.cleaning is not None:
        valid = np.append(np.flatnonzero(moves_clock), len(rows) - 1)
        release[faulty] = np.minimum(release[faulty], clocks[valid[valid.searchsorted(faulty)]])
    return release, int(clocks[-1])
