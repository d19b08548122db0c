"""Combinatorial purged cross-validation (CPCV), and the paths that its predictions make."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.validation import figures
from streamguard.validation.groups import cpcv_paths, cpcv_test_groups, whole_number
from streamguard.validation.inputs import read_numbers, read_share, require_rows
from streamguard.validation.purging import Split
from streamguard.validation.splitters import Splitter
from streamguard.views.svg import Picture

MAX_PATH_VALUES = 500_000_000


class CombinatorialPurgedCV(Splitter):
    """Tests on each choice of k of N groups: C(N, k) splits, which make C(N-1, k-1) paths.

    A path has one out-of-sample prediction for each row. Everything is numbered from 0.

    >>> cv = CombinatorialPurgedCV(4, 2, t0=range(12), t1=range(1, 13), embargo=0)
    >>> cv.test_groups[1], cv[1].train.tolist()
    ((0, 2), [4, 10, 11])
    >>> cv.paths.tolist()
    [[0, 0, 1, 2], [1, 3, 3, 4], [2, 4, 5, 5]]
    """

    def __init__(
        self,
        n_groups: int = 6,
        n_test_groups: int = 2,
        *,
        t0: Any,
        t1: Any,
        embargo: Any,
        horizon: Any = None,
        symbol: Any = None,
    ) -> None:
        self.test_groups = cpcv_test_groups(n_groups, n_test_groups)
        self.n_groups, self.n_test_groups = int(n_groups), int(n_test_groups)
        self.n_splits = len(self.test_groups)
        self.n_paths = self.n_splits * self.n_test_groups // self.n_groups
        super().__init__(self.n_groups, t0, t1, embargo, horizon, symbol)

    def _make(self, number: int) -> Split:
        return self._around(self.test_groups[number])

    @cached_property
    def paths(self) -> Array:
        """`paths[p, g]` is the split from which path p takes group g."""
        return np.array(cpcv_paths(self.n_groups, self.test_groups))

    def assemble(self, predictions: Iterable[Any]) -> Array:
        """From each split's predictions of its test rows, an array of paths by rows."""
        self._require_room()
        by_split = [np.asarray(values) for values in predictions]
        if len(by_split) != self.n_splits:
            raise InputError(
                f"there are predictions for {len(by_split):,} splits; give one array for each of "
                f"the {self.n_splits:,}, in the order of split()"
            )
        if len(shapes := {values.shape[1:] for values in by_split}) > 1:
            raise InputError(f"the splits' predictions differ in their columns: {sorted(shapes)}")
        kind = np.result_type(*{values.dtype for values in by_split})
        paths = np.empty((self.n_paths, len(self._labels), *shapes.pop()), kind)
        group_of_row = self.groups
        next_path = np.zeros(self.n_groups, np.int64)
        for number, (groups, values) in enumerate(zip(self.test_groups, by_split, strict=True)):
            rows = np.flatnonzero(np.isin(group_of_row, groups))
            require_rows(len(values), f"predictions[{number}]", len(rows), "that split's test set")
            paths[next_path[group_of_row[rows]], rows] = values
            next_path[list(groups)] += 1
        return paths

    def _require_room(self) -> None:
        if self.n_paths * len(self._labels) > MAX_PATH_VALUES:
            raise InputError(
                f"{self.n_paths:,} paths of {len(self._labels):,} rows are more than the limit of "
                f"{MAX_PATH_VALUES:,} predictions. Use fewer groups or fewer test groups"
            )

    def predict_paths(self, estimator: Any, X: Any, y: Any, **options: Any) -> Array:
        """`predict`, assembled into paths."""
        self._require_room()
        return self.assemble(self.predict(estimator, X, y, **options))

    def bagged_paths(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        n_estimators: int = 10,
        max_samples: float | str = 1.0,
        random_state: int | None = None,
        **options: Any,
    ) -> Array:
        """Bagged CPCV: each split fits an ensemble on sequential bootstraps of its training set."""
        bagging = {
            "n_estimators": n_estimators,
            "max_samples": max_samples,
            "random_state": random_state,
        }
        return self.predict_paths(estimator, X, y, bagging=bagging, **options)

    def paths_picture(self) -> Picture:
        return figures.paths(self.test_groups, self.paths)


class AdaptiveCombinatorialPurgedCV(CombinatorialPurgedCV):
    """CPCV whose inner borders follow a feature, such as volatility.

    Each group is cut into `n_subsplits` chunks. A border moves one chunk later if the feature
    there is below its lower quantile, and one earlier if it is above its upper one. The feature
    at a border is its mean over the rows at the first t0 after it.
    """

    def __init__(
        self,
        n_groups: int = 6,
        n_test_groups: int = 2,
        *,
        feature: Any,
        n_subsplits: int = 3,
        lower_quantile: float = 0.25,
        upper_quantile: float = 0.75,
        **labels: Any,
    ) -> None:
        # With fewer than 3, two borders that move towards each other leave no group between them.
        n_subsplits = whole_number(n_subsplits, "n_subsplits", 3)
        lower = read_share(lower_quantile, "lower_quantile", closed=True)
        upper = read_share(upper_quantile, "upper_quantile", closed=True)
        if lower > upper:
            raise InputError(f"lower_quantile {lower} is above upper_quantile {upper}. Swap them")
        super().__init__(n_groups, n_test_groups, **labels)
        values = self._labels.by_time(read_numbers(feature, "feature", len(self._labels)))
        known = np.isfinite(values)
        if not known.any():
            raise InputError("feature has no finite value, so there is nothing to adapt to")
        low, high = np.quantile(values[known], [lower, upper])
        chunks, starts = self._cut(self.n_groups * n_subsplits), self._labels.starts
        for group in range(1, self.n_groups):
            chunk = group * n_subsplits
            tied = slice(chunks[chunk], np.searchsorted(starts, starts[chunks[chunk]], "right"))
            # Sorted, so that the order of the rows cannot change how the mean rounds.
            there = np.sort(values[tied][known[tied]])
            if len(there):
                mean = np.clip(there.mean(), there[0], there[-1])
                chunk += int(mean < low) - int(mean > high)
            self._borders[group] = chunks[chunk]
