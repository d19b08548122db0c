"""Files into a store: merged by time, checked against what it holds, and committed as one."""

import os
import shlex
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamguard.core import limits
from streamguard.core.arrow import concat
from streamguard.core.errors import InputError
from streamguard.core.workers import Workers, workers
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import NEVER
from streamguard.guard.admission import check_file_ticks, mark_future
from streamguard.guard.guard import Guard
from streamguard.guard.recorder import load_kernels
from streamguard.guard.sequence_numbers import sequence
from streamguard.ingest.shards import Scatter, Scattered, record_scattered, scattering
from streamguard.sources.fingerprint import hashing_meanwhile
from streamguard.sources.merge import (
    Batches,
    OutOfOrder,
    end_to_end,
    gathered,
    merged,
    sorted_on_disk,
)
from streamguard.sources.survey import Survey, combined
from streamguard.sources.tick_file import TickFile, find_files, unseen
from streamguard.spec.spec import Spec
from streamguard.store.cleanup import SCRATCH
from streamguard.store.head import Head
from streamguard.store.ledger import Ledger
from streamguard.store.segments import read_table
from streamguard.ticks.batches import in_time_order, values
from streamguard.ticks.reader import TickReader

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass
class Ingested:
    """What one `ingest` or `rebuild` did."""

    snapshot: int = 0
    files: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # the store already had these
    ticks: int = 0
    samples: int = 0
    folds: int = 0
    ignored: dict[str, int] = field(default_factory=dict)  # ticks, by reason
    repeats: int = 0  # trades that were in the files more than once, and count once
    overlapped: int = 0  # in a rebuild: ticks of files that gave way to stored ones
    behind_folds: list[str] = field(default_factory=list)  # symbols that cleared folds go without
    found: list[Survey] = field(default_factory=list)  # how the files were read


def ingest(
    store: str | os.PathLike[str],
    files: Paths,
    spec: Spec | None = None,
    *,
    refold: bool = False,
    scheduler: str | None = None,
    reader: TickReader | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Ingested:
    """Load tick files, folders and globs, all or nothing. `reader` says what files do not.

    With `scheduler`, the address of a Dask cluster, its workers share the files and the symbols.
    """
    names = [files] if isinstance(files, str | os.PathLike) else list(files)
    reader = reader or TickReader()
    found, arguments = find_files(names, reader), [*map(str, names), *_as_options(reader)]
    with hashing_meanwhile(file.fingerprint for file in found):
        load_kernels()
        guard = Guard(store, spec, _loading=True)
        try:
            with workers(scheduler) as pool:
                result = _Ingest(guard, refold, progress, arguments).run(found, pool)
        except BaseException:
            guard.close(keep_empty=False)
            raise
    guard.close()
    return result


def unseen_files(
    root: Path, head: Head, files: list[TickFile]
) -> tuple[list[TickFile], list[TickFile]]:
    """The files that a store has not taken in, and the rest."""
    seen = {
        digest for rows in read_table(root, head, "files") for digest in rows["sha256"].to_pylist()
    }
    return unseen(files, seen)


def _as_options(reader: TickReader) -> list[str]:
    """The words of a command that reads files in the same way."""
    words = [f"--column={name}={own}" for name, own in reader.columns.items()]
    for option in fields(reader):
        value, flag = getattr(reader, option.name), f"--{option.name.replace('_', '-')}"
        if value and option.name != "columns":
            words.append(flag if value is True else f"{flag}={value}")
    return words


class _Ingest:
    def __init__(
        self, guard: Guard, refold: bool, progress: Callable[[float], None], arguments: list[str]
    ) -> None:
        self._arguments = arguments
        self._guard, self._refold, self._progress = guard, refold, progress
        self._before = guard.writer.head.ledger()

    def run(self, found: list[TickFile], pool: Workers) -> Ingested:
        writer = self._guard.writer
        before = writer.head.commit
        fresh, skipped = unseen_files(writer.root, writer.head, found)
        command = shlex.join([str(writer.root), "NEW_STORE", *self._arguments])
        check = partial(check_file_ticks, self._before, command)
        self._files = [replace(file, check=check) for file in fresh]
        result = Ingested(
            files=[str(f.path) for f in fresh], skipped=[str(f.path) for f in skipped]
        )
        if self._files and pool.client is not None:
            self._load_on(pool)
        elif self._files:
            try:
                self._load(merged(self._files))
            except OutOfOrder:
                self._load(sorted_on_disk(end_to_end(self._files), writer.root / SCRATCH))
        after = writer.head.commit
        result.snapshot = after.snapshot
        result.ticks, result.samples = after.ticks - before.ticks, after.samples - before.samples
        result.folds = after.folds - before.folds
        result.ignored = dict(self._guard.ledger.ignored - self._before.ignored)
        result.behind_folds = [] if self._refold else self._behind_folds()
        result.found = combined(file.survey for file in self._files)
        added = _trades(self._guard.ledger) - _trades(self._before)
        result.repeats = sum(survey.trades for survey in result.found) - added
        return result

    def _load(self, batches: Batches) -> None:
        guard = self._guard
        reached: dict[str | None, int] = {}
        total_bytes = sum(file.size for file in self._files)
        with guard.transaction(), closing(batches):
            for batch in batches:
                self._take(mark_future(batch, guard.spec), reached)
                self._progress(sum(file.bytes_read for file in self._files) / total_bytes)
            self._finish()

    def _load_on(self, pool: Workers) -> None:
        guard = self._guard
        with guard.transaction(), scattering(guard, pool, by_time=True) as scatter:
            tasks = [
                partial(_scatter_files, scatter, files, guard.spec)
                for files in pool.share(self._files, 4)
            ]
            inputs, read = zip(*pool.run(tasks), strict=True)
            self._files = [file for files in read for file in files]
            for files in read[1:]:
                read[0][0].naming.merge(files[0].naming)
            earliest = concat([ticks for scattered in inputs for ticks in scattered.earliest])
            guard.require_room(earliest)
            guard.check_folds(earliest, self._refold)
            if "source_seq" in earliest.column_names:
                # A source numbers its ticks across symbols, so one process must follow them.
                batches = sorted_on_disk(end_to_end(self._files), scatter.folder)
                inputs = (
                    scatter(
                        sequence(mark_future(b, guard.spec), guard.ledger.sources) for b in batches
                    ),
                )
            self._progress(0.5)
            record_scattered(guard, pool, scatter, inputs)
            for symbol in guard.ledger.symbols:
                self._refuse_past_limits(symbol)
            self._finish()

    def _finish(self) -> None:
        if not any(file.survey.ticks for file in self._files):
            raise InputError(f"{self._files[0].path}: the files have no ticks")
        self._guard.writer.stage_records("files", [file.record() for file in self._files])
        self._guard.changed = True

    def _take(self, ticks: pa.Table, reached: dict[str | None, int]) -> None:
        guard = self._guard
        guard.require_room(ticks)
        guard.check_folds(ticks, self._refold)
        ticks = in_time_order(ticks)
        if "source_seq" in ticks.column_names:
            # A source numbers its ticks across symbols, so these must be in order as a whole.
            _require_order(reached, None, values(ticks, "recv_time"))
            ticks = sequence(ticks, guard.ledger.sources)
        if len(ticks) == 0:
            return
        ticks, spans = by_symbol(ticks)
        times = values(ticks, "recv_time")
        for symbol, start, stop in spans:
            _require_order(reached, symbol, times[start:stop])
        guard.record(ticks, spans)
        for symbol, _, _ in spans:
            self._refuse_past_limits(symbol)

    def _refuse_past_limits(self, symbol: str) -> None:
        now, before = self._guard.ledger.symbols[symbol], self._before.symbols.get(symbol)
        if now.skipped_samples > (before.skipped_samples if before else 0):
            raise InputError(
                f"{symbol!r} would have more than {limits.MAX_OPEN_LABELS:,} labels open at once, "
                "which is the limit. Sample less often, or shorten label.horizon"
            )
        if now.ignored.get("no_quotes", 0) > (before.ignored.get("no_quotes", 0) if before else 0):
            raise InputError(
                f"{symbol!r} has more than {limits.MAX_WAITING_TRADES:,} trades ahead of its "
                "latest quote, which is the limit. Ingest its quotes and trades in one command"
            )

    def _behind_folds(self) -> list[str]:
        last_cutoff, now = self._before.last_cutoff, self._guard.ledger.symbols
        return [
            symbol
            for symbol, was in self._before.symbols.items()
            if was.clock is not None
            and last_cutoff is not None
            and was.clock + self._guard.spec.label.max_gap < last_cutoff
            and now[symbol].samples - now[symbol].censored > was.samples - was.censored
        ]


def _trades(ledger: Ledger) -> int:
    return sum(symbol.trades for symbol in ledger.symbols.values())


def _require_order(reached: dict[str | None, int], key: str | None, times: np.ndarray) -> None:
    if times[0] < reached.get(key, NEVER):
        raise OutOfOrder
    reached[key] = int(times[-1])


def _scatter_files(
    scatter: Scatter, files: list[TickFile], spec: Spec
) -> tuple[Scattered, list[TickFile]]:
    return scatter(mark_future(batch, spec) for batch in gathered(end_to_end(files))), files
