"""External values, such as funding rates or revised figures, as rows in the stream of ticks.

A plain value has `name`, `known_at` and `value`, and optionally the `symbol` that it is for and
the `time` that it describes. Inside streamguard its `symbol` is its name, its `owner` is the
symbol, `recv_time` is when it became known, and `event_time` is the time that it describes.
"""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text
from streamguard.core.errors import RowError
from streamguard.core.times import format_time
from streamguard.store.ledger import Ledger
from streamguard.ticks import codes
from streamguard.ticks.batches import values


def place(ticks: pa.Table, times: Array, reasons: Array, ledger: Ledger) -> None:
    """Give each value the time from which it counts, and ignore revisions of a past period."""
    rows = np.flatnonzero((values(ticks, "kind") == codes.VALUE) & (reasons == codes.ACCEPTED))
    if len(rows) == 0:
        return
    # Samples up to this time have their features, and nothing may rewrite those.
    if ledger.waiting.values_closed is not None:
        times[rows] = np.maximum(times[rows], ledger.waiting.values_closed)
    positions, names = from_text(ticks["symbol"])
    for position in np.unique(positions[rows]).tolist():
        series, latest = (
            ledger.symbols[names[position]],
            int(times[rows[positions[rows] == position]].max()),
        )
        series.latest_value = max(latest, series.latest_value or latest)
    periods = values(ticks, "event_time")
    owners, words = from_text(ticks["owner"]) if "owner" in ticks.column_names else (None, [])
    for row in rows[periods[rows] != 0].tolist():
        owner = "" if owners is None or owners[row] < 0 else words[owners[row]]
        latest_periods = ledger.symbols[names[positions[row]]].periods
        if periods[row] < latest_periods.get(owner, periods[row]):
            reasons[row] = codes.OLD_PERIOD
        else:
            latest_periods[owner] = int(periods[row])


def refuse_late(ticks: pa.Table, ledger: Ledger) -> None:
    """For files and pushes, where a late value means that they were loaded in the wrong order."""
    if ledger.waiting.values_closed is None or "kind" not in ticks.column_names:
        return
    times = values(ticks, "recv_time")
    late = (values(ticks, "kind") == codes.VALUE) & (times < ledger.waiting.values_closed)
    if late.any():
        raise RowError(
            int(late.argmax()),
            f"the value was known at {format_time(times[late.argmax()])}, but samples up to "
            f"{format_time(ledger.waiting.values_closed)} were made without it. Load values "
            "before their ticks or with them; `streamguard rebuild` takes these in",
        )
