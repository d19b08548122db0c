"""Any scikit-learn estimator as a seeded, single-threaded source of one signed score."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.utils import get_tags

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.evaluation.outliers import tame_range
from streamguard.validation import bagging
from streamguard.validation.inputs import optional_module

_CLASSES = np.array([-1, 0, 1])


def default_estimator() -> Any:
    """Least squares on the label estimates P(up) - P(down) with a third of the trees."""
    try:
        lightgbm = optional_module("lightgbm")
    except OSError as error:
        raise InputError(
            f"LightGBM needs the OpenMP library: `apt-get install libgomp1`, or `brew install "
            f"libomp`. {error}"
        ) from None
    return lightgbm.LGBMRegressor(
        learning_rate=0.05,
        min_child_samples=50,
        deterministic=True,
        force_col_wise=True,
        verbose=-1,
    )


def prepared(estimator: Any, seed: int) -> Any:
    """An unfitted copy that uses one thread, with a seed wherever it had none."""
    try:
        model = clone(default_estimator() if estimator is None else estimator)
        is_predictor = is_classifier(model) or is_regressor(model)
    except (TypeError, AttributeError, RuntimeError):
        is_predictor = False
    if not is_predictor:
        raise InputError(
            f"{estimator!r} is not a scikit-learn classifier or regressor. Give an instance, such "
            "as LogisticRegression()"
        )
    parameters = model.get_params()
    if any(type(part).__name__ == "FrozenEstimator" for part in (model, *parameters.values())):
        raise InputError(
            "a FrozenEstimator keeps what it learned, perhaps from the test rows. Unwrap it"
        )
    changes = {}
    for name, value in parameters.items():
        path, _, word = name.rpartition("__")
        # To scikit-learn, None is one job already, and it warns where n_jobs has no use.
        is_sklearn = type(parameters.get(path, model)).__module__.startswith("sklearn")
        if word == "random_state" and value is None:
            changes[name] = seed
        elif word == "n_jobs" and not (value is None and is_sklearn):
            changes[name] = 1
    return model.set_params(**changes)


def settings(estimator: Any) -> dict[str, str]:
    """Every one, in words that are the same in each run."""
    return {name: as_code(value) for name, value in sorted(estimator.get_params().items())}


def as_code(value: Any) -> str:
    """On one line, and whole: scikit-learn would shorten a long estimator."""
    is_shortened = type(value).__repr__ is BaseEstimator.__repr__
    text = value.__repr__(N_CHAR_MAX=10**6) if is_shortened else repr(value)
    return re.sub(r" at 0x[0-9a-f]+", "", re.sub(r"\n\s*", " ", text))


def _takes_missing(estimator: Any) -> bool:
    for step in [step for _, step in getattr(estimator, "steps", [(None, estimator)])]:
        if "Imputer" in type(step).__name__:
            return True
        if hasattr(step, "__sklearn_tags__") and not get_tags(step).input_tags.allow_nan:
            return False
    return True


@dataclass
class Model:
    """`score` is positive where the price is expected to rise."""

    estimator: Any  # None if every training label was the same
    constant: float = 0.0
    medians: Array | None = None  # stand in for missing values
    columns: list[str] | None = None  # for a pipeline that may pick pandas columns by name
    limits: Array | None = None  # of each column, if the training set had wild values

    def matrix(self, X: Array) -> Any:
        if self.limits is not None:
            X = np.clip(X, *self.limits)
        if self.medians is not None:
            X = np.where(np.isnan(X), self.medians, X)
        return (
            X
            if self.columns is None
            else optional_module("pandas").DataFrame(X, columns=self.columns)
        )

    def score(self, X: Array) -> Array:
        if self.estimator is None or len(X) == 0:
            return np.full(len(X), self.constant)
        model, rows = self.estimator, self.matrix(X)
        if not (hasattr(model, "__sklearn_tags__") and is_classifier(model)):
            scores = model.predict(rows)
        elif hasattr(model, "decision_function") and not hasattr(model, "predict_proba"):
            margins = model.decision_function(rows)
            margins = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
            scores = softmax(margins, axis=1) @ model.classes_
        else:
            scores = bagging.probabilities(model, rows, _CLASSES) @ _CLASSES
        if not np.isfinite(scores).all():
            raise InputError(f"{type(model).__name__} predicted NaN or infinity")
        return np.asarray(scores, np.float64).ravel()


def fit_model(
    estimator: Any,
    X: Array,
    y: Array,
    weights: Array,
    columns: list[str] | None = None,
    bag_labels: dict[str, Any] | None = None,
    seed: int = 0,
) -> Model:
    """With `bag_labels` (`t0`, `t1` and `symbol`), an ensemble on sequential bootstraps."""
    if y.min() == y.max():
        return Model(None, float(y[0]))
    model = Model(clone(estimator), columns=columns, limits=tame_range(X))
    if not _takes_missing(estimator):
        model.medians = np.array([_median(column) for column in X.T])
    weighted = bagging.weight_keyword(estimator) is not None
    if bag_labels is not None:
        kinds = (bagging.SequentialBaggingRegressor, bagging.SequentialBaggingClassifier)
        model.estimator = kinds[is_classifier(estimator)](
            model.estimator, max_samples="uniqueness", random_state=seed
        )
    try:
        bagging.fit_weighted(
            model.estimator, model.matrix(X), y, weights if weighted else None, **bag_labels or {}
        )
    except Exception as error:  # The estimator is the user's, and may raise anything.
        raise InputError(
            f"{type(estimator).__name__} could not be fitted on {len(y):,} rows: {error}"
        ) from error
    return model


def _median(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else 0.0
