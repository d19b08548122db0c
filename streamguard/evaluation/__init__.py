"""An honest verdict on a model: fits, statistics, the rules and the report."""

import os
from importlib.util import find_spec
from pathlib import Path

from streamguard.errors import InputError, missing_extra


def require_ml_extra(what: str) -> None:
    if not all(find_spec(name) for name in ("jinja2", "lightgbm", "scipy", "sklearn")):
        raise missing_extra(what, "ml")


def report_path(path: str | os.PathLike[str]) -> Path:
    if not Path(path).parent.is_dir() or Path(path).is_dir():
        raise InputError(f"cannot write the report {path}: name a file in a folder that exists")
    return Path(path)
