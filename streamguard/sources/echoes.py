"""The same trades in two files of one command, which would count twice in every feature.

Quotes need no such care: of those that share a time, only the last stands.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    Array,
    from_text,
    rows_by_code,
    to_arrow,
    to_numpy,
    to_text,
    with_columns,
)
from streamguard.core.errors import InputError
from streamguard.core.times import format_time
from streamguard.sources.likeness import RUN, Likeness, Prints, likeness, skipped
from streamguard.sources.margins import IS_MARGIN, with_margins
from streamguard.ticks import codes
from streamguard.ticks.batches import values

TAGS = ("file", "file_number", "yields", "skips")
_COMPARED = (*TAGS, "symbol", "recv_time", "price", "size", "source_seq")
# When a trade gives way to an earlier file's trades at its instant.
_NEVER, _ALWAYS, _TO_THE_SAME_VOLUME = range(3)


class FileTag(NamedTuple):
    name: str
    number: int  # among several files, from 1; 0 for a lone file
    is_vendors: bool
    overlap: str | None
    start: int


def tagged(ticks: pa.Table, tag: FileTag) -> pa.Table:
    """Ticks that say which file they are from, until `without_echoes` has seen them merged."""
    name, number, yields, overlap, start = tag
    skips = overlap == "skip"
    if "price" not in ticks.column_names or not number or overlap == "add":
        return ticks
    # At its `start` a file may be going on where another was cut, within one instant.
    when = np.where(values(ticks, "recv_time") == start, _TO_THE_SAME_VOLUME, _ALWAYS) * yields
    return with_columns(
        ticks,
        file=to_text(np.zeros(len(ticks), np.int32), [name.encode(errors="replace").decode()]),
        file_number=to_arrow(np.full(len(ticks), number, np.int32)),
        yields=to_arrow(when.astype(np.int8)),
        skips=to_arrow(np.full(len(ticks), skips, np.int8)),
    )


def untagged(ticks: pa.Table) -> pa.Table:
    return ticks.drop_columns([name for name in ticks.column_names if name in (*TAGS, IS_MARGIN)])


def without_echoes(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Takes merged ticks in time order, each batch with all those of its instants."""

    def skips(batch: pa.Table) -> bool:
        return "skips" in batch.column_names and bool(values(batch, "skips").any())

    return filter(len, map(_without_echoes, with_margins(batches, skips)))


def _without_echoes(ticks: pa.Table) -> pa.Table:
    if TAGS[0] not in ticks.column_names:
        return ticks
    rows = np.flatnonzero(values(ticks, "kind") == codes.TRADE)
    positions, symbols = from_text(ticks["symbol"])
    files, some_file = values(ticks, "file_number"), np.zeros(len(symbols), np.int32)
    some_file[positions[rows]] = files[rows]
    in_several = np.unique(positions[rows[some_file[positions[rows]] != files[rows]]])
    rows = rows[np.isin(positions[rows], in_several)]
    kept = values(ticks, IS_MARGIN) == 0
    compared = ticks.select([name for name in ticks.column_names if name in _COMPARED])
    for at in rows_by_code(positions[rows]):
        own = compared.take(to_arrow(rows[at]))
        echoes = _yielding(own)
        # A source's numbers reveal its repeats later on.
        rest = np.flatnonzero(~echoes & (values(own, "source_seq", -1) < 0))
        groups = [rest[n] for n in rows_by_code(values(own, "file_number")[rest])]
        if values(own, "skips").any():
            _skip_copies(own, groups, echoes)
        else:
            _refuse_copies(own, groups)
        kept[rows[at][echoes]] = False
    return untagged(ticks) if kept.all() else untagged(ticks).filter(to_arrow(kept))


def _yielding(trades: pa.Table) -> Array:
    """Vendors sell the same trades in several shapes, so at each instant the first file's count."""
    times, files, when = (values(trades, name) for name in ("recv_time", "file_number", "yields"))
    is_first = np.append(True, times[1:] != times[:-1])
    starts, instant = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    ranks = np.where(when == _NEVER, np.iinfo(np.int32).max, files)
    leads = ranks == np.minimum.reduceat(ranks, starts)[instant]
    echoes = (when != _NEVER) & ~leads
    sizes = to_numpy(trades["size"]) if "size" in trades.column_names else np.ones(len(times))
    for file in np.unique(files[echoes & (when == _TO_THE_SAME_VOLUME)]):
        opening = (files == file) & (when == _TO_THE_SAME_VOLUME)
        earlier = leads & np.isin(instant, instant[opening])
        echoes[opening] &= np.isclose(sizes[opening].sum(), sizes[earlier].sum(), 1e-9, 0)
    return np.asarray(echoes)


def _skip_copies(trades: pa.Table, groups: list[Array], echoes: Array) -> None:
    """Mark in `echoes` what each file repeats of those before it."""
    for number, rows in enumerate(groups[1:], 1):
        earlier = np.sort(np.concatenate(groups[:number]))
        new, old = Prints.of(trades, rows), Prints.of(trades, earlier[~echoes[earlier]])
        echoes[rows] = skipped(new, old, likeness(new, old))


def _refuse_copies(trades: pa.Table, groups: list[Array]) -> None:
    for one, other in combinations([(own, Prints.of(trades, own)) for own in groups], 2):
        found = likeness(one[1], other[1])
        is_long = min(len(one[0]), len(other[0])) >= RUN  # A few trades can be alike by chance.
        if found is Likeness.SAME or (found is Likeness.RESTAMPED and is_long):
            names = " and ".join(trades["file"][int(own[0])].as_py() for own, _ in (one, other))
            raise InputError(
                f"{names} both hold the trades of {trades['symbol'][0].as_py()!r} around "
                f"{format_time(max(one[1].times[0], other[1].times[0]))}"
                ", which would count twice. Leave one out, or give --overlap skip to count each "
                "once. If they are different trades, give --overlap add"
            )
