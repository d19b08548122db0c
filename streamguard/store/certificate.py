"""What a training set claims about itself. `streamguard.proof` tests the claims."""

import hashlib
from typing import Any

import duckdb
import msgspec
import numpy as np
import pyarrow as pa

from streamguard import __version__
from streamguard.columns import from_text, present, to_numpy, whole
from streamguard.spec import Weights, spelled_out
from streamguard.store.snapshot import Snapshot
from streamguard.times import format_duration, format_time, optional_time

METADATA_KEY = b"streamguard.certificate"


class Certificate(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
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


def hash_rows(table: pa.Table) -> str:
    """A hash of names and values that does not depend on how a file lays them out."""
    digest = hashlib.sha256()
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        column, words = whole(chunks), None
        if pa.types.is_primitive(column.type) and not pa.types.is_boolean(column.type):
            values = to_numpy(column)
        else:
            values, words = from_text(column.cast(pa.string()))
        digest.update(msgspec.json.encode([name, len(column), values.dtype.str, words]))
        digest.update(np.packbits(present(column), bitorder="little").data)
        digest.update(values.data)
    return digest.hexdigest()
