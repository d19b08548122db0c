"""An honest verdict on a model: fits, fills, statistics and the rules."""

from importlib.util import find_spec

from streamguard.core.errors import missing_extra


def require_ml_extra(what: str) -> None:
    if not all(find_spec(name) for name in ("jinja2", "lightgbm", "scipy", "sklearn")):
        raise missing_extra(what, "ml")
