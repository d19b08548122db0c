"""`sg.evaluate`: check the request, read the rows, and hand them to the study."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamguard.core.errors import InputError, option
from streamguard.evaluation import require_ml_extra
from streamguard.evaluation.costs import round_trip_costs
from streamguard.evaluation.dataset import Dataset
from streamguard.evaluation.feature_proof import FROM_STORE, prove
from streamguard.evaluation.from_store import read_store
from streamguard.evaluation.from_table import as_table, chosen_features, read_table, usable_rows
from streamguard.evaluation.overfitting import finite
from streamguard.store.reader import Store
from streamguard.store.trials import TRIALS
from streamguard.validation.groups import cpcv_test_groups, whole_number

if TYPE_CHECKING:
    from streamguard.evaluation.evaluation import Evaluation

MOST_FOLDS, MOST_CPCV_SPLITS = 100, 500


def evaluate(
    source: Any,
    estimator: Any = None,
    *,
    features: Sequence[str] | None = None,
    target: str = "label",
    cost_bps: float | None = None,
    fee_bps: float = 0.0,
    size: float | None = None,
    min_trade_share: float = 0.05,
    margin: float = 0.25,
    min_days: int = 5,
    folds: int = 5,
    cpcv: tuple[int, int] | None = (6, 2),
    bagged: bool = False,
    adapt_to: str | None = None,
    other_trials: int = 0,
    returns: str = "ret",
    embargo: Any = None,
    horizon: Any = None,
    audit: Any = None,
    store: Store | str | os.PathLike[str] | None = None,
    trial_log: str | os.PathLike[str] | None = None,
    seed: int = 0,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> Evaluation:
    """Deploy, fix or shelve a model, on a store or on a table with `t0`, `t1`, `ret` and features.

    `estimator` is any scikit-learn classifier or regressor, by default LightGBM. `cost_bps` is for
    a round trip and replaces the quoted spread; `fee_bps` is for each side and adds to it.
    A table's features are unproven unless they match `store`, or passed `audit`.
    docs/evaluation.md describes every option.
    """
    require_ml_extra("evaluate")
    from sklearn.base import is_classifier

    from streamguard.evaluation import models, schemes
    from streamguard.evaluation.fits import Job, run_fit
    from streamguard.evaluation.parallel import run_tasks
    from streamguard.evaluation.study import Study
    from streamguard.validation.bagging import weight_keyword

    cost_bps = None if cost_bps is None else finite(cost_bps, _named("cost_bps"), 1e-6, 1e4)
    fee_bps = finite(fee_bps, _named("fee_bps"), 0, 1e4)
    margin = finite(margin, _named("margin"), 0, 100)
    size = None if size is None else finite(size, _named("size"), 1e-12)
    min_trade_share = finite(min_trade_share, _named("min_trade_share"), 0, 1)
    min_days = whole_number(min_days, _named("min_days"), 1)
    seed = whole_number(seed, _named("seed"), 0, 2**31 - 1)
    folds = whole_number(folds, _named("folds"), 2, MOST_FOLDS)
    other_trials = whole_number(other_trials, _named("other_trials"), 0, 10**12)
    jobs = _named("n_jobs", flag="--jobs")
    if whole_number(n_jobs, jobs, -1) == 0:
        raise InputError(f"{jobs} is 0; give a number of cores, or -1 for all")
    _check_cpcv(cpcv, bagged or adapt_to is not None)
    model = models.prepared(estimator, seed)
    if target not in ("label", "return") or (target == "return" and is_classifier(model)):
        raise InputError(
            f"{_named('target')} is {target!r}; give {option('target', 'label')}, or "
            f"{option('target', 'return')} for a regressor"
        )

    if isinstance(source, str | os.PathLike):
        source = Path(source) if Path(source).is_file() else Store(source)
    if isinstance(source, Store):
        if returns != "ret" or any(o is not None for o in (embargo, horizon, audit, store)):
            raise InputError(
                f"{', '.join(map(_named, ('returns', 'embargo', 'horizon', 'store')))} and "
                f"{_named('audit', '--pipeline')} are for a table. A store's spec settles them"
            )
        store = source
        data = read_store(source, chosen_features(features, list(source.spec.features)))
        proofs = dict.fromkeys(data.feature_names, FROM_STORE)
    else:
        store = store if store is None or isinstance(store, Store) else Store(store)
        given = as_table(source)
        table = usable_rows(given, returns)
        name = source.name if isinstance(source, Path) else "a table"
        data = read_table(table, name, features, returns, embargo, horizon)
        data.dropped_rows, data.is_pandas = len(given) - len(table), hasattr(source, "iloc")
        audits = audit if isinstance(audit, list) else [] if audit is None else [audit]
        proofs = prove(table, data.feature_names, audits, store)
    if adapt_to is not None:
        chosen_features([adapt_to], data.feature_names)
    costs = round_trip_costs(data, cost_bps, fee_bps)
    if weight_keyword(model) is None:
        data.notes.append("The estimator takes no sample weights, so it was fitted without them.")

    planned = schemes.plan(data, folds, cpcv, bagged, adapt_to, seed)
    job = Job(data, model, costs.expected, target == "return", min_trade_share, seed)
    fits = [fit for scheme in planned.values() for fit in scheme.fits]
    predictions = []
    for prediction in run_tasks(run_fit, job, fits, n_jobs, scheduler):
        predictions.append(prediction)
        if progress is not None:
            progress(len(predictions) / len(fits))
    # All that can change the walk-forward trades. The data is left out, since a store grows.
    variant = {
        "labels": data.spec_sha256 or _fingerprint(data),
        "features": data.feature_names,
        "estimator": models.describe(model),
        "target": target,
        "cost": costs.basis,
        "min_trade_share": min_trade_share,
        "folds": folds,
        "seed": seed,
    }
    log = Path(trial_log) if trial_log else store.path / TRIALS if store else None
    study = Study(job, costs, planned, predictions, proofs)
    return study.conclude(variant, log, other_trials, size, margin, min_days)


def _named(name: str, flag: str | None = None) -> str:
    """An option as the subject of a sentence."""
    return option(name, flag=flag).rstrip("=")


def _check_cpcv(cpcv: Any, has_variants: bool) -> None:
    if cpcv is None:
        if has_variants:
            raise InputError(
                f"{_named('bagged')} and {_named('adapt_to')} are variants of CPCV, which is "
                "switched off"
            )
    elif not (isinstance(cpcv, tuple | list) and len(cpcv) == 2):
        raise InputError(f"cpcv is {cpcv!r}; give the groups and test groups, such as (6, 2)")
    elif (splits := len(cpcv_test_groups(*cpcv))) > MOST_CPCV_SPLITS:
        raise InputError(
            f"CPCV{tuple(cpcv)} takes {splits:,} fits, and the limit is {MOST_CPCV_SPLITS}"
        )


def _fingerprint(data: Dataset) -> str:
    """A table has no spec, so any other values make another variant."""
    digest = hashlib.sha256(str(data.embargo).encode())
    for values in (data.t0, data.ends, data.ret, data.X):
        digest.update(values.data)
    return digest.hexdigest()
