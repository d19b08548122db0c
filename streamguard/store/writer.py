"""The one writer of a store: it holds the lock, and commits staged rows atomically."""

import fcntl
import logging
import secrets
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec
import pyarrow as pa

from streamguard import __version__
from streamguard.core.errors import DamagedStore, InputError
from streamguard.core.files import HEAD, replace_durably, sync_folder, try_lock
from streamguard.spec.hours import Calendar, list_sessions
from streamguard.spec.spec import Spec, hash_of_spec
from streamguard.store import catalog, compaction, sql
from streamguard.store.cleanup import SCRATCH, Cleanup
from streamguard.store.compaction import Merge
from streamguard.store.head import (
    CATALOG_LINK,
    FORMAT,
    Commit,
    Head,
    head_and_fault,
    is_store,
    sha256,
)
from streamguard.store.ledger import Ledger
from streamguard.store.open_labels import OpenLabelLog
from streamguard.store.segments import Damage
from streamguard.store.staging import Stager
from streamguard.store.tables import REPLACED, TABLES
from streamguard.ticks.prices import price_source

LOCK = "writer.lock"


class Writer(Stager):
    def __init__(self, root: Path, spec: Spec | None, loading: bool = False) -> None:
        """Take the store's lock, and make the store if there is none.

        A store made for `loading` is filled or removed, so its empty snapshot gets no catalog.
        """
        self._loading = loading
        root = root.resolve()
        super().__init__(root, 0)
        self._made_folder = not root.exists()
        sessions = None
        if _is_vacant(root):
            sessions = spec and sessions_of(spec)
        root.mkdir(parents=True, exist_ok=True)
        lock = try_lock(root / LOCK)
        if lock is None:
            raise InputError(
                f"another guard is writing to {root}, and a store has one writer at a time. "
                "Stop it first; reading needs no lock"
            )
        self._lock = lock
        self._compactor = ThreadPoolExecutor(1, "streamguard-compaction")
        self._compaction: Future[list[Merge]] | None = None
        self._merging: set[str] = set()  # the tables of that compaction
        self._labels, self.damaged = OpenLabelLog(), Damage(root)
        try:
            self.created = _is_vacant(root)  # Another may have made it before the lock was had.
            for folder in (*TABLES, catalog.FOLDER):
                (root / folder).mkdir(exist_ok=True)
            self._open(spec, sessions)
        except BaseException:
            self.close()
            raise

    def _open(self, spec: Spec | None, sessions: pa.Table | None) -> None:
        if self.created:
            self._cleanup = Cleanup(self.root, None)
            self.spec = spec or Spec.default()
            self.calendar = Calendar(sessions)
            if sessions is not None:
                self.stage("sessions", sessions)
            self._commit(None, Ledger(), [], [])
            sync_folder(self.root.parent)
            return
        self.head, fault = head_and_fault(self.root)
        if fault:
            replace_durably(self.root / HEAD, msgspec.json.encode(self.head))
            logging.getLogger("streamguard").warning(
                "restored %s from the commits", self.root / HEAD
            )
        self.spec = self.head.spec
        stored = self.damaged.read_whole(self.head.segments_of("sessions"))
        self.calendar = Calendar(
            sessions_of(self.spec) if stored is None else next(iter(stored), None)
        )
        spec = spec and spec.given_to(self.head.spec_tables)
        if spec is not None and spec.sha256 != self.spec.sha256:
            raise InputError(
                f"{self.root} was made with {self.spec.difference(spec)}, and a store keeps "
                "one spec for life. To change it, run: "
                f"streamguard rebuild {self.root} NEW_STORE --spec SPEC"
            )
        self.snapshot = self.head.commit.snapshot + 1
        if (self.root / self.head.catalog).exists():
            catalog.publish(self.root, self.head.catalog)  # A crash may have come just before.
        self._cleanup = Cleanup(self.root, self.head)
        self._start_compaction()

    @property
    def is_outdated(self) -> bool:
        """Whether the store has an older format, has been moved, or lacks its catalog."""
        head = self.head
        has_catalog = head.root == str(self.root) and (self.root / head.catalog).exists()
        return not self.created and (head.format < FORMAT or not has_catalog)

    def commit(self, ledger: Ledger, replaced: dict[str, list[pa.Table]]) -> None:
        previous = self.head
        merges: list[Merge] = []
        if self._compaction is not None and self._compaction.done():
            merges, self._compaction = self._compaction.result(), None
        labels = self._labels.rows_to_write(
            replaced["open_labels"][0], previous, self.damaged, "open_labels" in self._merging
        )
        for table, parts in (replaced | {"open_labels": [labels]}).items():
            for rows in parts:
                self.stage(table, rows)
        removed = [segment for segment in previous.segments if segment.table in self._replaced]
        removed += [segment for merge in merges for segment in merge.replaced]
        paths = [segment.path for segment in removed]
        self._commit(previous, ledger, paths, merges)
        self._cleanup.retire(previous.catalog, paths, self.head.commit.snapshot)
        self._cleanup.sweep()
        self._start_compaction()

    @property
    def _replaced(self) -> set[str]:
        """The tables that the latest commit wrote afresh."""
        return set(REPLACED) - ({"open_labels"} if self._labels.is_appending else set())

    def _start_compaction(self) -> None:
        if self._compaction is None:
            tables = [table for table in TABLES if table not in self._replaced]
            runs = compaction.plan(self.head, tables, self.damaged)
            self._merging = {run[0].table for run in runs}
            if runs:
                self._compaction = self._compactor.submit(
                    compaction.merge, self.root, runs, self.snapshot, self.damaged
                )

    def finish_compaction(self) -> bool:
        """Wait for the merges under way, and say whether the next commit has any to take."""
        return self._compaction is not None and bool(self._compaction.result())

    def _commit(
        self, previous: Head | None, ledger: Ledger, removed: list[str], merges: list[Merge]
    ) -> None:
        spec_tables = self.spec.to_dict() if previous is None else previous.spec_tables
        ledger_json = msgspec.json.encode(ledger)
        commit = Commit(
            snapshot=self.snapshot,
            parent="" if previous is None else previous.sha256,
            committed_at=time.time_ns(),
            version=__version__,
            store_id=secrets.token_hex(8) if previous is None else previous.commit.store_id,
            spec_sha256=hash_of_spec(spec_tables),
            ledger_sha256=sha256(ledger_json),
            watermark=ledger.folds.watermark,
            next_test_start=ledger.folds.schedule.clears_at,
            waiting_from=ledger.waiting.known_from,
            ticks=ledger.ticks,
            samples=sum(symbol.samples for symbol in ledger.symbols.values()),
            folds=ledger.folds.count,
            unstamped_sources=[name for name, s in ledger.sources.items() if s.unstamped],
            unnumbered_sources=[name for name, s in ledger.sources.items() if s.unnumbered],
            added=[merge.merged for merge in merges] + self.written(),
            removed=removed,
            ended_samples=sum(
                symbol.open_labels
                for symbol in ledger.symbols.values()
                if (symbol.reached or 0) < (ledger.folds.watermark or 0)
            ),
            open_labels=sum(symbol.open_labels for symbol in ledger.symbols.values()),
        )
        record = msgspec.json.encode(commit).decode()
        gone, in_place_of = set(removed), {m.replaced[0].path: m.merged for m in merges}
        earlier = [in_place_of.get(s.path, s) for s in (previous.segments if previous else [])]
        head = Head(
            format=FORMAT,
            spec_tables=spec_tables,
            record=record,
            sha256=sha256(record),
            catalog=catalog.new_name(self.snapshot),
            root=str(self.root),
            segments=[segment for segment in earlier if segment.path not in gone] + self.written(),
            ledger_json=msgspec.Raw(ledger_json),
        ).sealed()
        # The record's segment can stand in for the head, so all that it lists is durable first.
        for table in {segment.table for segment in commit.added}:
            sync_folder(self.root / table)
        copy = msgspec.json.encode(head).decode()
        self.stage_records("commits", [{"sha256": head.sha256, "record": record, "head": copy}])
        own = msgspec.structs.replace(self.written()[-1], size=len(record))  # as a merge keeps it
        sync_folder(self.root / "commits")
        head = head.with_segments([*head.segments, own])
        if has_catalog := previous is not None or not self._loading:
            values = sql.bindings(self.root, self.spec, commit, head.segments)
            catalog.build(self.root, head.catalog, values)
        # From here the commit may have happened, so `discard` must leave its segments alone.
        self._writes.clear()
        replace_durably(self.root / HEAD, msgspec.json.encode(head))
        self.head = head
        self.snapshot += 1
        if has_catalog:
            catalog.publish(self.root, head.catalog)

    def close(self, *, undo_creation: bool = False) -> None:
        """Release the lock. `undo_creation` removes a store just made, if nothing is in it."""
        self.discard()
        self._pool.shutdown()
        self._compactor.shutdown()
        if undo_creation and self.created and self.snapshot <= 1:
            shutil.rmtree(self.root / "commits")  # first, since they can stand in for the head
            for name in (HEAD, CATALOG_LINK, LOCK):
                (self.root / name).unlink(missing_ok=True)
            for folder in (*TABLES, catalog.FOLDER, SCRATCH):
                shutil.rmtree(self.root / folder, ignore_errors=True)
            if self._made_folder:
                shutil.rmtree(self.root)
        self._lock.close()


def sessions_of(spec: Spec) -> pa.Table | None:
    return spec.hours and list_sessions(spec.hours, price_source(spec).is_trades)


def is_being_written(root: Path) -> bool:
    if not (root / LOCK).exists():
        return False
    with (root / LOCK).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _is_vacant(root: Path) -> bool:
    """Whether to make a store: in an empty folder, or one where making it was cut short."""
    if (root / HEAD).exists() or not root.exists():
        return not root.exists()
    is_unused = (root / LOCK).exists() and not any(root.glob("ticks/*"))
    if is_store(root):
        try:
            head_and_fault(root)
            return False
        except DamagedStore:
            if not is_unused:
                raise
    if not is_unused and (root.is_file() or any(p.name != "lost+found" for p in root.iterdir())):
        raise InputError(f"{root} exists and is not a store. Name a new or an empty folder")
    return True
