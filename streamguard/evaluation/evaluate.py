"""`sg.evaluate`: check the request, read the rows, and hand them to the study."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamguard.core.errors import InputError, option
from streamguard.core.times import Duration, format_duration
from streamguard.evaluation import from_table, require_ml_extra, table_on_store
from streamguard.evaluation.costs import round_trip_costs
from streamguard.evaluation.dataset import Dataset
from streamguard.evaluation.feature_proof import FROM_STORE, of_stored_feature, prove_table
from streamguard.evaluation.fills import Prices
from streamguard.evaluation.findings import Pricing, Proof
from streamguard.evaluation.from_store import due_samples, read_store
from streamguard.evaluation.from_table import chosen_features
from streamguard.evaluation.lacking_rows import count_lacking
from streamguard.evaluation.overfitting import finite
from streamguard.evaluation.trials import TrialLogs
from streamguard.spec.spec import Spec
from streamguard.store.reader import Store
from streamguard.store.snapshot import Snapshot
from streamguard.store.trials import neighbouring_logs, trial_logs
from streamguard.ticks.prices import price_source
from streamguard.validation.groups import cpcv_test_groups, whole_number

if TYPE_CHECKING:
    from streamguard.evaluation.evaluation import Evaluation

LATENCY = "10ms"
# These change no finding, or are written apart.
_NOT_REPEATED = ("source", "store", "n_jobs", "scheduler", "progress", "_references")
MOST_FOLDS, MOST_CPCV_SPLITS = 100, 500


def evaluate(
    source: Any,
    estimator: Any = None,
    *,
    features: Sequence[str] | None = None,
    target: str = "label",
    cost_bps: float | None = None,
    fee_bps: float = 0.0,
    latency: Any = LATENCY,
    fills: str = "both",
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
    _references: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Deploy, fix or shelve a model, on a store or on a table with `t0`, `t1`, `ret` and features.

    `estimator` is any scikit-learn classifier or regressor, by default LightGBM. `cost_bps` is for
    a round trip and replaces the quoted spread; `fee_bps` is for each side and adds to it.

    Each position is priced twice, `latency` after it is decided: at the quotes that stand then, and
    at the next updates. The edge must hold under both, unless `fills="standing"` says that standing
    quotes are firm.

    A table is priced from the ticks of `store`, and without one on trust. Its features are unproven
    unless they match `store`, or passed `audit`. docs/evaluation.md describes every option.
    """
    given = _not_default(locals()) | dict(_references or {})  # A command names code by its file.
    require_ml_extra("evaluate")
    from sklearn.base import is_classifier

    from streamguard.evaluation import models, schemes
    from streamguard.evaluation.fits import Job, run_fit
    from streamguard.evaluation.parallel import run_tasks
    from streamguard.evaluation.provenance import provenance
    from streamguard.evaluation.study import Study, Terms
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
    delay = _checked_latency(latency, fills)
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
                f"{_named('audit', flag='--pipeline')} are for a table. A store's spec settles them"
            )
        store = source
    elif store is None and given.keys() & {"latency", "fills"}:
        raise InputError(
            f"{_named('latency')} and {_named('fills')} need ticks to price the table by. Give "
            f"{option('store')}, or leave them out"
        )
    store = store if store is None or isinstance(store, Store) else Store(store)
    spec = None if store is None else store.spec
    with nullcontext() if store is None else store.reading() as snapshot:
        if isinstance(source, Store) and snapshot is not None:
            names = chosen_features(features, list(snapshot.spec.features))
            data, prices = read_store(snapshot, names, delay)
            proofs = dict.fromkeys(names, FROM_STORE)
        else:
            audits = audit if isinstance(audit, list) else [] if audit is None else [audit]
            data, prices, proofs = _read_table(
                source, features, returns, embargo, horizon, audits, snapshot, delay
            )
    if adapt_to is not None:
        chosen_features([adapt_to], data.feature_names)
    costs = round_trip_costs(prices, data.symbol, cost_bps, fee_bps)
    if weight_keyword(model) is None:
        data.notes.append("The estimator takes no sample weights, so it was fitted without them.")

    planned = schemes.plan(data, folds, cpcv, bagged, adapt_to, seed)
    test_start = int(data.wall_time[planned["walk_forward"].tested[0]])
    proofs = {
        name: of_stored_feature(snapshot.head, name, test_start)
        if snapshot is not None and proofs[name] == FROM_STORE
        else proofs[name]
        for name in data.feature_names
    }
    job = Job(data, model, costs.expected(prices), target == "return", min_trade_share, seed)
    fits = [fit for scheme in planned.values() for fit in scheme.fits]
    predictions = []
    for prediction in run_tasks(run_fit, job, fits, n_jobs, scheduler):
        predictions.append(prediction)
        if progress is not None:
            progress(len(predictions) / len(fits))
    record = provenance(source, data, snapshot, model, seed, given)
    # All that can change the walk-forward trades. Of a store's data only the start is here, since
    # it grows. A table has no spec, so any other values make another variant.
    variant = {
        "labels": data.spec_sha256 or record.table_sha256,
        "start": int(data.wall_time[0]),
        "features": data.feature_names,
        "estimator": [type(model).__name__, record.estimator_settings],
        "target": target,
        "cost": costs.basis,
        "latency": delay,
        "fills": fills,
        "min_trade_share": min_trade_share,
        "folds": folds,
        "seed": seed,
    }
    logs = TrialLogs([Path(trial_log)] if trial_log else [], [], other_trials)
    if store is not None and not trial_log:
        logs = TrialLogs(trial_logs(store.path), neighbouring_logs(store.path), other_trials)
    latency = None if spec is None else format_duration(delay)
    terms = Terms(prices, costs, _pricings(spec, fills), latency, size, margin, min_days)
    return Study(job, terms, planned, predictions, proofs).conclude(variant, logs, record, spec)


def _read_table(
    source: Any,
    features: Sequence[str] | None,
    returns: str,
    embargo: Any,
    horizon: Any,
    audits: list[Any],
    snapshot: Snapshot | None,
    latency: int,
) -> tuple[Dataset, Prices, dict[str, Proof]]:
    given = from_table.checked(from_table.as_table(source), returns)
    names = from_table.feature_columns(given, features, returns)
    name = source.name if isinstance(source, Path) else "a table"
    layout = from_table.Layout(name, names, returns, embargo, horizon)
    if snapshot is None:
        table = given.filter(from_table.has_return(given, returns))
        data = from_table.read_table(table, layout, np.ones(len(table), bool))
        prices = from_table.stated_prices(table, returns)
        proofs = prove_table(table, names, audits, None, None)
        data.untraded_rows = count_lacking(given, audits)
    else:
        samples = due_samples(snapshot)
        table = table_on_store.tradable_rows(given, samples, returns)
        proofs = prove_table(table, names, audits, snapshot.spec, samples)
        data, prices = table_on_store.read_table_on_store(
            table, layout, snapshot, samples, proofs, audits, latency
        )
    data.dropped_rows, data.is_pandas = len(given) - len(table), hasattr(source, "iloc")
    assumed = (clause for audit in audits for clause in getattr(audit, "assumptions", ()))
    data.audit_assumptions = list(dict.fromkeys(assumed))
    return data, prices, proofs


def _pricings(spec: Spec | None, fills: str) -> dict[Pricing, bool]:
    """Whether each counts toward the verdict, with the main one first."""
    if spec is None:
        return {"table": True}
    if price_source(spec).is_trades and fills == "both":
        return {"next": True, "standing": False}
    return {"standing": True, "next": fills == "both"}


def _checked_latency(latency: Any, fills: Any) -> int:
    if fills not in ("both", "standing"):
        raise InputError(
            f"{_named('fills')} is {fills!r}; give {option('fills', 'both')} or "
            f"{option('fills', 'standing')}"
        )
    try:
        return int(Duration("0s" if latency in (0, "0") else latency))
    except InputError as error:
        raise InputError(f"{_named('latency')}: {error}") from None


def _not_default(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: arguments[name]
        for name, parameter in inspect.signature(evaluate).parameters.items()
        if name not in _NOT_REPEATED
        and not (
            type(arguments[name]) is type(parameter.default)
            and arguments[name] == parameter.default
        )
    }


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
