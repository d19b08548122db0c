"""A leakage guard for tick data: live labels, purged folds and certified training sets."""

import sys
from types import ModuleType
from typing import Any

import lazy_loader

__version__ = "0.1.0"

# Loaded on first use, so that a program that only reads a store never pays for numba.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` must work without the extra `ml`.
__all__ = [name for name in _names if not name.startswith(("SequentialBagging", "retrain"))]


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the package `ingest`, `verify` or `audit` would hide the function of that name.
        if not (name in _names and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
