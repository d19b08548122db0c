"""What a training set claims about itself. `verify` tests the claims."""

import hashlib
from collections.abc import Iterable
from typing import Any

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamguard import __version__
from streamguard.core.arrow import present, to_numpy, whole
from streamguard.core.times import format_duration, format_time, optional_time
from streamguard.spec.spec import Weights, spelled_out
from streamguard.store.head import Commit
from streamguard.store.snapshot import Snapshot

METADATA_KEY = b"streamguard.certificate"
FORMAT = 2


class Certificate(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1  # What is written now is FORMAT.
    store_id: str
    snapshot: int
    snapshot_sha256: str
    fold: int | None
    cutoff: str
    train_start: str | None
    embargo: str
    test_start: str
    watermark: str | None
    weights: dict[str, Any]
    rows: int
    left_out: dict[str, int]
    # Samples that were taken and are not yet stored, so that no set and no other count has them.
    unfinished: dict[str, int] = {}
    unstamped_sources: list[str]
    unnumbered_sources: list[str]
    spec: dict[str, Any]
    spec_sha256: str
    versions: dict[str, str]
    content_sha256: str = ""


def describe(
    snapshot: Snapshot,
    cutoff: int,
    fold: int | None,
    weights: Weights,
    rows: int,
    left_out: dict[str, int],
) -> Certificate:
    spec, commit = snapshot.spec, snapshot.commit
    return Certificate(
        format=FORMAT,
        store_id=commit.store_id,
        snapshot=commit.snapshot,
        snapshot_sha256=snapshot.sha256,
        fold=fold,
        cutoff=format_time(cutoff),
        train_start=optional_time(snapshot.train_start(cutoff)),
        embargo=format_duration(spec.walk_forward_embargo),
        test_start=format_time(snapshot.calendar.later(cutoff, spec.walk_forward_embargo)),
        watermark=optional_time(commit.watermark),
        weights=spelled_out(weights),
        rows=rows,
        left_out=left_out,
        unfinished=_unfinished(commit),
        unstamped_sources=commit.unstamped_sources,
        unnumbered_sources=commit.unnumbered_sources,
        spec=snapshot.head.spec_tables,
        spec_sha256=commit.spec_sha256,
        versions={
            "streamguard": __version__,
            "written_by": commit.version,
            "duckdb": duckdb.__version__,
            "pyarrow": pa.__version__,
        },
    )


def _unfinished(commit: Commit) -> dict[str, int]:
    """A commit writes the waiting samples afresh, as one of format 1 did its open labels."""
    written = {
        table: sum(segment.rows for segment in commit.added if segment.table == table)
        for table in ("open_labels", "waiting")
    }
    if commit.open_labels is None or (ended := commit.ended_samples) is None:
        return written
    return written | {"open_labels": commit.open_labels - ended, "in_ended_symbols": ended}


class RowHash:
    """A hash of names and values that depends neither on batches nor on how a file lays them out.

    For each column it hashes one byte a row for presence, the values with 0 for null (for text,
    their lengths), and the text end to end.
    """

    def __init__(self) -> None:
        self._digests: list[list[Any]] = []

    def add(self, batch: pa.Table | pa.RecordBatch) -> None:
        if not self._digests:
            self._digests = [
                [hashlib.sha256(n.encode()) for _ in range(3)] for n in batch.schema.names
            ]
        for (presence, numbers, text), chunks in zip(self._digests, batch.columns, strict=True):
            column = whole(chunks)
            presence.update(present(column).data)
            if pa.types.is_primitive(column.type) and not pa.types.is_boolean(column.type):
                numbers.update(to_numpy(column).data)
            elif len(column):
                words = column.cast(pa.string()).drop_null()
                offsets = np.frombuffer(
                    words.buffers()[1], np.int32, len(words) + 1, 4 * words.offset
                )
                numbers.update(np.diff(offsets).data)
                text.update((words.buffers()[2] or b"")[offsets[0] : offsets[-1]])

    def hexdigest(self) -> str:
        return hashlib.sha256(
            b"".join(d.digest() for column in self._digests for d in column)
        ).hexdigest()


def hash_batches(batches: Iterable[pa.Table | pa.RecordBatch]) -> str:
    digest = RowHash()
    for batch in batches:
        digest.add(batch)
    return digest.hexdigest()


def hash_rows(table: pa.Table) -> str:
    return hash_batches(table.to_batches())


def claims_and_hash(file: pq.ParquetFile) -> tuple[Certificate, str] | None:
    """An export's certificate, and the hash that its rows have now. None if it carries none."""
    text = (file.metadata.metadata or {}).get(METADATA_KEY)
    if text is None:
        return None
    return msgspec.json.decode(text, type=Certificate), hash_batches(file.iter_batches())


def sealed(claims: Certificate, content_sha256: str) -> dict[str, Any]:
    as_json: dict[str, Any] = msgspec.to_builtins(
        msgspec.structs.replace(claims, content_sha256=content_sha256)
    )
    return as_json
