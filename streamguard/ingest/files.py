"""Files into a store: merged by time, checked against what it holds, and committed as one."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from streamguard.core import limits
from streamguard.core.arrow import concat, from_text
from streamguard.core.errors import InputError, option
from streamguard.core.workers import Workers, workers
from streamguard.engine.grouping import time_ranges
from streamguard.engine.layout import NEVER
from streamguard.guard.admission import Way, refuse_behind
from streamguard.guard.guard import open_ingress
from streamguard.guard.ingress import Ingress
from streamguard.guard.recorder import load_kernels
from streamguard.ingest.corrections import TickCorrections
from streamguard.ingest.known_files import remember, require_agreement, unseen_files
from streamguard.ingest.overlap import StoreMerge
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
from streamguard.sources.overlap import StoreConflict
from streamguard.sources.survey import Survey, combined
from streamguard.sources.tick_file import TickFile, find_files
from streamguard.spec.spec import Spec
from streamguard.store.cleanup import SCRATCH
from streamguard.store.ledger import Ledger, SymbolLedger
from streamguard.store.segments import read_segment
from streamguard.ticks.prices import price_source
from streamguard.ticks.reader import TickReader

Loaded = TypeVar("Loaded")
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
    replaced: int = 0  # in a rebuild: stored ticks that gave way to those of files
    dropped: int = 0  # in a rebuild: ticks within its drops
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
        ingress = open_ingress(store, spec, loading=True)
        try:
            with workers(scheduler) as pool:
                result = _Ingest(ingress, refold, progress, arguments).run(found, pool)
        except BaseException:
            ingress.close(keep_empty=False)
            raise
    ingress.close()
    return result


def _as_options(reader: TickReader) -> list[str]:
    """The words of a command that reads files in the same way."""
    words = [f"--column={name}={own}" for name, own in reader.columns.items()]
    for name in (each.name for each in fields(reader)):
        value, flag = getattr(reader, name), f"--{name.replace('_', '-')}"
        if value and name != "columns":
            words.append(flag if value is True else f"{flag}={value}")
    return words


class _Ingest:
    def __init__(
        self,
        ingress: Ingress,
        refold: bool,
        progress: Callable[[float], None],
        arguments: list[str],
    ) -> None:
        self._arguments = arguments
        self._ingress, self._progress = ingress, progress
        self._way = Way("refold" if refold else "refuse")
        self._before = ingress.writer.head.ledger()

    def run(self, found: list[TickFile], pool: Workers) -> Ingested:
        writer = self._ingress.writer
        before = writer.head.commit
        fresh, skipped = unseen_files(writer.root, writer.head, found)
        advice = f"To take it in, run: {self._rebuild_command(replaces=False)}"
        check = partial(refuse_behind, self._before, advice=advice)
        self._files = [replace(file, check=check) for file in fresh]
        result = Ingested(
            files=[str(f.path) for f in fresh], skipped=[str(f.path) for f in skipped]
        )
        try:
            if self._files and pool.client is not None:
                self._load_on(pool)
            elif self._files:
                load_merged(self._files, self._load, writer.root / SCRATCH, writer.spec)
        except InputError as error:
            if str(error).endswith(advice) and self._contradict_store(fresh):
                raise InputError(
                    f"{str(error).removesuffix(advice)}The files differ from the stored ticks of "
                    "their time. To keep those, give rebuild the files with "
                    f"{option('overlap', 'skip')}, or with {option('overlap', 'add')} for another "
                    f"venue's trades. To replace them, run: {self._rebuild_command(replaces=True)}"
                ) from None
            raise
        after = writer.head.commit
        result.snapshot = after.snapshot
        result.ticks, result.samples = after.ticks - before.ticks, after.samples - before.samples
        result.folds = after.folds - before.folds
        result.ignored = dict(self._ingress.ledger.ignored - self._before.ignored)
        result.behind_folds = [] if self._way.history == "refold" else self._behind_folds()
        result.found = combined(file.survey for file in self._files)
        added = _trades(self._ingress.ledger) - _trades(self._before)
        result.repeats = sum(survey.trades for survey in result.found) - added
        return result

    def _rebuild_command(self, replaces: bool) -> str:
        store, files = shlex.quote(str(self._ingress.writer.root)), shlex.join(self._arguments)
        if replaces:
            return f"streamguard rebuild {store} NEW_STORE --replace {files}"
        return f"streamguard rebuild {store} NEW_STORE {files}"

    def _contradict_store(self, files: list[TickFile]) -> bool:
        """Try the merge that a rebuild would make, on the segments that the files reach."""
        writer = self._ingress.writer
        merge = StoreMerge(writer.spec, writer.spec, TickCorrections(), files[0].reader.overlap)

        def reached() -> Iterator[pa.Table]:
            spans = {(extent.first, extent.last) for extent in merge.extents()}
            for segment in writer.head.segments_of("ticks"):
                start, end = segment.first_time or 0, segment.last_time or 0
                if any(first <= end and start <= last for first, last in spans):
                    yield read_segment(writer.root, segment)

        try:
            for _ in merge.batches(reached(), files, [], writer.root / SCRATCH):
                pass
        except StoreConflict:
            return True
        return False

    def _load(self, batches: Batches) -> None:
        ingress = self._ingress
        total_bytes = sum(file.size for file in self._files)
        with ingress.transaction(), closing(batches):
            for batch in batches:
                ingress.admit(batch, self._way)
                ingress.drain()
                refuse_past_limits(self._before, ingress.ledger, from_text(batch["symbol"])[1])
                self._progress(sum(file.bytes_read for file in self._files) / total_bytes)
            self._finish()

    def _load_on(self, pool: Workers) -> None:
        ingress = self._ingress
        with ingress.transaction(), scattering(ingress, pool, self._way) as scatter:
            tasks = [partial(_scatter_files, scatter, part) for part in pool.share(self._files, 4)]
            inputs, read = zip(*pool.run(tasks), strict=True)
            self._files = [file for files in read for file in files]
            for files in read[1:]:
                read[0][0].naming.merge(files[0].naming)
            earliest = concat([ticks for scattered in inputs for ticks in scattered.earliest])
            ingress.check(earliest, self._way)
            if "source_seq" in earliest.column_names:
                # A source numbers its ticks across symbols, so one process must follow them.
                batches = sorted_on_disk(end_to_end(self._files), scatter.folder)
                inputs = (scatter(batches, ingress.ledger.sources),)
            self._progress(0.5)
            record_scattered(ingress, pool, scatter, inputs)
            refuse_past_limits(self._before, ingress.ledger, ingress.ledger.symbols)
            self._finish()

    def _finish(self) -> None:
        require_ticks(self._files, self._ingress.ledger)
        writer = self._ingress.writer
        require_agreement(
            writer.root, writer.head, self._files, TickCorrections(), self._ingress.ledger
        )
        remember(writer, self._files, TickCorrections())

    def _behind_folds(self) -> list[str]:
        last_cutoff, now = self._before.folds.last_cutoff, self._ingress.ledger.symbols
        return [
            symbol
            for symbol, was in self._before.symbols.items()
            if was.clock is not None
            and last_cutoff is not None
            and was.clock + self._ingress.spec.label.max_gap < last_cutoff
            and now[symbol].samples - now[symbol].censored > was.samples - was.censored
        ]


def require_ticks(files: list[TickFile], ledger: Ledger) -> None:
    """For the end of a load. Only then is it known that a book had a snapshot from nowhere."""
    if not any(file.survey.ticks for file in files):
        raise InputError(f"{files[0].path}: the files have no ticks")
    for file in files:
        stored, own = ledger.symbols, sorted(file.survey.symbols)
        is_quoted = any(stored[symbol].quotes for symbol in own if symbol in stored)
        lost = [symbol for symbol in own if symbol not in stored or not is_quoted]
        if file.survey.book_messages and lost:
            raise InputError(
                f"{file.path}: it has changes to the book of {lost[0]!r}, but no snapshot for them "
                "to start from. Give the file that has the snapshot in the same command. In a "
                "Binance capture, that is a line with the REST API's lastUpdateId, bids and asks"
            )


def refuse_past_limits(earlier: Ledger, ledger: Ledger, symbols: Iterable[str]) -> None:
    for symbol in symbols:
        now, before = (each.symbols.get(symbol, SymbolLedger()) for each in (ledger, earlier))
        if now.skipped_samples > before.skipped_samples:
            raise InputError(
                f"{symbol!r} would have more than {limits.MAX_OPEN_LABELS:,} labels open at "
                "once, which is the limit. Sample less often, or shorten label.horizon"
            )
        if now.ignored.get("no_quotes", 0) > before.ignored.get("no_quotes", 0):
            raise InputError(
                f"{symbol!r} has more than {limits.MAX_WAITING_TRADES:,} trades ahead of its "
                "latest quote, which is the limit. Ingest its quotes and trades in one command"
            )


def _trades(ledger: Ledger) -> int:
    return sum(symbol.trades for symbol in ledger.symbols.values())


def load_merged(
    files: list[TickFile],
    load: Callable[[Batches], Loaded],
    scratch: Path | None,
    spec: Spec,
    in_memory: bool = False,
) -> Loaded:
    """Call `load` on the files' ticks, and again on sorted ones if they prove to need that."""
    try:
        with closing(merged(files, not price_source(spec).is_trades, in_memory)) as batches:
            return load(_while_in_order(batches) if len(files) == 1 else batches)
    except OutOfOrder:
        return load(sorted_on_disk(end_to_end(files), scratch))


def _while_in_order(batches: Batches) -> Batches:
    """Each batch, as long as no symbol steps back from one to the next."""
    reached: dict[str | None, int] = {}
    for batch in filter(len, batches):
        ranges = time_ranges(batch)
        firsts, lasts = zip(*ranges.values(), strict=True)
        # A source numbers its ticks across symbols, so those must also be in order as a whole.
        whole = [(None, (min(firsts), max(lasts)))] * ("source_seq" in batch.column_names)
        for key, (first, last) in [*ranges.items(), *whole]:
            if first < reached.get(key, NEVER):
                raise OutOfOrder
            reached[key] = last
        yield batch


def _scatter_files(scatter: Scatter, files: list[TickFile]) -> tuple[Scattered, list[TickFile]]:
    return scatter(gathered(end_to_end(files))), files
