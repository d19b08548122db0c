"""The retrain loop: fit on a fold, save the model with its certificate, and score it later."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from streamguard.core.arrow import to_numpy
from streamguard.core.errors import InputError
from streamguard.core.files import draft_of, replace_durably
from streamguard.core.times import parse_time
from streamguard.evaluation import require_ml_extra
from streamguard.evaluation.auc import auc
from streamguard.evaluation.dataset import FEWEST_ROWS, IN_BPS
from streamguard.store.certificate import Certificate
from streamguard.store.folds import Fold
from streamguard.store.reader import Store
from streamguard.validation.inputs import optional_module

if not TYPE_CHECKING:
    require_ml_extra("retrain")

from streamguard.evaluation import models
from streamguard.evaluation.parallel import run_tasks

LATEST = "latest"
_TEXT, _PICKLE = "model.txt", "model.pickle"
_CERTIFICATE, _SCORE = "certificate.json", "score.json"


class Score(msgspec.Struct):
    """Of one saved model, on the test labels of its fold that have matured."""

    fold: int
    model: str  # its folder
    train_rows: int
    test_rows: int = 0
    effective_sample_size: float = 0.0
    auc: float | None = None
    signed_return_bps: float | None = None  # the mean return in the score's direction, before cost
    final: bool = False  # no more test labels are due


def retrain(
    fold: Fold, folder: str | os.PathLike[str], estimator: Any = None, *, seed: int = 0
) -> list[Score]:
    """Fit and save this fold's model, then score the saved ones whose test labels have grown.

    A fold that is too small or has one class gets no model, and `latest` never moves back in time.
    The default model is saved as text. Any other is pickled, and only a call that is given an
    estimator reads pickles back.
    """
    prepared, train, root = models.prepared(estimator, seed), fold.train, Path(folder)
    if not train.feature_names:
        raise InputError("the store's spec has no features to learn from")
    root.mkdir(parents=True, exist_ok=True)
    if len(train) >= FEWEST_ROWS and train.y.min() < train.y.max():
        [model] = run_tasks(_fit, prepared, [(train.X, train.y, train.weight)], n_jobs=1)
        # The hash keeps apart the folds of a rebuilt store, whose numbers start again.
        home = root / f"fold-{fold.number:06}-{train.certificate['content_sha256'][:8]}"
        home.mkdir(exist_ok=True)
        if estimator is None:
            replace_durably(home / _TEXT, model.estimator.booster_.model_to_string().encode())
        else:
            replace_durably(home / _PICKLE, _pickled(model))
        (home / (_PICKLE if estimator is None else _TEXT)).unlink(missing_ok=True)
        _write_json(home / _CERTIFICATE, train.certificate)
        _write_json(home / _SCORE, Score(fold.number, home.name, len(train)))
        latest = root / LATEST
        if not latest.exists() or parse_time(_claims(latest).cutoff) <= parse_time(fold.cutoff):
            link = draft_of(latest)
            link.symlink_to(home.name)
            link.replace(latest)
    return score_models(Store(fold.store_path), root, trust_pickles=estimator is not None)


def _fit(estimator: Any, rows: tuple[Any, Any, Any]) -> models.Model:
    return models.fit_model(estimator, *rows)


def _pickled(model: models.Model) -> bytes:
    try:
        return pickle.dumps(model)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"the model cannot be saved: {error}. Define its parts in a module that can be imported"
        ) from None


def _write_json(path: Path, value: Any) -> None:
    replace_durably(path, msgspec.json.format(msgspec.json.encode(value)))


def score_models(store: Store, root: Path, trust_pickles: bool = False) -> list[Score]:
    """Update each score that is not final, and return those."""
    with store.reading() as snapshot:
        spec, commit = snapshot.spec, snapshot.commit
        # By then even a symbol that lags has the quote that matures its last test label.
        wait = spec.horizon + spec.label.max_gap + spec.max_lag
        settled = snapshot.calendar.earlier(commit.watermark or 0, wait)
    updated = []
    for path in sorted(root.glob(f"fold-*/{_SCORE}")):
        home = path.parent
        with _reading(home):
            score = msgspec.json.decode(path.read_bytes(), type=Score)
        if score.final or score.fold > commit.folds:
            continue
        fold, claims = store.fold(score.fold), _claims(home)
        # After a rebuild, the same number may be another fold, on whose test rows it trained.
        own = (commit.store_id, commit.spec_sha256, parse_time(fold.cutoff))
        is_own = (claims.store_id, claims.spec_sha256, parse_time(claims.cutoff)) == own
        if not is_own or (model := _load(home, trust_pickles)) is None:
            continue
        test = fold.test
        values = model.score(test.X)
        score.test_rows, score.effective_sample_size = len(test), test.effective_sample_size
        if len(test):
            score.auc = auc(values, test.y) if test.y.min() < test.y.max() else None
            signed = np.sign(values) * to_numpy(test.table["ret"])
            score.signed_return_bps = float(signed.mean() * IN_BPS)
        score.final = fold.test_end is not None and bool(parse_time(fold.test_end) <= settled)
        _write_json(path, score)
        updated.append(score)
    return updated


@contextmanager
def _reading(home: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged pickle may raise anything.
        raise InputError(f"cannot read the model in {home}: {error}. Move it away") from None


def _claims(home: Path) -> Certificate:
    with _reading(home):
        return msgspec.json.decode((home / _CERTIFICATE).read_bytes(), type=Certificate)


def _load(home: Path, trust_pickles: bool) -> models.Model | None:
    with _reading(home):
        if (home / _TEXT).exists():
            return models.Model(optional_module("lightgbm").Booster(model_file=home / _TEXT))
        return pickle.loads((home / _PICKLE).read_bytes()) if trust_pickles else None
