"""The one writer of a store: it holds the lock, and commits staged rows atomically."""

import fcntl
import secrets
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec
import pyarrow as pa

from streamguard import __version__
from streamguard.core.errors import InputError
from streamguard.core.files import HEAD, replace_durably, sync_folder, try_lock
from streamguard.spec.hours import Calendar, list_sessions
from streamguard.spec.spec import Spec, hash_of_spec
from streamguard.store import catalog, compaction, sql
from streamguard.store.cleanup import SCRATCH, Cleanup
from streamguard.store.compaction import Merge
from streamguard.store.head import FORMAT, Commit, Head, read_head, sha256
from streamguard.store.ledger import Ledger
from streamguard.store.segments import read_calendar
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
        if not (root / HEAD).exists():
            _require_room(root)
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
        try:
            self.created = not (root / HEAD).exists()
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
        self.head = read_head(self.root)
        self.spec, self.calendar = self.head.spec, read_calendar(self.root, self.head)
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
        for table, parts in replaced.items():
            for rows in parts:
                self.stage(table, rows)
        merges: list[Merge] = []
        if self._compaction is not None and self._compaction.done():
            merges, self._compaction = self._compaction.result(), None
        removed = [segment for segment in previous.segments if segment.table in REPLACED]
        removed += [segment for merge in merges for segment in merge.replaced]
        paths = [segment.path for segment in removed]
        self._commit(previous, ledger, paths, merges)
        self._cleanup.retire(previous.catalog, paths, self.head.commit.snapshot)
        self._cleanup.sweep()
        self._start_compaction()

    def _start_compaction(self) -> None:
        if self._compaction is None and (runs := compaction.plan(self.head)):
            self._compaction = self._compactor.submit(
                compaction.merge, self.root, runs, self.snapshot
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
        )
        record = msgspec.json.encode(commit).decode()
        self.stage_records("commits", [{"sha256": sha256(record), "record": record}])
        added = self.written()
        for table in {segment.table for segment in added + commit.added}:
            sync_folder(self.root / table)
        gone, in_place_of = set(removed), {m.replaced[0].path: m.merged for m in merges}
        earlier = [in_place_of.get(s.path, s) for s in (previous.segments if previous else [])]
        segments = [segment for segment in earlier if segment.path not in gone] + added
        catalog_name = catalog.new_name(self.snapshot)
        if has_catalog := previous is not None or not self._loading:
            values = sql.bindings(self.root, self.spec, commit, segments)
            catalog.build(self.root, catalog_name, values)
        head = Head(
            format=FORMAT,
            spec_tables=spec_tables,
            record=record,
            sha256=sha256(record),
            catalog=catalog_name,
            root=str(self.root),
            segments=segments,
            ledger_json=msgspec.Raw(ledger_json),
        )
        # From here the commit may have happened, so `discard` must leave its segments alone.
        self._writes.clear()
        replace_durably(self.root / HEAD, msgspec.json.encode(head))
        self.head = head
        self.snapshot += 1
        if has_catalog:
            catalog.publish(self.root, catalog_name)

    def close(self, *, undo_creation: bool = False) -> None:
        """Release the lock. `undo_creation` removes a store just made, if nothing is in it."""
        self.discard()
        self._pool.shutdown()
        self._compactor.shutdown()
        if undo_creation and self.created and self.snapshot <= 1:
            for name in (HEAD, catalog.LINK, LOCK):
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


def _require_room(root: Path) -> None:
    """A new store needs an empty folder, or one where making a store was cut short."""
    if not root.exists():
        return
    if root.is_dir() and (root / LOCK).exists() and not any(root.glob("ticks/*")):
        return
    if any(root.glob("commits/*.parquet")):
        read_head(root)
    if not root.is_dir() or any(path.name != "lost+found" for path in root.iterdir()):
        raise InputError(f"{root} exists and is not a store. Name a new or an empty folder")
