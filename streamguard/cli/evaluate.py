"""`streamguard evaluate` and `streamguard retrain`."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamguard.cli.audit import load_pipeline
from streamguard.cli.options import Json, Scheduler
from streamguard.cli.output import note, print_json, progress_bar
from streamguard.core.errors import InputError
from streamguard.core.user_code import load_object
from streamguard.evaluation import require_ml_extra
from streamguard.views.report import report_path


def _in(panel: str, help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=panel, **more)


_MODEL, _TRADING, _SCHEMES, _TABLE = "The model", "Trading", "Schemes", "For a table"
Estimator = Annotated[
    str | None,
    _in(
        _MODEL,
        "A scikit-learn estimator, or what makes one. The default is LightGBM.",
        metavar="FILE.py:NAME|MODULE:NAME",
    ),
]
Seed = Annotated[int, _in(_MODEL, "For everything that is random.")]


def evaluate(
    source: Annotated[
        Path,
        Argument(metavar="STORE", help="Or a Parquet or CSV table of t0, t1, ret and features."),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="REPORT.html", help="Write the report.")
    ] = None,
    as_json: Json = False,
    estimator: Estimator = None,
    features: Annotated[
        list[str] | None, _in(_MODEL, "Use only this one. Repeatable.", "--feature")
    ] = None,
    target: Annotated[str, _in(_MODEL, "What it learns.", metavar="label|return")] = "label",
    seed: Seed = 0,
    other_trials: Annotated[int, _in(_MODEL, "Variants tried that are in no log.")] = 0,
    cost_bps: Annotated[
        float | None, _in(_TRADING, "A round trip's cost, in place of the quoted spread.")
    ] = None,
    fee_bps: Annotated[float, _in(_TRADING, "Added for each side.")] = 0.0,
    latency: Annotated[
        str, _in(_TRADING, "From a decision to its fill.", metavar="DURATION")
    ] = "10ms",
    fills: Annotated[
        str,
        _in(_TRADING, "`standing` trusts quotes to be firm.", metavar="both|standing"),
    ] = "both",
    size: Annotated[float | None, _in(_TRADING, "Of a trade, to compare with the quotes.")] = None,
    min_trade_share: Annotated[
        float, _in(_TRADING, "The strongest signals, traded even if they do not cover the cost.")
    ] = 0.05,
    margin: Annotated[float, _in(_TRADING, "By which the edge must beat the cost.")] = 0.25,
    min_days: Annotated[int, _in(_TRADING, "Of testing, to deploy.")] = 5,
    folds: Annotated[int, _in(_SCHEMES, "Of k-fold and walk-forward.")] = 5,
    cpcv: Annotated[str, _in(_SCHEMES, "Groups and test groups.", metavar="N,K|none")] = "6,2",
    bagged: Annotated[bool, _in(_SCHEMES, "Add bagged CPCV.", "--bagged")] = False,
    adapt_to: Annotated[
        str | None, _in(_SCHEMES, "Add CPCV that adapts to this.", metavar="FEATURE")
    ] = None,
    jobs: Annotated[int, _in(_SCHEMES, "Fits at once; -1 is one for each core.")] = -1,
    scheduler: Scheduler = None,
    returns: Annotated[str, _in(_TABLE, "The column of returns, as fractions.")] = "ret",
    embargo: Annotated[str | None, _in(_TABLE, "The default is the longest label.")] = None,
    horizon: Annotated[str | None, _in(_TABLE, "Of labels that can end early.")] = None,
    pipeline: Annotated[
        str | None,
        _in(_TABLE, "What made its features, to audit.", metavar="FILE.py:NAME|QUERY.sql"),
    ] = None,
    ticks: Annotated[list[Path] | None, _in(_TABLE, "The pipeline's input. Repeatable.")] = None,
    store: Annotated[Path | None, _in(_TABLE, "The store whose ticks it came from.")] = None,
    trial_log: Annotated[Path | None, _in(_TABLE, "A folder to count trials in.")] = None,
    snapshot: Annotated[int | None, Option(help="Read this earlier snapshot of the store.")] = None,
) -> None:
    """Deploy, fix or shelve a model: the leakage gap, the edge after costs, and a report."""
    require_ml_extra("evaluate")
    from streamguard.audit.audit import audit_pipeline
    from streamguard.evaluation.evaluate import evaluate
    from streamguard.store.reader import Store

    if output is not None:
        report_path(output)
    if not (groups := re.fullmatch(r"([0-9]{1,9}), ?([0-9]{1,9})|none", cpcv)):
        raise InputError(f"--cpcv is {cpcv!r}; write the groups and test groups, as in 6,2")
    if (pipeline is None) != (ticks is None):
        raise InputError("--pipeline and --ticks go together")
    if snapshot is not None and source.is_file() and store is None:
        raise InputError("--snapshot is of a store. With a table, give --store too")
    references = {"estimator": estimator, "pipeline": pipeline, "ticks": ticks}
    # What a user's code prints must not get into the JSON.
    with redirect_stdout(sys.stderr):
        model, audit = _estimator(estimator), None
        if pipeline is not None:
            with progress_bar("auditing") as progress:
                audit = audit_pipeline(load_pipeline(pipeline), ticks, seed=seed, progress=progress)
        with progress_bar("fitting") as progress:
            result = evaluate(
                source if source.is_file() else Store(source, snapshot),
                model,
                features=features,
                target=target,
                cost_bps=cost_bps,
                fee_bps=fee_bps,
                latency=latency,
                fills=fills,
                size=size,
                min_trade_share=min_trade_share,
                margin=margin,
                min_days=min_days,
                folds=folds,
                cpcv=(int(groups[1]), int(groups[2])) if groups[1] else None,
                bagged=bagged,
                adapt_to=adapt_to,
                other_trials=other_trials,
                returns=returns,
                embargo=embargo,
                horizon=horizon,
                audit=audit,
                store=None if store is None else Store(store, snapshot),
                trial_log=trial_log,
                seed=seed,
                n_jobs=jobs,
                scheduler=scheduler,
                progress=progress,
                _references={name: value for name, value in references.items() if value},
            )
    if output is not None:
        result.save_report(output)
        note(f"Wrote {output}")
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)
    if any(feature.proof.status == "leaks" for feature in result.findings.features):
        raise SystemExit(1)


def retrain(
    store: Annotated[
        Path, Argument(metavar="STORE", envvar="STREAMGUARD_STORE", help="The store's folder.")
    ],
    fold: Annotated[
        int | None, Option(envvar="STREAMGUARD_FOLD", help="The default is the latest.")
    ] = None,
    models: Annotated[
        Path | None, Option(help="Where to keep them. The default is STORE-models.")
    ] = None,
    as_json: Json = False,
    estimator: Estimator = None,
    seed: Seed = 0,
) -> None:
    """Fit and save a fold's model, and score earlier ones. For `run --on-retrain`."""
    require_ml_extra("retrain")
    from streamguard.evaluation import retrain as retraining
    from streamguard.evaluation.findings_text import optional
    from streamguard.store.reader import Store

    chosen = Store(store).fold(fold)
    folder = models or Path(f"{chosen.store_path}-models")
    with redirect_stdout(sys.stderr):
        scores = retraining.retrain(chosen, folder, _estimator(estimator), seed=seed)
    if chosen.number not in [score.fold for score in scores]:
        note(f"Fold {chosen.number} has too few rows or one class, so it gets no model.")
    if as_json:
        print_json(scores)
        return
    for score in scores:
        print(
            f"fold {score.fold}: AUC {optional(score.auc, '.3f')} on {score.test_rows:,} test rows"
            f"{'' if score.final else ' so far'}; {folder / score.model}"
        )


def _estimator(reference: str | None) -> Any:
    if reference is None:
        return None
    if ":" not in reference:
        raise InputError(
            f"--estimator is {reference!r}; write FILE.py:NAME or MODULE:NAME, such as "
            "sklearn.linear_model:LogisticRegression"
        )
    found = load_object(reference)
    try:
        return found() if callable(found) else found
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"{reference}() failed: {type(error).__name__}: {error}") from None
