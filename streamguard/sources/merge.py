"""Several files as one stream in time order, within bounded memory."""

import heapq
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import concat
from streamguard.sources.overlap import (
    TAG,
    OverlapWatch,
    find_repeats,
    spans_of,
    untagged,
    without_repeats,
)
from streamguard.ticks.batches import BATCH_ROWS, in_time_order, sort_times
from streamguard.ticks.schema import QUOTE_NUMBERS, TRADE_NUMBERS

_HELD_ROWS = 1 << 21  # over all the files that are open at once
_FEWEST_ROWS = 1 << 11
_MOST_OPEN_FILES = 48
_FEWEST_APART = 1 << 16
_OF_ANY = {"symbol", "recv_time", "event_time", "kind"}
_OF_TRADES, _OF_QUOTES = {*_OF_ANY, *TRADE_NUMBERS, "side", TAG}, {*_OF_ANY, *QUOTE_NUMBERS}


_Item = TypeVar("_Item")
Batches: TypeAlias = Generator[pa.Table, None, None]


class OutOfOrder(Exception):
    """The input is not sorted, too many files overlap, or the trades of two do.

    Start again with `sorted_on_disk`.
    """


class Source(Protocol):
    def batches(self, rows: int) -> Iterator[pa.Table]: ...


def merged(
    sources: Sequence[Source], trades_first: bool = False, in_memory: bool = False
) -> Batches:
    """Merge sources that are each in time order. At equal times, the earlier source comes first.

    A lone source is passed on unchecked, since it need be in order only within each symbol.
    With `trades_first`, a stretch's trades may come in a batch before its quotes. The engine makes
    them wait, which gives the same samples and saves interleaving the two.
    """
    # Tables that are in memory have nothing to read ahead, and their batches take no more of it.
    rows = BATCH_ROWS * (4 if in_memory else 1)
    batches: Iterable[pa.Table]
    if len(sources) == 1:
        batches = map(untagged, sources[0].batches(BATCH_ROWS))
    else:
        batches = _while_trades_are_apart(_merge(sources, _MOST_OPEN_FILES, trades_first, rows))
    return (batch for batch in batches) if in_memory else read_ahead(batches)


def _while_trades_are_apart(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """An overlap can be judged only once it is known where each file ends."""
    watch = OverlapWatch()
    for batch in batches:
        if watch.may_overlap(batch):
            raise OutOfOrder
        yield untagged(batch)


def sorted_on_disk(
    batches: Iterable[pa.Table], folder: Path | None = None, *, keep_tags: bool = False
) -> Batches:
    """Sort any amount of ticks stably, by way of sorted runs in `folder`. All are read first.

    Repeated trades are left out, unless `keep_tags` leaves that to a later sort.
    """
    if folder is not None:
        folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        runs: list[Run] = []
        for batch in read_ahead(gathered(batches)):
            runs.append(Run(Path(scratch, f"{len(runs)}.arrow")))
            runs[-1].write(in_time_order(batch))
        yield from read_ahead(_merge(runs, len(runs))) if keep_tags else merged_runs(runs)


def merged_runs(runs: Sequence["Run"]) -> Batches:
    repeats = find_repeats([spans for run in runs for spans in run.spans], end_to_end(runs))
    kept = (without_repeats(batch, repeats) for batch in _merge(runs, len(runs)))
    return read_ahead(filter(len, kept))


def end_to_end(sources: Sequence[Source]) -> Iterator[pa.Table]:
    return (batch for source in sources for batch in source.batches(BATCH_ROWS))


def gathered(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small batches joined, so that thousands of small files do not make as many runs."""
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows >= BATCH_ROWS // 2:
            yield concat(held).combine_chunks()
            held, rows = [], 0
    if held:
        yield concat(held).combine_chunks()


def read_ahead(batches: Iterable[_Item]) -> Generator[_Item, None, None]:
    """Prepare the next batch on another thread while the caller works on this one."""
    iterator = iter(batches)
    pool = ThreadPoolExecutor(1, "streamguard-reading")
    coming = pool.submit(lambda: next(iterator, None))
    try:
        while (batch := coming.result()) is not None:
            coming = pool.submit(lambda: next(iterator, None))
            yield batch
    finally:
        # No join: the garbage collector may close this generator while `threading` holds the lock
        # that a join needs, which would hang the process.
        pool.shutdown(wait=False)
        wait([coming])


@dataclass
class Run:
    path: Path
    spans: list[pa.Table] = field(default_factory=list)

    def write(self, ticks: pa.Table) -> None:
        self.spans = spans_of(ticks)
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with (
            self.path.open("wb") as file,
            pa.ipc.new_file(file, ticks.schema, options=options) as w,
        ):
            w.write_table(ticks.combine_chunks(), _FEWEST_ROWS * 4)

    def batches(self, rows: int) -> Iterator[pa.Table]:
        step = max(1, rows // (_FEWEST_ROWS * 4))
        start, count = 0, 1
        while start < count:
            # Opened for each batch, since there may be more runs than a process may keep open.
            with self.path.open("rb") as file:
                run = pa.ipc.open_file(file)
                count = run.num_record_batches
                parts = [run.get_batch(n) for n in range(start, min(start + step, count))]
            start += step
            yield pa.Table.from_batches(parts)


class _Cursor:
    """What has been read of one source and not yet passed on."""

    def __init__(self, source: Source, start: int, rows: int) -> None:
        self._batches = source.batches(rows)  # It opens its file on the first `fill`.
        self._held: list[pa.Table] = []
        self.reached = start  # Nothing earlier is still to come.
        self.done = False

    def fill(self) -> int:
        batch = next(self._batches, None)
        if batch is None:
            self.done = True
            return 0
        batch = in_time_order(batch)
        times = sort_times(batch)
        if times[0] < self.reached:
            raise OutOfOrder
        self.reached = int(times[-1])
        self._held.append(batch)
        return len(batch)

    def take_before(self, time: int | None, wins_ties: bool) -> Iterator[pa.Table]:
        while self._held:
            batch = self._held[0]
            times = sort_times(batch)
            # Other rows wait for all that share their time. Plain quotes are spared that copy.
            with_ties = wins_ties and _OF_QUOTES.issuperset(batch.column_names)
            count = len(batch) if time is None else int(np.searchsorted(times, time + with_ties))
            if count < len(batch):
                self._held[0] = batch.slice(count)
                yield from [batch.slice(0, count)] if count else []
                return
            yield self._held.pop(0)


def _merge(
    sources: Sequence[Source], most_open: int, trades_first: bool = False, batch_rows: int = 0
) -> Iterator[pa.Table]:
    at_once = max(min(len(sources), most_open), 1)
    half = (batch_rows or BATCH_ROWS) // 2
    rows = min(half, max(_FEWEST_ROWS, _HELD_ROWS // at_once))
    cursors = []
    for source in sources:
        if (first := next(source.batches(1), None)) is not None:
            cursors.append(_Cursor(source, int(sort_times(first).min()), rows))
    waiting = [(cursor.reached, number) for number, cursor in enumerate(cursors)]
    heapq.heapify(waiting)
    opened: set[int] = set()
    while waiting:
        fresh = 0
        while waiting and fresh < half:
            _, number = heapq.heappop(waiting)
            opened.add(number)
            if len(opened) > most_open:
                raise OutOfOrder
            fresh += cursors[number].fill()
            if cursors[number].done:
                opened.remove(number)
            else:
                heapq.heappush(waiting, (cursors[number].reached, number))
        safe_before, slowest = waiting[0] if waiting else (None, 0)
        parts = [
            part
            for number, cursor in enumerate(cursors)
            for part in cursor.take_before(safe_before, number <= slowest)
        ]
        if parts:
            for group in _trades_and_quotes(parts) if trades_first else [parts]:
                yield in_time_order(concat(group).combine_chunks())


def _trades_and_quotes(parts: list[pa.Table]) -> list[list[pa.Table]]:
    """Two groups, unless the parts are small or have anything whose order matters to the other."""
    trades = [part for part in parts if "price" in part.column_names]
    quotes = [part for part in parts if "price" not in part.column_names]
    are_apart = all(_OF_TRADES.issuperset(part.column_names) for part in trades) and all(
        _OF_QUOTES.issuperset(part.column_names) for part in quotes
    )
    is_large = sum(map(len, parts)) >= _FEWEST_APART
    return list(filter(None, [trades, quotes])) if are_apart and is_large else [parts]
