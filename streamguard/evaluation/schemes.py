"""The ways of splitting that are compared, as lists of fits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.evaluation.dataset import Dataset
from streamguard.evaluation.fits import Fit
from streamguard.validation.combinatorial import (
    AdaptiveCombinatorialPurgedCV,
    CombinatorialPurgedCV,
)
from streamguard.validation.groups import TEST, TRAIN
from streamguard.validation.splitters import PurgedKFold, Splitter, WalkForward

TITLES = {
    "shuffled": "Shuffled k-fold (invalid)",
    "purged": "Purged k-fold",
    "cpcv": "CPCV",
    "bagged_cpcv": "Bagged CPCV",
    "adaptive_cpcv": "Adaptive CPCV",
    "walk_forward": "Walk-forward",
}


@dataclass
class Scheme:
    fits: list[Fit]
    splitter: Splitter | None = field(default=None, repr=False)

    @property
    def tested(self) -> Array:
        return np.flatnonzero(np.logical_or.reduce([fit.test for fit in self.fits]))

    def paths(self, by_fit: list[Array]) -> Array:
        """Each fit's values for its test rows, as paths by all rows. Untested rows get 0."""
        if isinstance(self.splitter, CombinatorialPurgedCV):
            return self.splitter.assemble(by_fit)
        path = np.zeros((1, len(self.fits[0].test)), by_fit[0].dtype)
        for fit, values in zip(self.fits, by_fit, strict=True):
            path[0, fit.test] = values
        return path


def plan(
    data: Dataset,
    folds: int,
    cpcv: tuple[int, int] | None,
    bagged: bool,
    adapt_to: str | None,
    seed: int,
) -> dict[str, Scheme]:
    """A scheme that this much data cannot support is left out with a note, but walk-forward."""
    walk_forward = _walk_forward(data, folds)
    labels = _labels(data, data.embargo)
    wanted: dict[str, tuple[Any, tuple[int, ...], dict[str, Any]]] = {
        "purged": (PurgedKFold, (folds,), {})
    }
    if cpcv is not None:
        wanted["cpcv"] = (CombinatorialPurgedCV, cpcv, {})
        if bagged:
            wanted["bagged_cpcv"] = wanted["cpcv"]
        if adapt_to is not None:
            feature = data.X[:, data.feature_names.index(adapt_to)]
            wanted["adaptive_cpcv"] = (AdaptiveCombinatorialPurgedCV, cpcv, {"feature": feature})
    schemes = {"shuffled": _shuffled(data, folds, seed)}
    for name, (kind, sizes, more) in wanted.items():
        try:
            splitter = kind(*sizes, **labels, **more)
            schemes[name] = _of(splitter, data, name == "bagged_cpcv", name == "purged")
        except InputError as error:
            data.notes.append(f"{TITLES[name]} is left out: {error}.")
    return schemes | {"walk_forward": walk_forward}


def _labels(data: Dataset, embargo: int) -> dict[str, Any]:
    return {"t0": data.t0.view("M8[ns]"), "t1": data.ends.view("M8[ns]"), "embargo": f"{embargo}ns"}


def _of(splitter: Splitter, data: Dataset, bagged: bool = False, probed: bool = False) -> Scheme:
    # The rows are in order of time already.
    roles = (split.roles_by_time for split in splitter)
    fits = [Fit((role == TRAIN) & data.labelled, role == TEST, bagged, probed) for role in roles]
    if not all(fit.train.any() for fit in fits):
        raise InputError("a split has only censored rows to train on")
    return Scheme(fits, splitter)


def _shuffled(data: Dataset, folds: int, seed: int) -> Scheme:
    fold = np.random.default_rng(seed).permutation(len(data)) % folds
    return Scheme(
        [Fit((fold != n) & data.labelled, fold == n, with_importance=True) for n in range(folds)]
    )


def _walk_forward(data: Dataset, folds: int) -> Scheme:
    """The warm-up is one group, or as many more as a long horizon or embargo makes necessary."""
    labels = _labels(data, data.walk_forward_embargo)
    window = data.train_window and f"{data.train_window}ns"
    for warm_up in range(1, folds + 1):
        try:
            return _of(WalkForward(folds, **labels, train=window, warm_up=warm_up), data)
        except InputError as error:
            problem = error
    raise InputError(f"too little data to walk forward: {problem}")
