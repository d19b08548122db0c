"""The report: one HTML file with its charts inside it, and no script."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

from streamguard.core.files import output_path


def render(**values: Any) -> str:
    """report.html, filled in with what an evaluation found."""
    from jinja2 import Environment, StrictUndefined

    from streamguard.views import charts  # It needs NumPy, and every command imports this module.

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(charts=charts, **values)


def report_path(path: str | os.PathLike[str]) -> Path:
    return output_path(path, "report", _is_report)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="streamguard">' in file.read(1000)
