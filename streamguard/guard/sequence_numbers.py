"""Duplicates and losses, as revealed by each source's `source_seq`."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    Array,
    concat,
    from_text,
    rows_by_code,
    to_arrow,
    to_text,
    with_columns,
)
from streamguard.engine.checksums import of_ticks
from streamguard.store.ledger import SourceLedger
from streamguard.ticks import codes
from streamguard.ticks.batches import symbols_in, values

_REMEMBERED_HOLES = 100
_REMEMBERED_TICKS = 1000  # Of a source's ticks with no time, only these can be known as repeats.
# Columns that live ticks have until they are admitted, and that a loss shares with the next tick.
COLLECTOR, MESSAGE = "collector", "message"
Loss = tuple[int, str, int]  # the row that it lies ahead of, a symbol, and how many ticks were lost


def sequence(
    ticks: pa.Table, sources: dict[str, SourceLedger], allow_swaps: bool = True
) -> pa.Table:
    """The ticks without duplicates, and with a loss row for each symbol ahead of each hole.

    With `allow_swaps`, ticks that have only changed places within this table leave no hole.
    """
    if "source_seq" not in ticks.column_names or "source" not in ticks.column_names:
        return ticks
    numbers = values(ticks, "source_seq", absent=-1)
    times = values(ticks, "recv_time")
    # A credible stamp from the collector tells a restart from a repeat. Else the content does.
    unstamped = times == values(ticks, "arrival_time", absent=np.iinfo(np.int64).min)
    credible = ~unstamped & (values(ticks, "reason") == codes.ACCEPTED)
    checksums = np.zeros(len(ticks), np.int64)  # 0 for a tick with a stamp
    if unstamped.any():
        checksums[unstamped] = (of_ticks(ticks)[unstamped] & 0xFFFFFFFF) + 1
    stamps = np.where(credible, times, np.iinfo(np.int64).min)
    duplicates: list[int] = []
    holes: list[Loss] = []
    is_fed = values(ticks, "kind") != codes.ADJUSTMENT
    for name, rows in _numbered_rows(ticks, numbers):
        source = sources.setdefault(name, SourceLedger())
        own, fed = ticks.select(["symbol"]), rows[is_fed[rows]]
        own = own if len(fed) == len(ticks) else own.take(to_arrow(fed))
        source.symbols.update(symbols_in(own))
        repeated, missing = _follow(
            source, numbers[rows], stamps[rows], checksums[rows], allow_swaps
        )
        duplicates += rows[repeated].tolist()
        holes += [(rows[at], symbol, n) for at, n in missing for symbol in sorted(source.symbols)]
    return with_losses(ticks, holes, duplicates)


def most_losses(ticks: pa.Table, sources: dict[str, SourceLedger]) -> int:
    """No fewer than the rows that `sequence` would add. It changes nothing."""
    if "source_seq" not in ticks.column_names or "source" not in ticks.column_names:
        return 0
    numbers, most = values(ticks, "source_seq", absent=-1), 0
    for name, rows in _numbered_rows(ticks, numbers):
        source = sources.get(name) or SourceLedger()
        last = numbers[rows[0]] - 1 if source.last_seq is None else source.last_seq
        if breaks := np.count_nonzero(np.diff(numbers[rows], prepend=last) != 1):
            most += int(breaks) * len(source.symbols.union(symbols_in(ticks)))
    return most


def _numbered_rows(ticks: pa.Table, numbers: Array) -> Iterator[tuple[str, Array]]:
    source_codes, names = from_text(ticks["source"])
    numbered = np.flatnonzero((numbers >= 0) & (source_codes >= 0))
    groups = (numbered[at] for at in rows_by_code(source_codes[numbered]))
    for rows in groups if len(names) > 1 else [numbered]:
        if len(rows):
            yield names[source_codes[rows[0]]], rows


def with_losses(ticks: pa.Table, losses: list[Loss], dropped: Sequence[int] | Array) -> pa.Table:
    """The ticks with a row for each loss, and without the rows that are `dropped`."""
    kept = np.delete(np.arange(len(ticks)), dropped) if losses or len(dropped) else None
    if kept is None or not losses:
        return ticks if kept is None else ticks.take(to_arrow(kept))
    before, symbols, counts = zip(*losses, strict=True)
    positions = {symbol: position for position, symbol in enumerate(dict.fromkeys(symbols))}
    shared = [name for name in ("recv_time", COLLECTOR, MESSAGE) if name in ticks.column_names]
    added = with_columns(
        ticks.select(shared).take(to_arrow(np.array(before))),
        symbol=to_text(np.array([positions[symbol] for symbol in symbols]), list(positions)),
        kind=to_arrow(np.full(len(losses), codes.LOSS, np.int8)),
        lost=to_arrow(np.array(counts)),
    )
    order = np.concatenate([np.arange(len(before)) + len(ticks), kept])
    order = order[np.argsort(np.concatenate([before, kept]), kind="stable")]
    return concat([ticks, added]).take(to_arrow(order))


def _follow(
    source: SourceLedger, numbers: Array, stamps: Array, checksums: Array, allow_swaps: bool
) -> tuple[list[int], list[tuple[int, int]]]:
    """The positions of duplicates, and of each tick that follows a hole, with the hole's size."""
    if source.last_seq is None:
        source.last_seq = int(numbers[0]) - 1
    latest = np.iinfo(np.int64).min if source.latest_time is None else source.latest_time
    source.latest_time = max(latest, int(stamps.max()))
    if numbers[0] == source.last_seq + 1 and (np.diff(numbers) == 1).all():
        source.last_seq = int(numbers[-1])
        fresh = checksums[checksums != 0][-_REMEMBERED_TICKS:].tolist()
        source.checksums = (source.checksums + fresh)[-_REMEMBERED_TICKS:]
        return [], []
    duplicates, holes, recent = [], [], deque(source.checksums, _REMEMBERED_TICKS)
    arrived = np.unique(numbers) if allow_swaps else numbers[:0]
    for position, (number, stamp) in enumerate(zip(numbers.tolist(), stamps.tolist(), strict=True)):
        is_newest, latest = stamp > latest, max(latest, stamp)
        checksum = int(checksums[position])
        is_late = number <= source.last_seq and _fill_hole(source, number)
        if number > source.last_seq + 1:
            source.holes.append((source.last_seq + 1, number - 1))
            swapped = np.diff(np.searchsorted(arrived, [source.last_seq + 1, number]))[0]
            if lost := number - source.last_seq - 1 - int(swapped):
                holes.append((position, lost))
                source.lost += lost
        elif number <= source.last_seq and not is_late:
            if checksum in recent if checksum else not is_newest or number == source.last_seq:
                duplicates.append(position)
                continue
            # A repeat carries its first stamp and content. This is none, so the collector has
            # started to count again, and may have lost ticks in between.
            source.holes = []
            holes.append((position, 0))
        if checksum:
            recent.append(checksum)
        if not is_late:
            source.last_seq = number
    source.checksums = list(recent)
    source.duplicates += len(duplicates)
    source.holes = source.holes[-_REMEMBERED_HOLES:]
    return duplicates, holes


def _fill_hole(source: SourceLedger, number: int) -> bool:
    for position in reversed(range(len(source.holes))):
        first, last = source.holes[position]
        if last < number:
            break
        if first <= number:
            rest = [(first, number - 1), (number + 1, last)]
            source.holes[position : position + 1] = [(a, b) for a, b in rest if a <= b]
            return True
    return False
