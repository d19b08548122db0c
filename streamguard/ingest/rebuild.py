"""A new store from the ticks of another: for a new spec, older files, or corrections."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, to_arrow
from streamguard.core.errors import InputError, option
from streamguard.core.files import HEAD, try_lock
from streamguard.core.workers import Workers, workers
from streamguard.engine.layout import FOREVER
from streamguard.guard.admission import STORED
from streamguard.guard.guard import open_ingress
from streamguard.guard.ingress import Ingress
from streamguard.ingest import known_files
from streamguard.ingest.corrections import Contents, Drop, TickCorrections
from streamguard.ingest.files import Ingested, Paths
from streamguard.ingest.overlap import StoreMerge
from streamguard.ingest.salvage import Salvage
from streamguard.ingest.shards import Scatter, Scattered, record_scattered, scattering
from streamguard.sources.merge import read_ahead
from streamguard.sources.paths import expand
from streamguard.sources.survey import combined
from streamguard.sources.tick_file import TickFile, find_files, unseen
from streamguard.spec.spec import Spec
from streamguard.store.cleanup import SCRATCH
from streamguard.store.head import Segment, is_store, read_head
from streamguard.store.ledger import Ledger, Origin, SourceLedger
from streamguard.store.retrains import carry_over
from streamguard.store.salvage import salvaged_head
from streamguard.store.segments import read_segment, read_table
from streamguard.store.snapshot import Snapshot, reading
from streamguard.store.stored_ticks import as_received
from streamguard.store.tables import TABLES
from streamguard.store.trials import TRIALS, inherit_trials
from streamguard.store.writer import LOCK, is_being_written
from streamguard.ticks import codes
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
    replace: Paths = (),
    drop: str | Iterable[str | tuple[str, Any, Any]] = (),
    salvage: bool = False,
    scheduler: str | None = None,
    reader: TickReader | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Ingested:
    """Make `new_store` from the ticks of `store` and of `files`, or bring it up to date.

    The old store is only read, and its guard may go on running. Ticks from before `start`, or
    from `end` on, are left out. A file under `replace` displaces the stored ticks of each symbol
    and kind that it has, from its first such tick to its last. Each `drop`, "SYMBOL:FROM..TO" or
    a tuple of those three, leaves out a symbol's ticks from FROM until just before TO, as a gap.
    `salvage` goes on past damaged files, and makes a gap of the ticks that cannot be read.
    """
    old_root, new_root = Path(store).resolve(), Path(new_store).resolve()
    old_head = salvaged_head(old_root, spec) if salvage else read_head(old_root)
    has_head = bool(old_head.root)  # and not one that was pieced together from the commits
    corrections = TickCorrections.parse(start, end, drop)
    adding, replacing = _find(files, replace, reader or TickReader())
    if salvage and adding and adding[0].reader.overlap is not None:
        raise InputError(
            f"{option('overlap')} would double or drop the trades that the store has lost. Name "
            f"the original files under {option('replace')}, or add other files in a second rebuild"
        )
    corrections.files, corrections.replacements = (
        {file.sha256 for file in part} for part in (adding, replacing)
    )
    if new_root != old_root:
        _clear_unfinished(new_root)
    if exists := is_store(new_root):
        _require_same_rebuild(new_root, old_head.commit.store_id, corrections, adding)
    ingress = open_ingress(new_root, spec or (None if exists else old_head.spec), loading=True)
    result = Ingested()
    try:
        if not exists:
            held = Snapshot(old_root, old_head, old_head.commit, old_head.sha256)
            opened = reading(old_root) if has_head else nullcontext(held)
            with workers(scheduler) as pool, opened as old, ingress.transaction():
                source = Salvage(old) if salvage else old
                result = _first_copy(
                    ingress, pool, source, adding, replacing, corrections, progress
                )
        for _ in range(_CATCH_UP_ROUNDS if has_head else 0):
            catch_up(ingress, old_root, past_end=False)
    except BaseException:
        ingress.close(keep_empty=False)
        raise
    ingress.close()
    if has_head:
        inherit(old_root, new_root)
    else:
        carry_over(old_root, new_root)
        if (old_root / TRIALS).is_dir():
            shutil.copytree(old_root / TRIALS, new_root / TRIALS, dirs_exist_ok=True)
    commit = ingress.writer.head.commit
    result.snapshot, result.ticks = commit.snapshot, commit.ticks
    result.samples, result.folds = commit.samples, commit.folds
    result.ignored = dict(ingress.ledger.ignored)
    return result


def _find(
    files: Paths, replace: Paths, reader: TickReader
) -> tuple[list[TickFile], list[TickFile]]:
    """In one search, since an option need suit only some of a command's files."""
    plain, winning = (
        [n] if isinstance(n, str | os.PathLike) else list(n) for n in (files, replace)
    )
    named = {raw.path for raw in expand(winning)}
    adding: list[TickFile] = []
    replacing: list[TickFile] = []
    for file in find_files([*winning, *plain], reader):
        wins = any(part.path in named for part in file.format.parts(file.raw))
        (replacing if wins else adding).append(file)
    if not (adding or replacing) and reader != TickReader():
        raise InputError(
            "the options for reading files have no effect, since no file is given. "
            "Name the files, or leave those options out"
        )
    return adding, replacing


def _clear_unfinished(root: Path) -> None:
    """Remove what a killed load has left: an empty first snapshot, which alone has no catalog."""
    if not (root / HEAD).exists() or read_head(root).commit.snapshot > 0:
        return
    if (lock := try_lock(root / LOCK)) is None:
        raise InputError(f"another command is writing to {root}. Wait for it, or name a new folder")
    with lock:
        head = read_head(root)
        if head.commit.snapshot == 0 and not (root / head.catalog).exists():
            # With the head last, a kill here too leaves what the next try clears.
            for table in TABLES:
                shutil.rmtree(root / table, ignore_errors=True)
            (root / HEAD).unlink()


def _require_same_rebuild(
    root: Path, store_id: str, given: TickCorrections, adding: list[TickFile]
) -> None:
    origin, head = followed_origin(root), read_head(root)
    if origin is None or origin.store_id != store_id:
        raise InputError(f"{root} is already a store. Name a new folder")
    made = known_files.read_corrections(root, head)
    more = [file for file in adding if file.sha256 not in made.files]
    if not made.includes(given) or known_files.unseen_files(root, head, more)[0]:
        raise InputError(
            f"{root} is already rebuilt. To take in more files, or to leave out other ticks, "
            "name a new folder"
        )


def inherit(old_root: Path, new_root: Path) -> None:
    """Pass on what lives beside the commits: consumers' progress, and the log of trials."""
    carry_over(old_root, new_root)
    inherit_trials(old_root, new_root)


def followed_origin(root: Path) -> Origin | None:
    """The store that this one is a rebuild of, unless it has since been given ticks of its own."""
    head = read_head(root)
    origin = head.ledger().handover.origin
    return origin if origin is not None and origin.own_ticks == head.commit.ticks else None


def catch_up(ingress: Ingress, old_root: Path, past_end: bool = True) -> None:
    """Copy what the old store has committed since the last copy, with the same corrections.

    A store that is to take over a live feed needs the ticks `past_end`, and gets them after a gap.
    """
    origin, writer = ingress.ledger.handover.origin, ingress.writer
    assert origin is not None
    with reading(old_root) as old:
        if old.commit.snapshot > origin.snapshot:
            corrections = known_files.read_corrections(writer.root, writer.head)
            with ingress.transaction():
                if past_end and corrections.end != FOREVER:
                    corrections.end = FOREVER
                    known_files.save_corrections(writer, corrections)
                    ingress.report_gap(ingress.ledger.clocks())
                for stored in read_table(old_root, old.head, "ticks", origin.snapshot):
                    ticks = corrections.cut(as_received(stored), Counter())
                    ingress.admit(corrections.without_replaced(ticks), STORED)
                _copy_records(ingress, old, origin.snapshot, corrections)


def _first_copy(
    ingress: Ingress,
    pool: Workers,
    source: Snapshot | Salvage,
    adding: list[TickFile],
    replacing: list[TickFile],
    corrections: TickCorrections,
    progress: Callable[[float], None],
) -> Ingested:
    salvage, old = (source, source.snapshot) if isinstance(source, Salvage) else (None, source)
    # The store may have a replacement already, and have read it wrongly.
    replacing, copies = unseen(replacing, set())
    # A damaged store may have lost some of a file that it once took in.
    adding, skipped = (
        unseen(adding, set()) if salvage else known_files.unseen_files(old.root, old.head, adding)
    )
    files = replacing + adding
    overlap = files[0].reader.overlap if files else None
    merge = StoreMerge(old.spec, ingress.spec, corrections, overlap, is_being_written(old.root))
    stored = salvage.ticks() if salvage else read_table(old.root, old.head, "ticks")
    batches: Iterator[pa.Table] = (corrections.cut(as_received(rows), merge.cut) for rows in stored)
    # An adjustment that came behind the clock takes its place only if the ticks are sorted anew.
    sorts = bool(files) or any(own.late_adjustments for own in old.head.ledger().symbols.values())
    if sorts:
        batches = merge.batches(stored, adding, replacing, ingress.writer.root / SCRATCH)
    if pool.client is None:
        for ticks in read_ahead(batches):
            ingress.admit(ticks, STORED)
            progress(min(ingress.ledger.ticks / max(old.commit.ticks + merge.from_files, 1), 1))
    else:
        with scattering(ingress, pool, STORED) as scatter:
            parts = [] if sorts or salvage else pool.share(old.head.segments_of("ticks"), 4)
            task = partial(_scatter_stored, scatter, old.root, corrections)
            inputs = [scatter(batches)] if sorts or salvage else []
            for scattered, counts in pool.run([partial(task, part) for part in parts]):
                inputs.append(scattered)
                merge.cut.update(counts)
            record_scattered(ingress, pool, scatter, inputs)
    corrections.require_effect(merge.cut)
    if replacing and not merge.replaced:
        raise InputError(
            f"{replacing[0].path} replaces nothing: the store has no ticks of its symbols and "
            f"kinds in its time. Check its symbols and its zone, or give it without "
            f"{option('replace')} to add it"
        )
    _copy_records(ingress, old, 0, salvage.left_out(corrections) if salvage else corrections)
    if corrections.is_bounded and not ingress.ledger.ticks:
        raise InputError(f"no tick lies between {option('start')} and {option('end')}")
    known_files.require_agreement(old.root, old.head, files, corrections, ingress.ledger)
    known_files.remember(ingress.writer, files, corrections)
    if corrections != TickCorrections():
        known_files.save_corrections(ingress.writer, corrections)
    return Ingested(
        files=[str(file.path) for file in files],
        skipped=[str(file.path) for file in copies + skipped],
        found=combined(file.survey for file in files),
        overlapped=merge.left_out,
        replaced=merge.replaced,
        dropped=sum(merge.cut[drop] for drop in corrections.drops),
    )


def _scatter_stored(
    scatter: Scatter, root: Path, corrections: TickCorrections, segments: list[Segment]
) -> tuple[Scattered, Counter[Drop | None]]:
    counts: Counter[Drop | None] = Counter()
    stored = (as_received(read_segment(root, segment)) for segment in segments)
    return scatter(corrections.cut(ticks, counts) for ticks in stored), counts


def _copy_records(
    ingress: Ingress, old: Snapshot, after: int, corrections: TickCorrections
) -> None:
    """Carry over what the old store knows that its ticks do not show."""
    known_files.copy_whole(ingress.writer, old.root, old.head, after, corrections)
    for rows in read_table(old.root, old.head, "rejected", after):
        ingress.writer.stage("rejected", rows.drop_columns("snapshot"))
    old_ledger = old.head.ledger()
    # What the old store knows at these symbols' end comes from ticks that are left out.
    shortened = _shortened(old_ledger, corrections)
    books = (_without_symbols(rows, shortened) for rows in read_table(old.root, old.head, "books"))
    ingress.restore_books(filter(len, books))
    ledger = ingress.ledger
    ledger.inbox.rejected = old_ledger.inbox.rejected
    ledger.sources = {
        name: source if shortened.isdisjoint(source.symbols) else _counting_afresh(source)
        for name, source in old_ledger.sources.items()
    }
    for name, symbol in old_ledger.symbols.items():
        if symbol.heartbeat is not None and symbol.heartbeat <= corrections.end:
            ingress.heartbeat(symbol.heartbeat, name)
    ledger.handover.origin = Origin(
        str(old.root), old.commit.store_id, old.commit.snapshot, ledger.ticks
    )


def _shortened(ledger: Ledger, corrections: TickCorrections) -> set[str]:
    """The symbols whose latest quote or trade is left out."""
    return {
        name
        for name, symbol in ledger.symbols.items()
        for kind, time in ((codes.QUOTE, symbol.clock), (codes.TRADE, symbol.latest_trade))
        if time is not None and corrections.touches(Contents({name}, {kind}, time, time))
    }


def _without_symbols(rows: pa.Table, symbols: set[str]) -> pa.Table:
    positions, names = from_text(rows["symbol"])
    return rows.filter(to_arrow(np.array([name not in symbols for name in names])[positions]))


def _counting_afresh(source: SourceLedger) -> SourceLedger:
    """Or the ticks that were left out would be taken for repeats when they come again."""
    source.last_seq, source.latest_time, source.holes = None, None, []
    source.runs = {} if source.is_files else source.runs
    return source
