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
    "ingest": "ingesting",
    "live_features": "live.features",
    "open": "store.reader",
    "rebuild": "rebuilding",
    "verify": "proof.verify",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'streamguard' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamguard.{_PUBLIC[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(_PUBLIC)
