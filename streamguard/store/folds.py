"""Cleared folds, as Python sees them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamguard.core.times import parse_time
from streamguard.spec.spec import Weights
from streamguard.store import sql
from streamguard.store.certificate import describe, hash_batches, sealed
from streamguard.store.snapshot import reading
from streamguard.store.training_query import TrainingQuery, call_macro, in_utc, overlapping
from streamguard.store.training_set import Rows, TrainingSet, training_set


@dataclass
class Fold:
    """Times are `numpy.datetime64` in nanoseconds and UTC."""

    number: int
    cutoff: np.datetime64
    test_start: np.datetime64
    test_end: np.datetime64 | None  # None until the next fold clears
    snapshot: int
    train_rows: int
    behind: list[str]  # symbols whose clock had not reached the cutoff
    superseded: bool
    store_path: Path = field(repr=False, compare=False)
    read_at: int | None = field(repr=False, compare=False)  # a snapshot, or None for the latest
    # Set by `retrains`. Call it before leaving the loop early, or the fold comes again.
    done: Callable[[], None] = field(default=lambda: None, repr=False, compare=False)
    is_to_retry: bool = field(default=False, repr=False, compare=False)

    def retry(self) -> None:
        """In a `retrains` loop: this fold failed, so give it again after a pause."""
        self.is_to_retry = True

    @cached_property
    def train(self) -> TrainingSet:
        return self.training_set()

    def training_set(self, **weights: Any) -> TrainingSet:
        """`train`, with `weight`, `decay`, `oldest` or `half_life` other than the spec's."""
        with self.selecting(weights) as selection:
            return training_set(selection)

    @contextmanager
    def selecting(self, weights: Mapping[str, Any]) -> Iterator[TrainingQuery]:
        with reading(self.store_path, self.read_at) as latest:
            pinned = latest.earlier(self.snapshot)
            yield TrainingQuery(pinned, parse_time(self.cutoff), weights, self.number)

    @cached_property
    def certificate(self) -> dict[str, Any]:
        """That of `train`, without holding its rows in memory."""
        with self.selecting({}) as selection:
            return sealed(selection.claims, hash_batches(selection.batches()))

    @cached_property
    def short_certificate(self) -> dict[str, Any]:
        """All of `certificate` that takes no pass over the rows: not their hash, or `left_out`."""
        with reading(self.store_path, self.read_at) as latest:
            pinned, cutoff = latest.earlier(self.snapshot), parse_time(self.cutoff)
            claims = describe(pinned, cutoff, self.number, pinned.spec.weights, self.train_rows, {})
        whole = sealed(claims, "")
        return {key: whole[key] for key in whole if key not in ("content_sha256", "left_out")}

    @property
    def test(self) -> Rows:
        """The test rows that have matured so far."""
        with reading(self.store_path, self.read_at) as snapshot:
            end = None if self.test_end is None else parse_time(self.test_end)
            segments, _ = overlapping(snapshot, parse_time(self.test_start), end)
            snapshot.require_intact(segments)
            weights = Weights(snapshot.spec.weights.scheme)
            with snapshot.connect(["fold_test"], segments) as connection:
                rows = call_macro(connection, "fold_test", sql.literal(self.number), weights)
                table = in_utc(rows.to_arrow_table())
        return Rows(table, list(snapshot.spec.features))


def list_folds(root: Path, read_at: int | None = None, number: int | None = None) -> list[Fold]:
    with reading(root, read_at) as snapshot:
        snapshot.require_intact(segments := snapshot.head.segments_of("folds"))
        rows = snapshot.rows("reading/folds", segments, number=sql.literal(number))
    return [
        Fold(
            fold,
            np.datetime64(cutoff, "ns"),
            np.datetime64(start, "ns"),
            None if end is None else np.datetime64(end, "ns"),
            pinned,
            train_rows,
            msgspec.json.decode(behind),
            superseded,
            root,
            read_at,
        )
        for fold, cutoff, start, end, pinned, train_rows, behind, superseded in rows
    ]
