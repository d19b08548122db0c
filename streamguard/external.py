"""External values, such as funding rates or revised figures, as rows in the stream of ticks.

A plain value has `name`, `known_at` and `value`, and optionally the `symbol` that it is for and
the `time` that it describes. Inside streamguard its `symbol` is its name, its `owner` is the
symbol, `recv_time` is when it became known, and `event_time` is the time that it describes.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard import codes
from streamguard.book_messages import SIDES, as_pairs
from streamguard.columns import TIME, Array, from_text, make_table, to_arrow, to_numpy, whole
from streamguard.errors import RowError
from streamguard.ledger import Ledger
from streamguard.ticks import values
from streamguard.times import format_time


def place(ticks: pa.Table, times: Array, reasons: Array, ledger: Ledger) -> None:
    """Give each value the time from which it counts, and ignore revisions of a past period."""
    rows = np.flatnonzero((values(ticks, "kind") == codes.VALUE) & (reasons == codes.ACCEPTED))
    if len(rows) == 0:
        return
    # Samples up to this time have their features, and nothing may rewrite those.
    if ledger.values_closed is not None:
        times[rows] = np.maximum(times[rows], ledger.values_closed)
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
    if ledger.values_closed is None or "kind" not in ticks.column_names:
        return
    times = values(ticks, "recv_time")
    late = (values(ticks, "kind") == codes.VALUE) & (times < ledger.values_closed)
    if late.any():
        raise RowError(
            int(late.argmax()),
            f"the value was known at {format_time(times[late.argmax()])}, but samples up to "
            f"{format_time(ledger.values_closed)} were made without it. Load values before their "
            "ticks or with them; `streamguard rebuild` takes these in",
        )


def as_plain(ticks: pa.Table) -> pa.Table:
    """Ticks and values as a `TickReader` would take them."""
    columns = dict(zip(ticks.column_names, ticks.columns, strict=True))
    kinds = columns.pop("kind", None)
    if "is_snapshot" in columns:
        columns["snapshot"] = columns.pop("is_snapshot").cast(pa.bool_())
        columns |= {side: as_pairs(whole(columns[side])) for side in SIDES if side in columns}
    if "value" in columns and kinds is not None:
        is_value, symbols = (
            to_arrow(to_numpy(kinds) == codes.VALUE),
            columns["symbol"].cast(pa.string()),
        )
        no_text, no_time = pa.nulls(len(ticks), pa.string()), pa.nulls(len(ticks), TIME)
        columns |= {
            "name": pc.if_else(is_value, symbols, no_text),
            "symbol": pc.if_else(
                is_value, columns.pop("owner", no_text).cast(pa.string()), symbols
            ),
            "known_at": pc.if_else(is_value, columns["recv_time"], no_time),
            "recv_time": pc.if_else(
                is_value, columns.get("event_time", no_time), columns["recv_time"]
            ),
        }
    return make_table(columns)
