"""Recording ticks on a cluster. Symbols are independent, so each worker takes some of them whole.

First the inputs are scattered into files, by part of the symbols. Then each part goes through an
engine and into segments. Only the guard commits, so the work of a worker that dies is just litter.
"""

import secrets
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, to_arrow
from streamguard.core.workers import Workers
from streamguard.engine.book_builder import BookBuilder
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import Memory
from streamguard.guard.guard import Guard
from streamguard.guard.recorder import Recorder
from streamguard.sources.merge import Run, end_to_end, gathered, merged_runs
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.cleanup import SCRATCH
from streamguard.store.head import Segment
from streamguard.store.ledger import Ledger, Schedule
from streamguard.store.segments import read_segment
from streamguard.store.staging import Stager
from streamguard.ticks.batches import first_of_each, in_time_order

_PARTS_PER_WORKER = 2  # Symbols differ in size, and smaller parts even that out.


@dataclass
class Scattered:
    runs: list[list[Run]]  # for each part
    # The earliest tick of each symbol and kind in each batch, for the guard to check.
    earliest: list[pa.Table] = field(default_factory=list)


@dataclass(frozen=True)
class Scatter:
    folder: Path
    parts: int
    by_time: bool  # Otherwise the batches are already in each symbol's order.

    def part_of(self, symbol: str) -> int:
        return zlib.crc32(symbol.encode()) % self.parts

    def __call__(self, batches: Iterable[pa.Table]) -> Scattered:
        result = Scattered([[] for _ in range(self.parts)])
        for batch in filter(len, batches):
            ticks = (in_time_order(batch) if self.by_time else batch).combine_chunks()
            positions, symbols = from_text(ticks["symbol"])
            result.earliest.append(first_of_each(ticks))
            owners = np.array([self.part_of(symbol) for symbol in symbols])[positions]
            for part in np.flatnonzero(np.bincount(owners)).tolist():
                run = Run(self.folder / f"{secrets.token_hex(8)}.arrow")
                run.write(ticks.filter(to_arrow(owners == part)))
                result.runs[part].append(run)
        return result


@contextmanager
def scattering(guard: Guard, pool: Workers, by_time: bool) -> Iterator[Scatter]:
    (guard.writer.root / SCRATCH).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=guard.writer.root / SCRATCH, ignore_cleanup_errors=True
    ) as folder:
        Path(folder).chmod(guard.writer.root.stat().st_mode)  # Workers may be other users.
        yield Scatter(Path(folder), pool.count * _PARTS_PER_WORKER, by_time)


@dataclass
class _Part:
    """Some symbols' state, on its way to a worker and back."""

    ledger: Ledger
    memories: dict[str, Memory]
    book_builder: BookBuilder
    segments: list[Segment] = field(default_factory=list)


def record_scattered(
    guard: Guard, pool: Workers, scatter: Scatter, inputs: Sequence[Scattered]
) -> None:
    """Take scattered ticks into the guard's next commit."""
    guard.drain()
    writer, recorder, ledger = guard.writer, guard.recorder, guard.ledger
    tasks = []
    for number in range(scatter.parts):
        if runs := [run for scattered in inputs for run in scattered.runs[number]]:
            own = {name: s for name, s in ledger.symbols.items() if scatter.part_of(name) == number}
            part = _Part(
                Ledger(
                    own,
                    schedule=Schedule(ledger.schedule.next_cutoff),
                    values_closed=ledger.values_closed,
                ),
                {name: memory for name, memory in recorder.engine.memories.items() if name in own},
                recorder.book_builder.split_off(own),
            )
            where = (writer.root, writer.snapshot, writer.spec, writer.calendar)
            tasks.append(partial(_record_part, *where, part, runs, scatter.by_time))
    unfinished: list[Segment] = []
    for part in pool.run(tasks):
        ledger.merge(part.ledger)
        recorder.engine.memories |= part.memories
        recorder.book_builder.merge(part.book_builder)
        unfinished += [segment for segment in part.segments if segment.table == "waiting"]
        writer.adopt([segment for segment in part.segments if segment.table != "waiting"])
    guard.changed = True
    if recorder.waiting is not None:
        recorder.waiting.note_store()
        for segment in unfinished:
            recorder.take_samples(read_segment(writer.root, segment).drop_columns("snapshot"))
            recorder.complete()
            (writer.root / segment.path).unlink()


def _record_part(
    root: Path,
    snapshot: int,
    spec: Spec,
    calendar: Calendar,
    given: _Part,
    runs: list[Run],
    by_time: bool,
) -> _Part:
    part = deepcopy(given)  # A second try must start from the same state.
    stager = Stager(root, snapshot)
    recorder = Recorder(stager, spec, calendar, part.ledger)
    recorder.engine.memories, recorder.book_builder = part.memories, part.book_builder
    if spec.features.keys() - spec.kernel_features.keys():
        # These features may read any symbol, so the guard adds them once all parts are in.
        recorder.engine.on_samples = partial(stager.stage, "waiting")
    for batch in merged_runs(runs) if by_time else gathered(end_to_end(runs)):
        recorder.record(*by_symbol(batch))
    part.segments = stager.written()
    return part
