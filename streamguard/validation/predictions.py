"""Out-of-sample predictions: one fit for each split."""

from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.validation import bagging as bags
from streamguard.validation.inputs import read_numbers


def predict_splits(
    cv: Any,
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    method: str,
    n_jobs: int | None,
    bagging: dict[str, Any] | None,
) -> list[Array]:
    # Here, so that `bagging` has first had its say about a missing scikit-learn.
    from sklearn.base import clone, is_classifier
    from sklearn.utils.parallel import Parallel, delayed

    ensembles = (bags.SequentialBaggingRegressor, bags.SequentialBaggingClassifier)
    if bagging is not None:
        estimator = ensembles[is_classifier(estimator)](estimator, **bagging)
    if not hasattr(estimator, method):
        raise InputError(f"{type(estimator).__name__} has no method {method!r}. Try 'predict'")
    y = np.asarray(y)
    within_set = isinstance(sample_weight, str)
    if sample_weight is not None and not within_set:
        sample_weight = read_numbers(sample_weight, "sample_weight", len(y))

    def predict(number: int) -> Array:
        train, test = cv[number]
        weights = None
        if sample_weight is not None:
            weights = (
                cv.weights(train, weight=sample_weight) if within_set else sample_weight[train]
            )
        labels = cv.labels_of(train) if isinstance(estimator, ensembles) else {}
        model = bags.fit_weighted(
            clone(estimator), bags.take(X, train), y[train], weights, **labels
        )
        if method == "predict_proba":
            return bags.probabilities(model, bags.take(X, test), np.unique(y))
        return np.asarray(getattr(model, method)(bags.take(X, test)))

    # An empty training set is an error before the first fit, and not after an hour of them.
    for number in range(len(cv)):
        cv[number]
    return list(Parallel(n_jobs, prefer="threads")(delayed(predict)(n) for n in range(len(cv))))
