"""Book messages from tables that give each level a row of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, concat, to_arrow, to_numpy, with_columns
from streamguard.core.errors import InputError
from streamguard.core.limits import MAX_BOOK_LEVELS
from streamguard.sources.batch import Batch, Place, by_way_of
from streamguard.sources.vendor_columns import offsets_of, refuse_step_back
from streamguard.ticks.book_messages import levels

BID, ASK, NO_LEVEL = 1, -1, 0
_OF_A_LEVEL = ("side", "price", "size")


def book_messages(
    batches: Iterable[Batch], is_start: Callable[[pa.Table], Array], clock: str = "time"
) -> Iterator[Batch]:
    """One row for each message. A batch's last message may go on in the next, so it waits.

    The rows have `side` (BID, ASK or NO_LEVEL), `price`, `size`, `snapshot` (0 or 1), `symbol` and
    the `clock`. A message has the latest time of its rows, and its other columns from the first.
    `is_start` marks the first rows in a table that itself starts with one.
    """
    held: list[pa.Table] = []
    held_place: Callable[[], str] = str
    for batch in batches:
        carried = sum(map(len, held))
        rows = concat([*held, batch.table]).combine_chunks()
        place = partial(_place, held_place, carried, batch.place)
        if "last_update" not in rows.column_names:
            _require_order(rows, clock, place)
        starts = np.flatnonzero(is_start(rows))
        last = int(starts[-1])
        if len(rows) - last > 2 * MAX_BOOK_LEVELS:
            raise InputError(f"{place(last)}: it is over the limit of {MAX_BOOK_LEVELS:,} levels")
        if last:
            yield Batch(_grouped(rows.slice(0, last), starts[:-1], clock), by_way_of(starts, place))
        held = [rows.slice(last)]
        if last >= carried:
            held_place = partial(batch.place, last - carried)
    if held:
        yield Batch(_grouped(held[0], np.zeros(1, np.int64), clock), lambda row: held_place())


def where_changed(names: Sequence[str], rows: pa.Table) -> Array:
    """True for the first row, and each that differs from the one before in these columns."""
    changed = np.zeros(len(rows), bool)
    changed[0] = True
    for name in names:
        column = to_numpy(rows[name], null=1)
        changed[1:] |= column[1:] != column[:-1]
    return changed


def _require_order(rows: pa.Table, clock: str, place: Place) -> None:
    """With no numbers, nothing would show that sorting had put changes in another order."""
    times = to_numpy(rows[clock])
    if (steps_back := times[1:] < times[:-1]).any():
        series = [name for name in ("symbol", "exchange") if name in rows.column_names]
        steps_back &= ~where_changed(series, rows)[1:] & (to_numpy(rows["snapshot"])[1:] == 0)
        refuse_step_back(np.append(False, steps_back), place)


def _place(held_place: Callable[[], str], carried: int, place: Place, row: int) -> str:
    return held_place() if row < carried else place(row - carried)


def _grouped(rows: pa.Table, starts: Array, clock: str) -> pa.Table:
    sides = to_numpy(rows["side"])
    prices, sizes = (to_numpy(rows[name], null=np.nan) for name in ("price", "size"))
    bounds = np.append(starts, len(rows))
    columns = {
        "snapshot": to_arrow(to_numpy(rows["snapshot"])[starts] == 1),
        clock: to_arrow(np.maximum.reduceat(to_numpy(rows[clock]), starts), rows[clock].type),
    }
    for name, chosen in (("bids", sides == BID), ("asks", sides == ASK)):
        picked = np.flatnonzero(chosen)
        columns[name] = levels(offsets_of(chosen)[bounds], prices[picked], sizes[picked])
    return with_columns(rows.drop_columns(list(_OF_A_LEVEL)).take(to_arrow(starts)), **columns)
