"""scikit-learn bagging whose samples come from the sequential bootstrap."""

from inspect import signature
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.validation.bootstrap import draw
from streamguard.validation.cells import Cells
from streamguard.validation.groups import whole_number
from streamguard.validation.inputs import optional_module, read_numbers, require_rows

if not TYPE_CHECKING:
    optional_module("sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

MAX_ESTIMATORS = 10_000
# The estimator itself decides whether it takes missing values or sparse rows.
_ANY_MATRIX = {"ensure_all_finite": False, "accept_sparse": "csr", "dtype": None}


def take(table: Any, rows: Array) -> Any:
    """These rows of an array, a list, or a pandas, Polars or Arrow table."""
    if hasattr(table, "iloc"):
        return table.iloc[rows]
    if type(table).__module__.startswith("pyarrow"):
        return table.take(rows)
    return np.asarray(table)[rows] if isinstance(table, list | tuple) else table[rows]


def weight_keyword(model: Any) -> str | None:
    """The keyword of `fit` that hands weights to a model, or to a pipeline's last step."""
    prefix = ""
    while hasattr(model, "steps"):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    parameters = signature(model.fit).parameters.values()
    takes = any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)
    return f"{prefix}sample_weight" if takes else None


def last_step(model: Any) -> Any:
    return last_step(model.steps[-1][1]) if hasattr(model, "steps") else model


def fit_weighted(model: Any, X: Any, y: Any, weights: Array | None, **more: Any) -> Any:
    if weights is not None:
        if (keyword := weight_keyword(model)) is None:
            raise InputError(
                f"{type(last_step(model)).__name__} takes no sample_weight. Leave the weights "
                "out, or choose another estimator"
            )
        more[keyword] = weights
    model.fit(X, y, **more)
    return model


def probabilities(model: Any, X: Any, classes: Array) -> Array:
    """`predict_proba` with a column for each of `classes`, though the model saw only some."""
    if not hasattr(model, "predict_proba"):
        votes: Array = np.asarray(model.predict(X))[:, None] == classes
        return votes.astype(float)
    own = model.predict_proba(X)
    spread = np.zeros((len(own), len(classes)))
    spread[:, np.searchsorted(classes, model.classes_)] = own[:, : len(model.classes_)]
    return spread


class SequentialBagging(BaseEstimator):
    """`max_samples` is a count, a share of the rows, or "uniqueness" for their effective number.

    `t0`, `t1` and `symbol` are arguments of `fit`, so cross-validation cuts them with the rows.
    """

    __metadata_request__fit: ClassVar = {"t0": True, "t1": True, "symbol": True}

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | str = 1.0,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _model_for(self, y: Array) -> Any:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        t0: Any = None,
        t1: Any = None,
        symbol: Any = None,
    ) -> Self:
        if t0 is None or t1 is None:
            raise InputError(
                "fit needs the labels' t0 and t1. In cross_val_score pass "
                "params={'t0': t0, 't1': t1}, and in a grid search fit(X, y, t0=t0, t1=t1)"
            )
        members = whole_number(self.n_estimators, "n_estimators", 1, MAX_ESTIMATORS)
        matrix, y = validate_data(self, X, y, **_ANY_MATRIX)
        X = self._as_members_see(X, matrix)
        cells = Cells(t0, t1, symbol=symbol)
        require_rows(len(y), "X", len(cells.first))
        if sample_weight is not None:
            sample_weight = read_numbers(sample_weight, "sample_weight", len(y))
        if is_classifier(self):
            check_classification_targets(y)
            self.classes_ = np.unique(y)
        size = self._sample_size(cells)
        seeds = check_random_state(self.random_state).randint(2**31 - 1, size=members).tolist()
        self.estimators_samples_ = [draw(cells, size, np.random.default_rng(s)) for s in seeds]
        self.estimators_ = Parallel(self.n_jobs, prefer="threads")(
            delayed(self._fit_member)(X, y, sample_weight, rows, seed)
            for rows, seed in zip(self.estimators_samples_, seeds, strict=True)
        )
        return self

    def _sample_size(self, cells: Cells) -> int:
        wanted = self.max_samples
        if wanted == "uniqueness":
            return max(1, round((cells.shared(cells.widths) / cells.lengths).sum()))
        if isinstance(wanted, Integral):
            return whole_number(wanted, "max_samples", 1)
        if not (isinstance(wanted, Real) and 0 < float(wanted) <= 1):
            raise InputError(
                f"max_samples is {wanted!r}; give a count, a share above 0 and up to 1.0, or "
                '"uniqueness"'
            )
        return max(1, round(float(wanted) * len(cells.first)))

    def _fit_member(self, X: Any, y: Array, weights: Array | None, rows: Array, seed: int) -> Any:
        model = self._model_for(y[rows])
        seeded = [name for name in model.get_params() if name.split("__")[-1] == "random_state"]
        model.set_params(**dict.fromkeys(seeded, seed))
        own_weights = None if weights is None else weights[rows]
        return fit_weighted(model, take(X, rows), y[rows], own_weights)

    @staticmethod
    def _as_members_see(X: Any, matrix: Any) -> Any:
        # A data frame stays one, since a pipeline may pick its columns by name.
        return X if hasattr(X, "columns") else matrix

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "estimators_")
        return self._as_members_see(X, validate_data(self, X, reset=False, **_ANY_MATRIX))


class SequentialBaggingClassifier(ClassifierMixin, SequentialBagging):
    """Averages the probabilities of classifiers, by default trees, or else counts their votes."""

    def _model_for(self, y: Array) -> Any:
        # A small sample of mostly flat labels can hold one class, which many estimators refuse.
        if (y == y[0]).all():
            return DummyClassifier()
        return DecisionTreeClassifier() if self.estimator is None else clone(self.estimator)

    def predict_proba(self, X: Any) -> Array:
        X = self._checked(X)
        total = sum(probabilities(model, X, self.classes_) for model in self.estimators_)
        return np.asarray(total) / len(self.estimators_)

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


class SequentialBaggingRegressor(RegressorMixin, SequentialBagging):
    """Averages the predictions of regressors, by default trees."""

    def _model_for(self, y: Array) -> Any:
        return DecisionTreeRegressor() if self.estimator is None else clone(self.estimator)

    def predict(self, X: Any) -> Array:
        X = self._checked(X)
        total = sum(model.predict(X) for model in self.estimators_)
        return np.asarray(total) / len(self.estimators_)


def ensemble_of(estimator: Any, options: dict[str, Any]) -> SequentialBagging:
    kind = SequentialBaggingClassifier if is_classifier(estimator) else SequentialBaggingRegressor
    return kind(estimator, **options)
