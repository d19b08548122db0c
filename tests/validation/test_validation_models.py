import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamguard as sg

RNG = np.random.default_rng(0)
T0 = RNG.permutation(240) // 2
T1 = T0 + RNG.integers(0, 5, 240)
X = RNG.normal(size=(240, 2))
Y = np.where(X[:, 0] > 0, 1, -1)
LABELS = {"t0": T0, "t1": T1, "embargo": 2}
WEIGHT = sg.sample_weights(T0, T1)


@pytest.mark.parametrize("kind", ["PurgedKFold", "WalkForward", "CombinatorialPurgedCV"])
def test_splitters_work_in_scikit_learn_and_lightgbm(kind):
    cv, model = getattr(sg, kind)(4, **LABELS), LogisticRegression()
    scores = cross_val_score(model, X, Y, cv=cv, params={"sample_weight": WEIGHT})
    assert scores.tolist() == [
        model.fit(X[train], Y[train], WEIGHT[train]).score(X[test], Y[test]) for train, test in cv
    ]
    search = GridSearchCV(model, {"C": [1e-9, 1]}, cv=cv, scoring="neg_log_loss")
    assert search.fit(X, Y, sample_weight=WEIGHT).best_params_ == {"C": 1}
    options = {"objective": "binary", "metric": "auc", "verbose": -1, "num_threads": 1}
    data = lightgbm.Dataset(X, Y > 0, weight=WEIGHT)
    result = lightgbm.cv(options | {"min_data": 5}, data, 3, folds=cv, return_cvbooster=True)
    assert len(result["cvbooster"].boosters) == len(cv)
    assert result["valid auc-mean"][-1] > 0.9


@pytest.mark.parametrize("routing", [False, True])
def test_bagging_is_cross_validated_with_its_labels(routing):
    model = sg.SequentialBaggingClassifier(n_estimators=3, random_state=0)
    cv = sg.PurgedKFold(3, **LABELS)
    with sklearn.config_context(enable_metadata_routing=routing):
        scores = cross_val_score(model, X, Y, cv=cv, params={"t0": T0, "t1": T1})
    assert scores.min() > 0.9
    with pytest.raises(sg.InputError, match="fit needs the labels' t0 and t1"):
        model.fit(X, Y)


def test_bagging_draws_by_the_sequential_bootstrap_on_any_number_of_threads():
    t0 = np.r_[np.zeros(200, int), np.arange(40) * 10 + 10]  # 200 copies, and 40 labels apart
    one, two = (
        sg.SequentialBaggingRegressor(n_jobs=jobs, random_state=1).fit(X, X[:, 0], t0=t0, t1=t0 + 5)
        for jobs in (1, 2)
    )
    assert np.mean(np.concatenate(one.estimators_samples_) >= 200) > 0.6
    assert (one.predict(X) == two.predict(X)).all() and one.score(X, X[:, 0]) > 0.9
    one.set_params(max_samples="uniqueness").fit(X, X[:, 0], t0=t0, t1=t0 + 5)
    assert len(one.estimators_samples_[0]) == 41


@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()])
def test_bagging_copes_with_samples_that_lack_a_class(estimator):
    y = np.array(["down", "up"] * 10 + ["flat"] * 220)
    model = sg.SequentialBaggingClassifier(estimator, 12, max_samples=8, random_state=0)
    chances = model.fit(X, y, t0=T0, t1=T1).predict_proba(X)
    assert {len(member.classes_) for member in model.estimators_} >= {1, 2}
    assert chances.sum(axis=1) == pytest.approx(1) and chances[:, 1].mean() > 0.7


class Spy(RegressorMixin, BaseEstimator):
    """Predicts how many of the rows that it was fitted on leak into each test row."""

    def fit(self, X, y, sample_weight=None):
        self.rows_ = X[:, 0]
        if sample_weight is not None:
            assert (sample_weight == sg.sample_weights(T0[self.rows_], T1[self.rows_])).all()
        return self

    def predict(self, X):
        test = X[:, :1]
        return ((T0[self.rows_] <= T1[test] + 2) & (T1[self.rows_] >= T0[test])).sum(axis=1)


def test_no_member_of_a_bagged_or_adaptive_path_saw_a_leaking_row():
    rows = np.arange(240)[:, None]
    assert Spy().fit(rows, Y).predict(rows).all()
    plain = sg.CombinatorialPurgedCV(4, 2, **LABELS)
    for cv in (plain, sg.AdaptiveCombinatorialPurgedCV(4, 2, feature=X[:, 1], **LABELS)):
        paths = cv.bagged_paths(Spy(), rows, Y, n_estimators=3, n_jobs=2)
        assert paths.shape == (3, 240) and not paths.any()
        assert not cv.predict_paths(Spy(), rows, Y, sample_weight="uniqueness").any()


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_paths_of_probabilities_from_a_pipeline_on_any_table(form):
    cv, table = sg.CombinatorialPurgedCV(3, 2, **LABELS), form({"a": X[:, 0], "b": X[:, 1]})
    model = make_pipeline(StandardScaler(), LogisticRegression())
    options = {"method": "predict_proba", "sample_weight": WEIGHT}
    for paths in (
        cv.predict_paths(model, table, Y, **options),
        cv.bagged_paths(model, table, Y, n_estimators=2, random_state=0, **options),
    ):
        assert paths.shape == (2, 240, 2)
        assert np.mean((paths[:, :, 1] > 0.5) == (Y > 0)) > 0.9


def test_an_estimator_that_cannot_do_what_is_asked_is_named():
    cv = sg.PurgedKFold(3, **LABELS)
    with pytest.raises(sg.InputError, match="KNeighborsClassifier takes no sample_weight"):
        cv.predict(make_pipeline(KNeighborsClassifier()), X, Y, sample_weight="uniqueness")
    with pytest.raises(sg.InputError, match="RidgeClassifier has no method 'predict_proba'"):
        cv.predict(RidgeClassifier(), X, Y, method="predict_proba")


def test_only_bagging_needs_the_extra():
    code = """
import sys
sys.modules.update(sklearn=None, scipy=None, lightgbm=None)
from streamguard import *
import streamguard as sg
labels = {"t0": range(9), "t1": range(9)}
print(len(sg.PurgedKFold(3, embargo=0, **labels)[0].train), len(sg.sequential_bootstrap(**labels)))
sg.SequentialBaggingClassifier
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert done.stdout == "6 9\n"
    assert "InputError" in done.stderr and 'pip install ".[ml]"' in done.stderr
