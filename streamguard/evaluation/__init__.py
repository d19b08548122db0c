"""An honest verdict on a model: fits, statistics, the rules and the report."""

import os
from importlib.util import find_spec
from pathlib import Path

from streamguard.errors import missing_extra
from streamguard.store.files import output_path


def require_ml_extra(what: str) -> None:
    if not all(find_spec(name) for name in ("jinja2", "lightgbm", "scipy", "sklearn")):
        raise missing_extra(what, "ml")


def report_path(path: str | os.PathLike[str]) -> Path:
    return output_path(path, "report", _is_report)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="streamguard">' in file.read(1000)
