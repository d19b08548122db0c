"""Rows on their way into segments, which are written on other threads as they fill."""

import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import concat, make_table, to_arrow, to_text, with_columns
from streamguard.store.head import Segment
from streamguard.store.segments import FULL_BYTES, write_segment
from streamguard.store.tables import TABLES

# Encoding is most of an ingest's work. Each write holds a batch in memory, hence the cap.
_WRITES_AT_ONCE = min(max(os.cpu_count() or 1, 3), 8)


class Stager:
    def __init__(self, root: Path, snapshot: int) -> None:
        self.root, self.snapshot = root, snapshot  # the snapshot that the rows are for
        self._pool = ThreadPoolExecutor(_WRITES_AT_ONCE, "streamguard-segments")
        self._staged: dict[str, list[pa.Table]] = {table: [] for table in TABLES}
        self._staged_bytes = dict.fromkeys(TABLES, 0)
        self._writes: list[Future[Segment]] = []

    def stage(self, table: str, rows: pa.Table) -> None:
        """Add rows to the next commit."""
        if len(rows) == 0:
            return
        if table == "ticks" and self._are_best_apart(rows):
            self._write(table)
        self._staged[table].append(rows)
        self._staged_bytes[table] += rows.nbytes
        if self._staged_bytes[table] >= FULL_BYTES:
            self._write(table)

    def _are_best_apart(self, ticks: pa.Table) -> bool:
        """Quotes beside trades would pad each other with nulls, which doubles the writing.

        One of the two must be too large for compaction, which would join them again.
        """
        smaller, larger = sorted([self._staged_bytes["ticks"], ticks.nbytes])
        return (
            smaller >= FULL_BYTES // 32
            and larger >= FULL_BYTES // 2
            and ticks.column_names != self._staged["ticks"][-1].column_names
        )

    def stage_records(self, table: str, records: list[dict[str, str]]) -> None:
        """Add rows of text."""
        if records:
            rows = np.arange(len(records))
            columns = {
                key: to_text(rows, [record[key] for record in records]) for key in records[0]
            }
            self.stage(table, make_table({k: c.dictionary_decode() for k, c in columns.items()}))

    def _write(self, table: str) -> None:
        parts, self._staged[table], self._staged_bytes[table] = self._staged[table], [], 0
        if not parts:
            return

        def write(snapshot: int) -> Segment:
            rows = concat(parts).combine_chunks()
            parts.clear()
            rows = with_columns(rows, snapshot=to_arrow(np.full(len(rows), snapshot)))
            return write_segment(self.root, table, rows, snapshot)

        if len(self._writes) >= _WRITES_AT_ONCE:
            self._writes[-_WRITES_AT_ONCE].result()  # Bounds the rows held in memory.
        self._writes.append(self._pool.submit(write, self.snapshot))

    def written(self) -> list[Segment]:
        """Write out all that is staged, and return the segments of the next commit."""
        for table in TABLES:
            self._write(table)
        return [write.result() for write in self._writes]

    def adopt(self, segments: list[Segment]) -> None:
        """Add segments that another process has written for this commit."""
        self.written()  # Its own rows come first.
        for segment in segments:
            self._writes.append(self._pool.submit(lambda done: done, segment))

    def discard(self) -> None:
        """Drop all that was staged since the last commit."""
        wait(self._writes)
        for write in self._writes:
            if write.exception() is None:
                (self.root / write.result().path).unlink(missing_ok=True)
        self._writes.clear()
        self._staged = {table: [] for table in TABLES}
        self._staged_bytes = dict.fromkeys(TABLES, 0)
