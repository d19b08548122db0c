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
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, to_arrow
from streamguard.core.workers import Workers
from streamguard.engine.grouping import by_symbol
from streamguard.guard.admission import Way, prepared
from streamguard.guard.ingress import Ingress
from streamguard.guard.recorder import Recorder, Shard
from streamguard.sources.merge import Run, end_to_end, gathered, merged_runs
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.cleanup import SCRATCH
from streamguard.store.ledger import SourceLedger
from streamguard.store.staging import Stager
from streamguard.ticks.batches import first_of_each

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
    spec: Spec
    way: Way

    def part_of(self, symbol: str) -> int:
        return zlib.crc32(symbol.encode()) % self.parts

    def owns(self, part: int, symbol: str) -> bool:
        return self.part_of(symbol) == part

    def __call__(
        self, batches: Iterable[pa.Table], sources: dict[str, SourceLedger] | None = None
    ) -> Scattered:
        """Only with `sources` are the ticks' numbers followed."""
        way = self.way._replace(follows_numbers=sources is not None)
        result = Scattered([[] for _ in range(self.parts)])
        known = {} if sources is None else sources
        for batch in filter(
            len, (prepared(b, way, self.spec, known) for b in filter(len, batches))
        ):
            ticks = batch.combine_chunks()
            positions, symbols = from_text(ticks["symbol"])
            result.earliest.append(first_of_each(ticks))
            owners = np.array([self.part_of(symbol) for symbol in symbols])[positions]
            for part in np.flatnonzero(np.bincount(owners)).tolist():
                run = Run(self.folder / f"{secrets.token_hex(8)}.arrow")
                run.write(ticks.filter(to_arrow(owners == part)))
                result.runs[part].append(run)
        return result


@contextmanager
def scattering(ingress: Ingress, pool: Workers, way: Way) -> Iterator[Scatter]:
    (ingress.writer.root / SCRATCH).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=ingress.writer.root / SCRATCH, ignore_cleanup_errors=True
    ) as folder:
        Path(folder).chmod(ingress.writer.root.stat().st_mode)  # Workers may be other users.
        yield Scatter(Path(folder), pool.count * _PARTS_PER_WORKER, ingress.spec, way)


def record_scattered(
    ingress: Ingress, pool: Workers, scatter: Scatter, inputs: Sequence[Scattered]
) -> None:
    """Take scattered ticks into the next commit."""
    writer, tasks = ingress.writer, []
    where = (writer.root, writer.snapshot, writer.spec, writer.calendar)
    for number in range(scatter.parts):
        if runs := [run for scattered in inputs for run in scattered.runs[number]]:
            shard = ingress.split_off(partial(scatter.owns, number))
            tasks.append(partial(_record_shard, *where, shard, runs, scatter.way.sorts))
    ingress.merge(pool.run(tasks))


def _record_shard(
    root: Path,
    snapshot: int,
    spec: Spec,
    calendar: Calendar,
    given: Shard,
    runs: list[Run],
    by_time: bool,
) -> Shard:
    shard = deepcopy(given)  # A second try must start from the same state.
    stager = Stager(root, snapshot)
    recorder = Recorder.of_shard(stager, spec, calendar, shard)
    for batch in merged_runs(runs) if by_time else gathered(end_to_end(runs)):
        recorder.record(*by_symbol(batch))
    return replace(shard, segments=stager.written())
