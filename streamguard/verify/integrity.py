"""The first check: the store's files match its hash chain, and a set matches its certificate."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.core.errors import DamagedStore, InputError
from streamguard.core.times import parse_time
from streamguard.spec.spec import SAMPLE_COLUMNS, Weights, convert
from streamguard.store.certificate import Certificate, claims_and_hash
from streamguard.store.head import Commit, Segment, head_and_fault, salvage_advice, sha256
from streamguard.store.segments import checked_contents, read_table
from streamguard.store.snapshot import Snapshot
from streamguard.store.training_query import training_claims


def store_faults(latest: Snapshot) -> Iterator[str]:
    damaged = False
    yield from filter(None, head_and_fault(latest.root)[1:])
    for segment in latest.head.segments:
        try:
            checked_contents(latest.root, segment)
        except DamagedStore as error:
            damaged = True
            yield str(error)
    if not damaged:
        yield from (f"{fault}. {salvage_advice(latest.root)}" for fault in _chain_faults(latest))


def _chain_faults(latest: Snapshot) -> Iterator[str]:
    parent, number = "", 0
    chained: dict[str, Segment] = {}
    for rows in read_table(latest.root, latest.head, "commits"):
        for digest, record in zip(
            rows["sha256"].to_pylist(), rows["record"].to_pylist(), strict=True
        ):
            commit = msgspec.json.decode(record, type=Commit)
            if (sha256(record), commit.parent, commit.snapshot) != (digest, parent, number):
                yield f"the chain of commits is broken at snapshot {number}"
                return
            if commit.spec_sha256 != latest.commit.spec_sha256:
                yield f"snapshot {number} was made with another spec"
            for path in commit.removed:
                chained.pop(path, None)
            chained |= {segment.path: segment for segment in commit.added}
            parent, number = digest, number + 1
    if parent != latest.sha256:
        yield "head.json is not the end of the chain of commits"
    listed = {segment.path: segment for segment in latest.head.segments}
    for path in sorted(chained.keys() | listed.keys()):
        # A commit cannot name the file that holds it. The chain itself vouches for those.
        if not path.startswith("commits/") and chained.get(path) != listed.get(path):
            yield f"{latest.root / path} is not as the chain of commits has it"


class Export(NamedTuple):
    path: Path
    claims: Certificate
    columns: list[str]
    rows: int
    content_sha256: str


def read_export(path: Path) -> Export:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with pa.OSFile(os.fsencode(path)) as raw:
            file = pq.ParquetFile(raw)
            if (found := claims_and_hash(file)) is None:
                raise DamagedStore(f"{path} has no certificate. `streamguard export` writes one")
        claims, digest = found
        parse_time(claims.cutoff)
        convert(claims.weights, Weights)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DamagedStore(f"{path} is damaged, or is not a training set: {error}") from None
    return Export(path.resolve(), claims, file.schema_arrow.names, file.metadata.num_rows, digest)


def origin_fault(latest: Snapshot, export: Export) -> str | None:
    """Why the set cannot be compared with this store at all."""
    claims = export.claims
    if claims.store_id != latest.commit.store_id:
        return "it was exported from another store"
    if not 0 <= claims.snapshot <= latest.commit.snapshot:
        return f"it names snapshot {claims.snapshot}, which this store does not have"
    pinned = latest.earlier(claims.snapshot)
    if pinned.sha256 != claims.snapshot_sha256:
        return f"snapshot {claims.snapshot} is not the one that it was exported from"
    if pinned.commit.watermark is None or parse_time(claims.cutoff) > pinned.commit.watermark:
        return "its cutoff is after its snapshot's watermark"
    expected = [*SAMPLE_COLUMNS, *latest.spec.features, "weight"]
    if export.columns != expected:
        return f"its columns should be {', '.join(expected)}"
    return None


def certificate_faults(pinned: Snapshot, export: Export) -> Iterator[str]:
    claims = export.claims
    if (export.content_sha256, export.rows) != (claims.content_sha256, claims.rows):
        yield "the rows do not match the certificate's hash and count"
    cutoff = parse_time(claims.cutoff)
    if claims.fold is not None:
        folds = pinned.rows("reading/folds", number=str(claims.fold))
        if [(fold[1], fold[4]) for fold in folds] != [(cutoff, claims.snapshot)]:
            yield f"fold {claims.fold} does not have the certificate's cutoff and snapshot"
    weights = convert(claims.weights, Weights)
    true = training_claims(pinned, cutoff, claims.fold, weights)
    unchecked = {"versions", "content_sha256"}
    if claims.format == 1 and not claims.unfinished:  # It was written before that was counted.
        unchecked |= {"format", "unfinished"}
    for name in Certificate.__struct_fields__:
        if name not in unchecked and getattr(claims, name) != getattr(true, name):
            yield f"the certificate's {name} should be {getattr(true, name)}"
