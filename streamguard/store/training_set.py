"""Training and test sets in memory."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, to_arrow, to_numpy, with_columns
from streamguard.core.errors import InputError, suggestion
from streamguard.core.times import Duration, format_duration
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store import certificate
from streamguard.store.sequences import SequenceArray, read_gaps, runs
from streamguard.store.training_query import TrainingQuery, write_export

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


class SplittableRows(Rows):
    """Rows whose spec says how to split them without a leak."""

    spec: Spec
    calendar: Calendar
    why_empty: str | None = None
    span = 0  # how long before its t0 a row's input may start, besides the features' windows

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

    def _labels(self, embargo: Any, walk_forward: bool) -> dict[str, Any]:
        self._require_rows()
        usual = self.spec.walk_forward_embargo if walk_forward else self.spec.embargo
        usual += self.span
        length = Duration(format_duration(usual) if embargo is None else embargo or "0s")
        if length < usual and not walk_forward:
            whose = "the sequences'" if self.span else "the spec's"
            raise InputError(
                f"the embargo {length!r} is shorter than {whose} {format_duration(usual)}, so "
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


@dataclass(repr=False)
class Sequences(SplittableRows):
    """Runs of samples. `table`, `y`, `weight` and `t0` are those of each run's last sample."""

    spec: Spec
    calendar: Calendar
    span: int = field()
    windows: SequenceArray

    @property
    def X(self) -> SequenceArray:  # type: ignore[override]
        """Of shape (rows, length, features), oldest sample first. Null is NaN."""
        return self.windows

    @cached_property
    def t0(self) -> Array:
        return to_numpy(self.table["t0"]).view("M8[ns]").copy()


@dataclass(repr=False)
class TrainingSet(SplittableRows):
    claims: certificate.Certificate  # all but the hash of the rows, which is taken on demand
    calendar: Calendar = field(default_factory=Calendar)
    why_empty: str | None = None
    read_gaps: Callable[[], list[pa.Table]] = field(kw_only=True, compare=False)

    @cached_property
    def certificate(self) -> dict[str, Any]:
        return certificate.sealed(self.claims, certificate.hash_rows(self.table))

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        return Spec.stored(self.claims.spec)

    def sequences(self, length: int) -> Sequences:
        """Each row with the `length - 1` before it, for models that read a history.

        A sequence is of one symbol, and crosses no gap and no pause in sampling. Rows with too
        few before them are left out, and the weights of the rest are scaled to a mean of 1.
        """
        if isinstance(length, bool) or not isinstance(length, Integral) or length < 1:
            raise InputError(f"a sequence's length is a whole number from 1, not {length!r}")
        self._require_rows()
        order, before = runs(self.table, self.read_gaps(), self.spec, self.calendar)
        if length > (longest := int(before.max()) + 1):
            raise InputError(
                f"there is no sequence of {length:,} rows: the longest run of one symbol with no "
                f"gap and no pause in sampling has {longest:,}. Ask for shorter ones, or sample "
                "more often"
            )
        ends = np.flatnonzero(before >= length - 1)
        ends = ends[np.argsort(order[ends])]
        starts, t0 = ends - (int(length) - 1), to_numpy(self._on_trading_clock("t0"))[order]
        samples = np.empty((len(self), len(self.feature_names)))
        for position, name in enumerate(self.feature_names):
            samples[:, position] = to_numpy(self.table[name], null=np.nan)[order]
        last = self.table.take(to_arrow(order[ends]))
        weight = to_numpy(last["weight"])
        weight = weight / weight.mean() if weight.any() else np.ones(len(last))
        return Sequences(
            with_columns(last, weight=to_arrow(weight)),
            self.feature_names,
            self.spec,
            self.calendar,
            int((t0[ends] - t0[starts]).max()),
            SequenceArray(samples, starts, int(length)),
        )

    def suggest_embargo(self, threshold: float = 0.1) -> "EmbargoAdvice":
        """How long each feature remembers its past, within this set."""
        from streamguard.validation.embargo import suggest_embargo

        self._require_rows()
        features = self.table.select(self.feature_names)
        t0, symbol = self._on_trading_clock("t0"), self.table["symbol"]
        return suggest_embargo(features, t0, train=slice(None), symbol=symbol, threshold=threshold)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file, with the certificate in its metadata."""
        write_export(path, [self.table], self.claims, self.why_empty)


def training_set(selection: TrainingQuery) -> TrainingSet:
    snapshot = selection.snapshot
    if selection.why_empty:
        warnings.warn(selection.why_empty, stacklevel=3)
    names = list(snapshot.spec.features)
    return TrainingSet(
        selection.table(),
        names,
        selection.claims,
        snapshot.calendar,
        selection.why_empty,
        read_gaps=partial(read_gaps, snapshot.root, snapshot.commit.snapshot, snapshot.sha256),
    )
