"""Training sets. Their rows come from the same macros that SQL users call."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.columns import TIME, Array, to_arrow, to_numpy
from streamguard.errors import InputError, suggestion
from streamguard.hours import Calendar
from streamguard.spec import Spec, Weights, convert
from streamguard.store import certificate, sql
from streamguard.store.files import draft_of
from streamguard.store.head import Segment
from streamguard.store.segments import checked_contents
from streamguard.store.snapshot import Snapshot
from streamguard.store.status import notes
from streamguard.times import Duration, format_duration, format_time

if TYPE_CHECKING:
    from streamguard.validation.embargo import EmbargoAdvice
    from streamguard.validation.purging import Split
    from streamguard.validation.splitters import Splitter


@dataclass(repr=False)
class Rows:
    """Samples with their weights, ordered by `t0` and then `symbol`."""

    table: pa.Table
    feature_names: list[str]

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} rows, {len(self.feature_names)} features>"

    @cached_property
    def X(self) -> Array:
        """The features as float64, a column for each. Null is NaN."""
        matrix = np.empty((len(self), len(self.feature_names)), order="F")
        for position, name in enumerate(self.feature_names):
            matrix[:, position] = to_numpy(self.table[name], null=np.nan)
        return matrix

    @cached_property
    def y(self) -> Array:
        """The labels: -1, 0 or 1."""
        return to_numpy(self.table["label"]).copy()

    @cached_property
    def weight(self) -> Array:
        return to_numpy(self.table["weight"]).copy()

    @property
    def effective_sample_size(self) -> float:
        return float(to_numpy(self.table["uniqueness"]).sum())


@dataclass(repr=False)
class TrainingSet(Rows):
    claims: certificate.Certificate  # all but the hash of the rows, which is taken on demand
    calendar: Calendar = field(default_factory=Calendar)
    why_empty: str | None = None

    @cached_property
    def certificate(self) -> dict[str, Any]:
        sealed = msgspec.structs.replace(
            self.claims, content_sha256=certificate.hash_rows(self.table)
        )
        as_json: dict[str, Any] = msgspec.to_builtins(sealed)
        return as_json

    @cached_property
    def spec(self) -> Spec:
        return Spec.from_dict(self.claims.spec)

    def cv(
        self,
        n_splits: int = 5,
        n_test_groups: int | None = None,
        *,
        walk_forward: bool = False,
        adapt_to: str | None = None,
        embargo: Any = None,
        **options: Any,
    ) -> "Splitter":
        """A splitter of these rows, with the spec's horizon and embargo.

        `cv(5)` is purged k-fold, `cv(6, 2)` is CPCV, and `cv(6, 2, adapt_to="volatility")` is
        adaptive CPCV. `cv(5, walk_forward=True)` trains only on the past. Other options go to
        the splitter.
        """
        from streamguard.validation import combinatorial, splitters

        options |= self._labels(embargo, walk_forward) | {"symbol": self.table["symbol"]}
        if walk_forward:
            if n_test_groups is not None or adapt_to is not None:
                raise InputError("n_test_groups and adapt_to are for CPCV, not for walk_forward")
            return splitters.WalkForward(n_splits, **options)
        if adapt_to is not None:
            if adapt_to not in self.feature_names:
                hint = suggestion(str(adapt_to), self.feature_names)
                raise InputError(f"adapt_to = {adapt_to!r} is not a feature. {hint}")
            options["feature"] = to_numpy(self.table[adapt_to], null=np.nan)
            chosen = 1 if n_test_groups is None else n_test_groups
            return combinatorial.AdaptiveCombinatorialPurgedCV(n_splits, chosen, **options)
        if n_test_groups is None:
            return splitters.PurgedKFold(n_splits, **options)
        return combinatorial.CombinatorialPurgedCV(n_splits, n_test_groups, **options)

    def purged_tail(self, share: float = 0.2, *, embargo: Any = None) -> "Split":
        """Rows to fit on, and the newest `share` to stop early on: `fit, stop = ...`."""
        from streamguard.validation.purging import purged_tail

        return purged_tail(share=share, **self._labels(embargo, walk_forward=True))

    def suggest_embargo(self, threshold: float = 0.1) -> "EmbargoAdvice":
        """How long each feature remembers its past, within this set."""
        from streamguard.validation.embargo import suggest_embargo

        self._require_rows()
        features = self.table.select(self.feature_names)
        t0, symbol = self._on_trading_clock("t0"), self.table["symbol"]
        return suggest_embargo(features, t0, train=slice(None), symbol=symbol, threshold=threshold)

    def _labels(self, embargo: Any, walk_forward: bool) -> dict[str, Any]:
        self._require_rows()
        usual = self.spec.walk_forward_embargo if walk_forward else self.spec.embargo
        length = Duration(format_duration(usual) if embargo is None else embargo or "0s")
        if length < usual and not walk_forward:
            raise InputError(
                f"the embargo {length!r} is shorter than the spec's {format_duration(usual)}, so "
                "features after a test set could read its prices. Only walk_forward may shorten it"
            )
        return {
            "t0": self._on_trading_clock("t0"),
            "t1": self._on_trading_clock("t1"),
            "horizon": self.spec.label.horizon,
            "embargo": length,
        }

    def _on_trading_clock(self, name: str) -> pa.Array:
        """Where a horizon or an embargo in days has the same length over a weekend."""
        return to_arrow(self.calendar.to_trading(to_numpy(self.table[name])), TIME)

    def _require_rows(self) -> None:
        if self.why_empty:
            raise InputError(self.why_empty)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file, with the certificate in its metadata."""
        self._require_rows()
        if not Path(path).parent.is_dir() or Path(path).is_dir():
            raise InputError(f"cannot write {path}: name a file in a folder that exists")
        if Path(path).exists() and Path(path).stat().st_size and not _is_export(Path(path)):
            raise InputError(f"{path} exists, and is not an earlier export. Name another file")
        metadata = {certificate.METADATA_KEY: msgspec.json.encode(self.certificate)}
        draft = draft_of(Path(path))
        try:
            with draft.open("wb") as file:
                pq.write_table(
                    self.table.replace_schema_metadata(metadata),
                    file,
                    compression="zstd",
                    use_dictionary=["symbol", "outcome"],
                )
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _is_export(path: Path) -> bool:
    with suppress(pa.ArrowException, OSError), path.open("rb") as file:
        return certificate.METADATA_KEY in (pq.read_metadata(file).metadata or {})
    return False


def training_set(
    snapshot: Snapshot, cutoff: int | None, options: Mapping[str, Any], fold: int | None = None
) -> TrainingSet:
    spec, watermark = snapshot.spec, snapshot.commit.watermark
    if cutoff is not None and watermark is not None and cutoff > watermark:
        raise InputError(
            f"the cutoff {format_time(cutoff)} is after the watermark {format_time(watermark)}, "
            "so ticks before it may still arrive. Use the watermark or an earlier time"
        )
    if watermark is None:
        why = " ".join(notes(spec, snapshot.head.ledger())) or "It has no watermark."
        raise InputError(f"this store has no training set yet. {why}")
    cutoff = watermark if cutoff is None else cutoff
    weights = chosen_weights(spec.weights, options)
    segments, _ = overlapping(snapshot, snapshot.train_start(cutoff), cutoff)
    for segment in segments:  # Nothing is certified from a file that is not as it was committed.
        checked_contents(snapshot.root, segment)
    with snapshot.connect(["training_set"], segments) as connection:
        table = call_macro(connection, "training_set", sql.literal(format_time(cutoff)), weights)
    claims = training_claims(snapshot, cutoff, fold, weights)
    result = TrainingSet(table, list(spec.features), claims, snapshot.calendar)
    if len(table) == 0:
        result.why_empty = _why_empty(snapshot, cutoff, claims.left_out)
        warnings.warn(result.why_empty, stacklevel=3)
    return result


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


def call_macro(connection: Any, macro: str, argument: str, weights: Weights) -> pa.Table:
    options = f"weight := {sql.literal(weights.scheme)}, decay := {sql.literal(weights.decay)}"
    if weights.oldest is not None:
        options += f", oldest := {sql.literal(weights.oldest)}"
    if weights.half_life is not None:
        options += f", half_life := to_microseconds({weights.half_life // 1000})"
    table = connection.sql(f"FROM {macro}({argument}, {options})").to_arrow_table()
    # DuckDB labels times with the connection's zone.
    fields = [f.with_type(TIME) if pa.types.is_timestamp(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))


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
