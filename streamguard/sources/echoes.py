"""The same trades in two files of one command, which would count twice in every feature.

Quotes need no such care: of those that share a time, only the last stands.
"""

import numpy as np
import pyarrow as pa

from streamguard import codes
from streamguard.columns import Array, from_text, to_arrow, to_numpy, to_text, with_columns
from streamguard.errors import InputError
from streamguard.ticks import values
from streamguard.times import format_time

# Two venues' trades can be alike at an instant, but not at this many in a row.
_SURE_RUN = 20
TAGS = ("file", "file_number", "from_vendor")


def tagged(ticks: pa.Table, name: str, number: int, from_vendor: bool) -> pa.Table:
    """Ticks that say which file they are from, until `without_echoes` has seen them merged."""
    if "price" not in ticks.column_names:
        return ticks
    return with_columns(
        ticks,
        file=to_text(np.zeros(len(ticks), np.int32), [name.encode(errors="replace").decode()]),
        file_number=to_arrow(np.full(len(ticks), number, np.int32)),
        from_vendor=to_arrow(np.full(len(ticks), from_vendor, np.int8)),
    )


def without_echoes(ticks: pa.Table) -> pa.Table:
    """Takes merged ticks in time order, with all those of each instant."""
    if TAGS[0] not in ticks.column_names:
        return ticks
    rows = np.flatnonzero(values(ticks, "kind") == codes.TRADE)
    times, files = (values(ticks, name)[rows] for name in ("recv_time", "file_number"))
    if ((times[1:] == times[:-1]) & (files[1:] != files[:-1])).any():
        rows = rows[np.lexsort((files, times, from_text(ticks["symbol"])[0][rows]))]
        kept = np.ones(len(ticks), bool)
        kept[_vendors_echoes(ticks, rows[values(ticks, "from_vendor")[rows] == 1])] = False
        # A source's numbers reveal its repeats later on.
        _refuse_copies(ticks, rows[kept[rows] & (values(ticks, "source_seq", -1)[rows] < 0)])
        ticks = ticks if kept.all() else ticks.filter(to_arrow(kept))
    return ticks.drop_columns(TAGS)


def _instants(ticks: pa.Table, rows: Array) -> tuple[Array, Array]:
    """For rows in order of symbol and time: where each instant starts, and each row's instant."""
    times, symbols = values(ticks, "recv_time")[rows], from_text(ticks["symbol"])[0][rows]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (times[1:] != times[:-1]) | (symbols[1:] != symbols[:-1])
    return np.flatnonzero(is_first), np.cumsum(is_first) - 1


def _vendors_echoes(ticks: pa.Table, rows: Array) -> Array:
    """Vendors sell the same trades in several shapes, so at each instant the first file's count."""
    files, (starts, instant) = values(ticks, "file_number")[rows], _instants(ticks, rows)
    return np.asarray(rows[files != files[starts][instant]])


def _refuse_copies(ticks: pa.Table, rows: Array) -> None:
    files, (starts, instant) = values(ticks, "file_number")[rows], _instants(ticks, rows)
    first = rows[starts][instant]
    is_copy = files != files[starts][instant]
    for name in {"price", "size"} & set(ticks.column_names):
        column = to_numpy(ticks[name])
        is_copy &= column[rows] == column[first]
    copied = np.unique(instant[is_copy])
    run = min(_SURE_RUN, max(len(starts), 3))  # A short file may be a copy from end to end.
    in_runs = copied[run - 1 :][copied[run - 1 :] - copied[: max(len(copied) - run + 1, 0)] < run]
    if len(in_runs):
        at = np.flatnonzero(is_copy & (instant == in_runs[0] - run + 1))[0]
        one, other = (ticks["file"][int(row)].as_py() for row in (first[at], rows[at]))
        raise InputError(
            f"{one} and {other} both hold the trades of {ticks['symbol'][int(rows[at])].as_py()!r} "
            f"from {format_time(values(ticks, 'recv_time')[rows[at]])} on, which would count "
            "twice. Leave one out, or cut the overlap. If the trades differ, put them in one file"
        )
