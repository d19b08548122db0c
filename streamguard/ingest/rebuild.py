"""A new store from the ticks of another: for a new spec, or to take in older files."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import to_arrow, with_columns
from streamguard.core.errors import InputError
from streamguard.core.files import HEAD
from streamguard.core.times import parse_time
from streamguard.core.workers import Workers, workers
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.guard.admission import STORED, Way, prepared
from streamguard.guard.guard import open_ingress
from streamguard.guard.ingress import Ingress
from streamguard.ingest.files import Ingested, Paths, unseen_files
from streamguard.ingest.overlap import History
from streamguard.ingest.shards import Scatter, Scattered, record_scattered, scattering
from streamguard.sources.merge import end_to_end, read_ahead, sorted_on_disk
from streamguard.sources.survey import combined
from streamguard.sources.tick_file import TickFile, find_files
from streamguard.spec.spec import Spec
from streamguard.store.cleanup import SCRATCH
from streamguard.store.head import Segment, read_head
from streamguard.store.ledger import Origin, SourceLedger
from streamguard.store.retrains import carry_over
from streamguard.store.segments import read_segment, read_table
from streamguard.store.snapshot import Snapshot, reading
from streamguard.store.stored_ticks import as_received
from streamguard.store.trials import inherit_trials
from streamguard.store.writer import is_being_written
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.reader import TickReader

_CATCH_UP_ROUNDS = 3


def rebuild(
    store: str | os.PathLike[str],
    new_store: str | os.PathLike[str],
    files: Paths = (),
    spec: Spec | None = None,
    *,
    start: Any = None,
    end: Any = None,
    scheduler: str | None = None,
    reader: TickReader | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Ingested:
    """Make `new_store` from the ticks of `store` and of `files`, or bring it up to date.

    The old store is only read, and its guard may go on running. Ticks from before `start`, or
    from `end` on, are left out of the first copy.
    """
    old_root, new_root = Path(store).resolve(), Path(new_store).resolve()
    old_head = read_head(old_root)
    span = (
        NEVER if start is None else parse_time(start),
        FOREVER if end is None else parse_time(end),
    )
    found = find_files(files, reader or TickReader())
    exists = (new_root / HEAD).exists()
    if exists:
        origin = followed_origin(new_root)
        if origin is None or origin.store_id != old_head.commit.store_id:
            raise InputError(f"{new_root} is already a store. Name a new folder")
        if unseen_files(new_root, read_head(new_root), found)[0]:
            raise InputError(
                f"{new_root} is already rebuilt. To take in more files, name a new folder"
            )
    ingress = open_ingress(new_root, spec or (None if exists else old_head.spec), loading=True)
    result = Ingested()
    try:
        if not exists:
            with workers(scheduler) as pool:
                _first_copy(ingress, pool, old_root, found, span, result, progress)
        for _ in range(_CATCH_UP_ROUNDS):
            catch_up(ingress, old_root)
    except BaseException:
        ingress.close(keep_empty=False)
        raise
    ingress.close()
    inherit(old_root, new_root)
    commit = ingress.writer.head.commit
    result.snapshot, result.ticks = commit.snapshot, commit.ticks
    result.samples, result.folds = commit.samples, commit.folds
    result.ignored = dict(ingress.ledger.ignored)
    return result


def inherit(old_root: Path, new_root: Path) -> None:
    """Pass on what lives beside the commits: consumers' progress, and the log of trials."""
    carry_over(old_root, new_root)
    inherit_trials(old_root, new_root)


def followed_origin(root: Path) -> Origin | None:
    """The store that this one is a rebuild of, unless it has since been given ticks of its own."""
    head = read_head(root)
    origin = head.ledger().handover.origin
    return origin if origin is not None and origin.own_ticks == head.commit.ticks else None


def catch_up(ingress: Ingress, old_root: Path) -> None:
    """Copy what the old store has committed since the last copy."""
    origin = ingress.ledger.handover.origin
    assert origin is not None
    with reading(old_root) as old:
        if old.commit.snapshot > origin.snapshot:
            with ingress.transaction():
                for stored in read_table(old_root, old.head, "ticks", origin.snapshot):
                    ingress.admit(as_received(stored), STORED)
                _copy_records(ingress, old, origin.snapshot)


def _first_copy(
    ingress: Ingress,
    pool: Workers,
    old_root: Path,
    found: list[TickFile],
    span: tuple[int, int],
    result: Ingested,
    progress: Callable[[float], None],
) -> None:
    with reading(old_root) as old, ingress.transaction():
        files, skipped = unseen_files(old_root, old.head, found)
        result.files, result.skipped = ([str(f.path) for f in part] for part in (files, skipped))
        stored = read_table(old_root, old.head, "ticks")
        history = History(
            old.spec, is_being_written(old_root), found[0].reader.overlap if found else None
        )
        batches: Iterator[pa.Table] = map(as_received, stored)
        if files:
            together = chain(
                map(history.note, stored), map(history.note_file, _file_ticks(ingress, files))
            )
            merged = sorted_on_disk(together, ingress.writer.root / SCRATCH)
            batches = history.without_overlap(merged)
        if pool.client is not None:
            with scattering(ingress, pool, STORED) as scatter:
                parts = [] if files else pool.share(old.head.segments_of("ticks"), 4)
                inputs = pool.run(
                    [partial(_scatter_stored, scatter, old_root, part, span) for part in parts]
                )
                inputs += [scatter(_within(span, ticks) for ticks in batches)] if files else []
                record_scattered(ingress, pool, scatter, inputs)
        else:
            for ticks in read_ahead(_within(span, ticks) for ticks in batches):
                ingress.admit(ticks, STORED)
                progress(
                    min(ingress.ledger.ticks / max(old.commit.ticks + history.from_files, 1), 1)
                )
        result.found = combined(file.survey for file in files)
        result.overlapped = history.dropped
        ingress.writer.stage_records("files", [file.record() for file in files])
        _copy_records(ingress, old, 0, span[1])


def _within(span: tuple[int, int], ticks: pa.Table) -> pa.Table:
    if span == (NEVER, FOREVER):
        return ticks
    times, is_loss = values(ticks, "recv_time"), values(ticks, "kind") == codes.LOSS
    return ticks.filter(to_arrow((span[0] <= times) & (times < span[1]) | is_loss))


def _scatter_stored(
    scatter: Scatter, root: Path, segments: list[Segment], span: tuple[int, int]
) -> Scattered:
    return scatter(_within(span, as_received(read_segment(root, segment))) for segment in segments)


def _file_ticks(ingress: Ingress, files: list[TickFile]) -> Iterator[pa.Table]:
    sources: dict[str, SourceLedger] = {}
    for number, file in enumerate(files, 1):
        file.number = number  # Even a lone file has the store to be compared with.
    for batch in sorted_on_disk(end_to_end(files), ingress.writer.root / SCRATCH, keep_tags=True):
        ticks = prepared(batch, Way(), ingress.spec, sources)
        if len(ticks):
            yield with_columns(
                ticks,
                release=to_arrow(values(ticks, "recv_time")),
                from_file=to_arrow(np.ones(len(ticks), np.int8)),
            )


def _copy_records(ingress: Ingress, old: Snapshot, after: int, end: int = FOREVER) -> None:
    """Carry over what the old store knows that its ticks do not show."""
    for table in ("files", "rejected"):
        for rows in read_table(old.root, old.head, table, after):
            ingress.writer.stage(table, rows.drop_columns("snapshot"))
    ingress.restore_books(read_table(old.root, old.head, "books"))
    ledger, old_ledger = ingress.ledger, old.head.ledger()
    ledger.sources, ledger.inbox.rejected = old_ledger.sources, old_ledger.inbox.rejected
    for name, symbol in old_ledger.symbols.items():
        if symbol.heartbeat is not None and symbol.heartbeat <= end:
            ingress.heartbeat(symbol.heartbeat, name)
    ledger.handover.origin = Origin(
        str(old.root), old.commit.store_id, old.commit.snapshot, ledger.ticks
    )
