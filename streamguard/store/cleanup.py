"""Deleting the files that no snapshot needs any more, once no reader can still want them."""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from streamguard.store import catalog
from streamguard.store.head import Head, born
from streamguard.store.tables import TABLES

SCRATCH = "scratch"
# Covers the moment between a reader's finding a catalog and its locking it.
GRACE_SECONDS = 10.0


class Cleanup:
    def __init__(self, root: Path, head: Head | None) -> None:
        """Start from what is on disk, which may hold the leavings of a crash."""
        self._root = root
        self._catalogs: dict[Path, float] = {}  # replaced, and when
        self._segments: dict[Path, int] = {}  # removed, and by which snapshot at the latest
        shutil.rmtree(root / SCRATCH, ignore_errors=True)
        for draft in root.glob(".*.draft"):
            draft.unlink()
        snapshot = -1 if head is None else head.commit.snapshot
        for table in TABLES:
            live = {root / segment.path for segment in head.segments_of(table)} if head else set()
            found = set((root / table).glob("[0-9]*-*.parquet"))
            # A file that is not listed may be a listed one whose name was damaged.
            if live <= found:
                self._segments |= dict.fromkeys(found - live, snapshot)
        catalogs = sorted((root / catalog.FOLDER).glob("[0-9]*-*.duckdb"))
        for path, successor in zip(catalogs, [*catalogs[1:], *catalogs[-1:]], strict=True):
            if head is None or path != root / head.catalog:
                self._catalogs[path] = successor.stat().st_mtime
        self.sweep()

    def retire(self, old_catalog: str, removed: Iterable[str], snapshot: int) -> None:
        self._catalogs[self._root / old_catalog] = time.time()
        self._segments |= {self._root / path: snapshot for path in removed}

    def sweep(self) -> None:
        for path, replaced_at in list(self._catalogs.items()):
            if abs(time.time() - replaced_at) < GRACE_SECONDS:
                continue
            if not path.exists() or not catalog.is_in_use(path):
                for suffix in (".readers", ".duckdb.wal", ".duckdb"):
                    path.with_suffix(suffix).unlink(missing_ok=True)
                del self._catalogs[path]
        readable = [born(path) for path in self._catalogs]
        for path, removed_in in list(self._segments.items()):
            first = born(path)
            if not any(first <= snapshot < removed_in for snapshot in readable):
                path.unlink(missing_ok=True)
                del self._segments[path]
