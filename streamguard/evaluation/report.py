"""The report: one HTML file with its charts inside it, and no script."""

from importlib.resources import files
from typing import TYPE_CHECKING

from jinja2 import Environment, StrictUndefined

from streamguard import __version__
from streamguard.evaluation import charts, summary

if TYPE_CHECKING:
    from streamguard.evaluation.outcome import Evaluation


def render(evaluation: "Evaluation") -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        found=evaluation.findings,
        decision=evaluation.decision,
        exhibits=evaluation.exhibits,
        charts=charts,
        words=summary,
        version=__version__,
    )
