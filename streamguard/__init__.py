"""A leakage guard for tick data: live labels, purged folds and certified training sets."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that a program that only reads a store never pays for numba.
_PUBLIC = {
    "DamagedStore": "errors",
    "Fold": "store.folds",
    "Guard": "guard",
    "InputError": "errors",
    "Publisher": "live.publisher",
    "Spec": "spec",
    "Store": "store.reader",
    "StreamguardError": "errors",
    "TrainingSet": "store.training",
    "TickReader": "ticks",
    "FeatureError": "errors",
    "audit": "proof.audit",
    "feature": "custom",
    "ingest": "ingesting",
    "live_features": "live.features",
    "open": "store.reader",
    "rebuild": "rebuilding",
    "verify": "proof.verify",
    # A verdict on a model.
    "Evaluation": "evaluation.outcome",
    "cscv": "evaluation.selection",
    "deflated_sharpe_ratio": "evaluation.selection",
    "evaluate": "evaluation.evaluating",
    "expected_max_sharpe": "evaluation.selection",
    "minimum_track_record": "evaluation.selection",
    "probabilistic_sharpe_ratio": "evaluation.selection",
    "probability_of_backtest_overfitting": "evaluation.selection",
    "retrain": "evaluation.retraining",
    "simulate_desk": "evaluation.desk",
    # Validation on anyone's labels.
    "AdaptiveCombinatorialPurgedCV": "validation.combinatorial",
    "CombinatorialPurgedCV": "validation.combinatorial",
    "LabelWeights": "validation.weights",
    "PurgedKFold": "validation.splitters",
    "SequentialBaggingClassifier": "validation.bagging",
    "SequentialBaggingRegressor": "validation.bagging",
    "Split": "validation.purging",
    "WalkForward": "validation.splitters",
    "audit_split": "validation.auditing",
    "audit_splitter": "validation.auditing",
    "bootstrap_probabilities": "validation.bootstrap",
    "concurrency": "validation.weights",
    "effective_sample_size": "validation.weights",
    "exclusive_share": "validation.weights",
    "exponential_decay": "validation.weights",
    "linear_decay": "validation.weights",
    "purge": "validation.purging",
    "purged_split": "validation.purging",
    "purged_tail": "validation.purging",
    "return_attribution": "validation.weights",
    "sample_weights": "validation.weights",
    "sequential_bootstrap": "validation.bootstrap",
    "suggest_embargo": "validation.embargo",
    "triple_barrier": "validation.labelling",
    "uniqueness": "validation.weights",
}
# `import *` must work without the extra that these modules need.
_NEED_ML = ("validation.bagging", "evaluation.retraining")
__all__ = [name for name, module in _PUBLIC.items() if module not in _NEED_ML]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'streamguard' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamguard.{_PUBLIC[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(_PUBLIC)
