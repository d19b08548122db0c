"""Choosing a training set's rows. They come from the same macros that SQL users call."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.core.arrow import TIME
from streamguard.core.errors import InputError, option
from streamguard.core.files import draft_of, output_path
from streamguard.core.times import format_duration, format_time
from streamguard.spec.spec import Weights, convert
from streamguard.store import certificate, sql
from streamguard.store.certificate import Certificate
from streamguard.store.head import Segment
from streamguard.store.segments import checked_contents
from streamguard.store.snapshot import Snapshot
from streamguard.store.status import notes

BATCH_ROWS = 1 << 18
# What DuckDB may use to weigh and sort a set that is streamed. The rest goes to temporary files.
_STREAMING_MEMORY = "1GB"
_OTHER_FORMATS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".arrow", ".feather", ".gz")


class TrainingQuery:
    """The training set at one cutoff of one snapshot, before any row is read."""

    def __init__(
        self,
        snapshot: Snapshot,
        cutoff: int | None,
        options: Mapping[str, Any],
        fold: int | None = None,
    ) -> None:
        spec, watermark = snapshot.spec, snapshot.commit.watermark
        if watermark is None:
            why = " ".join(notes(spec, snapshot.head.ledger())) or "It has no watermark."
            raise InputError(f"this store has no training set yet. {why}")
        if cutoff is not None and cutoff > watermark:
            raise InputError(
                f"the cutoff {format_time(cutoff)} is after the watermark "
                f"{format_time(watermark)}, "
                f"so ticks before it may still arrive. Leave {option('cutoff')} out, or give an "
                "earlier time"
            )
        self.snapshot, cutoff = snapshot, watermark if cutoff is None else cutoff
        self._weights = chosen_weights(spec.weights, options)
        self._segments, _ = overlapping(snapshot, snapshot.train_start(cutoff), cutoff)
        for segment in self._segments:  # Nothing is certified from a file that has changed.
            checked_contents(snapshot.root, segment)
        self.claims = training_claims(snapshot, cutoff, fold, self._weights)
        self.why_empty = (
            None if self.claims.rows else _why_empty(snapshot, cutoff, self.claims.left_out)
        )

    def table(self) -> pa.Table:
        with self.snapshot.connect(["training_set"], self._segments) as connection:
            return in_utc(self._query(connection).to_arrow_table())

    def batches(self, rows: int = BATCH_ROWS) -> Iterator[pa.Table]:
        with self.snapshot.connect(["training_set"], self._segments) as connection:
            connection.execute(f"SET memory_limit = '{_STREAMING_MEMORY}'")
            for batch in self._query(connection).to_arrow_reader(rows):
                yield in_utc(pa.Table.from_batches([batch]))

    def _query(self, connection: Any) -> Any:
        return call_macro(
            connection, "training_set", sql.literal(self.claims.cutoff), self._weights
        )


def write_export(
    path: str | os.PathLike[str],
    batches: Iterable[pa.Table],
    claims: Certificate,
    why_empty: str | None,
) -> dict[str, Any]:
    """Write one Parquet file with the certificate in its metadata, and return that."""
    if why_empty:
        raise InputError(why_empty)
    path = output_path(path, "export", _is_export)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"an export is Parquet, so name it {path.with_suffix('.parquet')}. For text with no "
            'certificate, run: streamguard sql STORE "FROM training_set()" --format csv'
        )
    draft, rest = draft_of(path), iter(batches)
    first = next(rest)
    digest = certificate.RowHash()
    options = {
        "compression": "zstd",
        "use_dictionary": ["symbol", "outcome"],
        "store_schema": False,
    }
    try:
        with draft.open("wb") as file, pq.ParquetWriter(file, first.schema, **options) as writer:
            for batch in chain([first], rest):
                digest.add(batch)
                writer.write_table(batch)
            sealed = certificate.sealed(claims, digest.hexdigest())
            writer.add_key_value_metadata({certificate.METADATA_KEY: msgspec.json.encode(sealed)})
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return sealed


def in_utc(table: pa.Table) -> pa.Table:
    """DuckDB labels times with the connection's zone."""
    return table.cast(
        pa.schema(f.with_type(TIME) if pa.types.is_timestamp(f.type) else f for f in table.schema)
    )


def _is_export(path: Path) -> bool:
    """One that has been edited is the user's own work, though it may still carry a certificate."""
    with suppress(pa.ArrowException, OSError, ValueError), pa.OSFile(os.fsencode(path)) as raw:
        if found := certificate.claims_and_hash(pq.ParquetFile(raw)):
            claims, digest = found
            return claims.content_sha256 == digest
    return False


def training_claims(
    snapshot: Snapshot, cutoff: int, fold: int | None, weights: Weights
) -> certificate.Certificate:
    start = snapshot.train_start(cutoff)
    segments, older = overlapping(snapshot, start, cutoff)
    [(before, known, censored)] = snapshot.rows(
        "reading/left_out", segments, cutoff=sql.literal(cutoff), start=sql.literal(start)
    )
    left_out = {
        "censored": censored,
        "before_window": older + before,
        "not_known_at_cutoff": snapshot.commit.samples - older - before - known,
    }
    return certificate.describe(snapshot, cutoff, fold, weights, known - censored, left_out)


def chosen_weights(default: Weights, options: Mapping[str, Any]) -> Weights:
    """The spec's weights, overridden by keywords named as in the SQL macros."""
    if unknown := options.keys() - {"weight", "decay", "oldest", "half_life"}:
        raise InputError(f"unknown option {min(unknown)!r}; use weight, decay, oldest or half_life")
    given = {"scheme" if key == "weight" else key: v for key, v in options.items() if v is not None}
    base = msgspec.structs.asdict(default)
    if given.get("decay", default.decay) != default.decay:
        base = {"scheme": default.scheme}
    weights: Weights = convert(base | given, Weights)
    return weights


def call_macro(connection: Any, macro: str, argument: str, weights: Weights) -> Any:
    options = f"weight := {sql.literal(weights.scheme)}, decay := {sql.literal(weights.decay)}"
    if weights.oldest is not None:
        options += f", oldest := {sql.literal(weights.oldest)}"
    if weights.half_life is not None:
        options += f", half_life := to_microseconds({weights.half_life // 1000})"
    return connection.sql(f"FROM {macro}({argument}, {options})")


def overlapping(
    snapshot: Snapshot, start: int | None, end: int | None
) -> tuple[list[Segment], int]:
    """The segments to read for `t0` from `start` to `end`, and the rows in those wholly before."""
    segments, older = snapshot.head.segments_of("folds"), 0
    for segment in snapshot.head.segments_of("samples"):
        assert segment.first_time is not None and segment.last_time is not None
        whole = segment.last_snapshot <= snapshot.commit.snapshot
        if start is not None and segment.last_time < start and whole:
            older += segment.rows
        elif end is None or segment.first_time <= end:
            segments.append(segment)
    return segments, older


def _why_empty(snapshot: Snapshot, cutoff: int, left_out: dict[str, int]) -> str:
    spec = snapshot.spec
    causes = {
        "censored": "are censored by gaps",
        "before_window": "start before walk_forward.train = "
        f'"{format_duration(spec.walk_forward.train or 0)}" reaches back to',
        "not_known_at_cutoff": "became known only after it",
    }
    counted = [
        f"{left_out[key]:,} samples {cause}" for key, cause in causes.items() if left_out[key]
    ]
    sentences = [f"The training set at {format_time(cutoff)} is empty."]
    sentences += [" and ".join(counted) + "."] if counted else []
    return " ".join(sentences + notes(spec, snapshot.head.ledger()))
