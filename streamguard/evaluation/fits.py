"""One fit: learn from a training set, then predict and probe its test set."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.evaluation.auc import auc
from streamguard.evaluation.dataset import IN_BPS, Dataset
from streamguard.evaluation.models import Model, fit_model
from streamguard.evaluation.outliers import tamed

_PROBED_ROWS = 5_000


@dataclass(frozen=True)
class Job:
    """What every fit of one evaluation shares."""

    data: Dataset
    estimator: Any
    expected_cost: Array
    learns_returns: bool
    min_trade_share: float
    seed: int


@dataclass(frozen=True)
class Fit:
    train: Array  # masks
    test: Array
    bagged: bool = False
    with_importance: bool = False


@dataclass(frozen=True)
class Prediction:
    score: Array
    side: Array  # 1 to buy, -1 to sell, 0 to stay out
    covers: Array  # whether the expected move covers the cost
    importance: Array | None


def run_fit(job: Job, fit: Fit) -> Prediction:
    data, train, test = job.data, np.flatnonzero(fit.train), np.flatnonzero(fit.test)
    random = np.random.default_rng([job.seed, len(train), int(test[0])])
    ret_bps = tamed(data.ret[train]) * IN_BPS
    y = ret_bps if job.learns_returns else data.label[train]
    labels = {"t0": data.t0[train], "t1": data.t1[train], "symbol": data.symbol[train]}
    by_name = data.is_pandas and hasattr(job.estimator, "steps")
    model = fit_model(
        job.estimator,
        data.X[train],
        y,
        data.weights_within(train),
        data.feature_names if by_name else None,
        labels if fit.bagged else None,
        job.seed,
    )
    # The line from target to return, which is not through zero if the barriers are uneven.
    centred = y - y.mean()
    slope = (centred * ret_bps).sum() / ((centred**2).sum() or 1.0)

    def cover(score: Array, rows: Array) -> Array:
        """The expected move, as a multiple of the cost."""
        return np.asarray((ret_bps.mean() + slope * (score - y.mean())) / job.expected_cost[rows])

    seen = _some(train, random)
    strongest = np.quantile(np.abs(cover(model.score(data.X[seen]), seen)), 1 - job.min_trade_share)
    hurdle = 0.0 if job.min_trade_share == 1 else min(1.0, strongest)
    score = model.score(data.X[test])
    covered = cover(score, test)
    side = np.sign(covered) * (np.abs(covered) >= hurdle)
    # Where the signal cannot be known, the worst is assumed.
    side = np.where(data.blind[test], np.where(data.ret[test] > 0, -1, 1), side).astype(np.int8)
    probed = _some(test[data.labelled[test]], random)
    importance = _importance(model, data, probed, random) if fit.with_importance else None
    return Prediction(score, side, np.abs(covered) >= 1, importance)


def _some(rows: Array, random: np.random.Generator) -> Array:
    return rows if len(rows) <= _PROBED_ROWS else random.choice(rows, _PROBED_ROWS, replace=False)


def _importance(model: Model, data: Dataset, rows: Array, random: np.random.Generator) -> Array:
    """The AUC lost on test rows when each feature in turn is shuffled among them."""
    X, label = data.X[rows], data.label[rows]
    whole, order = auc(model.score(X), label), random.permutation(len(rows))
    losses = np.zeros(X.shape[1])
    for feature in range(X.shape[1]):
        kept = X[:, feature].copy()
        X[:, feature] = kept[order]
        losses[feature] = whole - auc(model.score(X), label)
        X[:, feature] = kept
    return losses
