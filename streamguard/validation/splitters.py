"""Splitters for scikit-learn and LightGBM. They follow its protocol, and do not import it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.validation import figures
from streamguard.validation.groups import MAX_SPLITS, TEST, even_borders, whole_number
from streamguard.validation.inputs import read_numbers, read_symbols
from streamguard.validation.purging import Labels, Split
from streamguard.validation.weights import sample_weights
from streamguard.views.svg import Picture


class Splitter(figures.Drawn):
    """Cuts time into groups with equally many distinct t0, so that ties stay together.

    `horizon` makes each label last at least that long for the purge and the embargo. `symbol`
    matters only to weights and bagging: the purge applies across symbols.
    """

    n_splits: int

    def __init__(self, groups: int, t0: Any, t1: Any, embargo: Any, horizon: Any, symbol: Any):
        self._labels = Labels(t0, t1, embargo, horizon)
        self._symbols = read_symbols(symbol, len(self._labels))
        self._borders = self._cut(groups)

    def _cut(self, groups: int) -> list[int]:
        instants = self._labels.instants
        if len(instants) - 1 < groups:
            raise InputError(
                f"cannot cut {len(instants) - 1:,} distinct values of t0 into {groups:,} parts, "
                "since rows that share a t0 stay together. Use fewer parts or more data"
            )
        return instants[even_borders(len(instants) - 1, groups)].tolist()

    def _make(self, number: int) -> Split:
        return self._around([number])

    def _around(self, groups: Sequence[int]) -> Split:
        roles = np.zeros(len(self._labels), np.int8)
        for group in groups:
            roles[self._borders[group] : self._borders[group + 1]] = TEST
        return self._labels.around(roles)

    def __getitem__(self, number: int) -> Split:
        number = range(self.n_splits)[number]
        return self._labels.trainable(self._make(number), f"split {number}")

    def __len__(self) -> int:
        return self.n_splits

    def __iter__(self) -> Iterator[Split]:
        return (self[number] for number in range(self.n_splits))

    def split(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        """Sorted training and test row numbers. `X` must have the rows of `t0`, in their order."""
        self._require_same_rows(X=X, y=y)
        return map(self._train_and_test, range(self.n_splits))

    def _train_and_test(self, number: int) -> tuple[Array, Array]:
        split = self._make(number)
        if not len(train := split.train):
            self._labels.trainable(split, f"split {number}")
        return train, split.test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _require_same_rows(self, **tables: Any) -> None:
        for name, table in tables.items():
            if table is None:
                continue
            rows = table.shape[0] if hasattr(table, "shape") else len(table)
            if rows != len(self._labels):
                raise InputError(
                    f"{name} has {rows:,} rows, but the splitter was made for "
                    f"{len(self._labels):,} labels. Make it from the t0 and t1 of the same rows"
                )

    @property
    def groups(self) -> Array:
        """The group of each row, numbered from 0 in order of time."""
        sizes = np.diff(self._borders)
        return self._labels.as_given(np.repeat(np.arange(len(sizes)), sizes))

    def labels_of(self, rows: Array) -> dict[str, Any]:
        """`t0`, `t1` and `symbol` of these rows, as keywords for weights and bagging."""
        kind = "M8[ns]" if self._labels.times.dated else "i8"
        return {
            "t0": self._labels.t0[rows].view(kind),
            "t1": self._labels.t1[rows].view(kind),
            "symbol": None if self._symbols is None else self._symbols[rows],
        }

    def weights(self, rows: Array, **options: Any) -> Array:
        """`sample_weights` among these rows alone, so that no test label shapes them."""
        return sample_weights(**self.labels_of(rows), **options)

    def predict(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        method: str = "predict",
        n_jobs: int | None = None,
        bagging: dict[str, Any] | None = None,
    ) -> list[Array]:
        """Fit a copy of the estimator on each split, and predict that split's test rows.

        `sample_weight` is an array, or "uniqueness" for weights within each training set.
        `bagging` holds options for a sequentially bootstrapped ensemble of the estimator.
        """
        from streamguard.validation import bagging as bags  # It needs scikit-learn.

        self._require_same_rows(X=X, y=y)
        if bagging is not None:
            estimator = bags.ensemble_of(estimator, bagging)
        if not hasattr(estimator, method):
            raise InputError(f"{type(estimator).__name__} has no method {method!r}. Try 'predict'")
        y, within_set = np.asarray(y), isinstance(sample_weight, str)
        if sample_weight is not None and not within_set:
            sample_weight = read_numbers(sample_weight, "sample_weight", len(y))

        def predict(number: int) -> Array:
            train, test = self[number]
            weights = None if sample_weight is None or within_set else sample_weight[train]
            if within_set:
                weights = self.weights(train, weight=sample_weight)
            labels = self.labels_of(train) if isinstance(estimator, bags.SequentialBagging) else {}
            model = bags.clone(estimator)
            bags.fit_weighted(model, bags.take(X, train), y[train], weights, **labels)
            if method == "predict_proba":
                return bags.probabilities(model, bags.take(X, test), np.unique(y))
            return np.asarray(getattr(model, method)(bags.take(X, test)))

        # An empty training set is an error before the first fit, and not after an hour of them.
        fits = [bags.delayed(predict)(number) for number, _ in enumerate(self)]
        return list(bags.Parallel(n_jobs, prefer="threads")(fits))

    def picture(self) -> Picture:
        return figures.splits((self._make(n).roles_by_time for n in range(len(self))), len(self))

    def __repr__(self) -> str:
        embargo = self._labels.times.show_length(self._labels.embargo)
        return (
            f"<{type(self).__name__}: {self.n_splits:,} splits of {len(self._labels):,} rows, "
            f"embargo {embargo}>"
        )


class PurgedKFold(Splitter):
    """Tests on each group in turn, and trains on the rest after the purge and the embargo.

    >>> cv = PurgedKFold(2, t0=range(8), t1=range(2, 10), embargo=0)
    >>> [train.tolist() for train, test in cv.split()]
    [[6, 7], [0, 1]]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        t0: Any,
        t1: Any,
        embargo: Any,
        horizon: Any = None,
        symbol: Any = None,
    ) -> None:
        self.n_splits = whole_number(n_splits, "n_splits", 2, MAX_SPLITS)
        super().__init__(self.n_splits, t0, t1, embargo, horizon, symbol)


class WalkForward(Splitter):
    """Tests on each group after the first `warm_up`, and trains only on the past.

    The cutoff is one embargo before the first test row, and a training label ends before it.
    The window expands, unless `train` keeps it to the labels with `t0 >= cutoff - train`.
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        t0: Any,
        t1: Any,
        embargo: Any,
        train: Any = None,
        warm_up: int = 1,
        horizon: Any = None,
        symbol: Any = None,
    ) -> None:
        self.n_splits = whole_number(n_splits, "n_splits", 1, MAX_SPLITS)
        self._warm_up = whole_number(warm_up, "warm_up", 1)
        super().__init__(self._warm_up + self.n_splits, t0, t1, embargo, horizon, symbol)
        self._window = None if train is None else self._labels.times.length(train, "train", 1)

    def _make(self, number: int) -> Split:
        group = self._warm_up + number
        return self._labels.before(self._borders[group], self._borders[group + 1], self._window)
