"""Reading a store, while a guard may be writing to it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamguard.core.errors import InputError
from streamguard.core.times import parse_time
from streamguard.store.head import read_head
from streamguard.store.snapshot import Snapshot, reading
from streamguard.store.status import status_of

if TYPE_CHECKING:
    import pyarrow as pa

    from streamguard.store.folds import Fold
    from streamguard.store.retrains import Retrains
    from streamguard.store.training_query import TrainingQuery
    from streamguard.store.training_set import TrainingSet


class Store:
    """Each call sees one whole snapshot: the latest, or the one that the store was opened at."""

    def __init__(self, path: str | os.PathLike[str], snapshot: int | None = None) -> None:
        self.path = Path(path).resolve()
        self._pinned = snapshot
        with self.reading() as opened:
            self.spec = opened.spec

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def reading(self) -> AbstractContextManager[Snapshot]:
        return reading(self.path, self._pinned)

    @property
    def snapshot(self) -> int:
        return read_head(self.path).commit.snapshot if self._pinned is None else self._pinned

    def status(self) -> dict[str, Any]:
        """What `streamguard status --json` prints. It is always of the latest snapshot."""
        return status_of(self.path, read_head(self.path))

    def sql(self, query: str, parameters: Sequence[Any] | None = None) -> pa.Table:
        """Query the catalog's views and macros. Times without an offset are UTC."""
        with self.reading() as snapshot, snapshot.result(query, parameters) as result:
            return result.to_arrow_table()

    def training_set(self, cutoff: Any = None, **weights: Any) -> TrainingSet:
        """The uncensored samples known at `cutoff`, which defaults to the watermark.

        `weight`, `decay`, `oldest` and `half_life` override the spec's `[weights]`.
        """
        from streamguard.store.training_set import training_set

        with self._selecting(cutoff, None, weights) as selection:
            return training_set(selection)

    def training_batches(
        self, cutoff: Any = None, *, fold: int | None = None, rows: int = 1 << 18, **weights: Any
    ) -> Iterator[pa.Table]:
        """A training set as Arrow tables of `rows` rows, for one that is too large for memory."""
        if rows < 1:
            raise InputError(f"a batch cannot have {rows} rows")
        with self._selecting(cutoff, fold, weights) as selection:
            yield from selection.batches(rows)

    def export(
        self,
        path: str | os.PathLike[str],
        cutoff: Any = None,
        *,
        fold: int | None = None,
        **weights: Any,
    ) -> dict[str, Any]:
        """Stream a training set of any size to one Parquet file, and return its certificate."""
        from streamguard.store.training_query import write_export

        with self._selecting(cutoff, fold, weights) as selection:
            return write_export(path, selection.batches(), selection.claims, selection.why_empty)

    @contextmanager
    def _selecting(
        self, cutoff: Any, fold: int | None, weights: dict[str, Any]
    ) -> Iterator[TrainingQuery]:
        from streamguard.store.training_query import TrainingQuery

        if fold is not None and cutoff is not None:
            raise InputError("give a fold or a cutoff, not both")
        if fold is not None:
            with self.fold(fold).selecting(weights) as selection:
                yield selection
        else:
            with self.reading() as snapshot:
                at = None if cutoff is None else parse_time(cutoff)
                yield TrainingQuery(snapshot, at, weights)

    def folds(self) -> list[Fold]:
        from streamguard.store.folds import list_folds

        return list_folds(self.path, self._pinned)

    def fold(self, number: int | None = None) -> Fold:
        """A cleared fold, by default the latest."""
        from streamguard.store.folds import list_folds

        with self.reading() as snapshot:
            count = snapshot.commit.folds
        number = count if number is None else number
        if not 1 <= number <= count:
            cleared = f"the folds are 1 to {count}" if count else "none has cleared yet"
            raise InputError(f"there is no fold {number}: {cleared}")
        return list_folds(self.path, self._pinned, number)[0]

    def retrains(
        self, name: str, *, start: int | None = None, latest_only: bool = False
    ) -> Retrains:
        """Each cleared fold in turn, for `async for` or `for`, resuming where `name` left off.

        A new name starts at the latest fold, or at `start`. `latest_only` skips a backlog.
        """
        from streamguard.store.retrains import Retrains

        return Retrains(self.path, name, start, latest_only)


def open(path: str | os.PathLike[str], snapshot: int | None = None) -> Store:
    """Open a store for reading. Any number of readers may, at any time."""
    return Store(path, snapshot)
