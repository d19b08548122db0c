"""Running a user's own function on each sample's window of ticks."""

from collections.abc import Callable
from numbers import Real
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np

from streamguard.core.arrow import Array, frozen
from streamguard.spec.custom import (
    CustomFeature,
    is_installed,
)


class Failure(NamedTuple):
    row: int
    problem: str


def run_custom(
    custom: CustomFeature, t0: Array, values: Array, arguments: list[Array]
) -> Failure | None:
    row = np.zeros(1, np.int64)
    try:
        if custom.loop is None:
            custom.loop = _make_loop(custom)
        custom.loop(t0, values, row, *arguments)
    except numba.core.errors.NumbaError as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        cause = next((line for line in lines if not line.startswith("Failed in")), "")
        if "setitem(array(float64" in str(error):
            return Failure(0, "it must return one number")
        return Failure(
            0, f"numba cannot compile it ({cause[:200]}). compile=False runs it as Python"
        )
    except Exception as error:
        return Failure(int(row[0]), f"{type(error).__name__}: {error}")
    return None


def _make_loop(custom: CustomFeature) -> Callable[..., None]:
    """A loop over samples that slices just the arrays which the function asks for."""
    arrays = [name for name in custom.parameters if name != "t0"]
    # A Python function gets copies, since a view would lead back to the whole array.
    window = (
        "{0}[{0}_start[n]:{0}_stop[n]]" if custom.compiled else "own({0}[{0}_start[n]:{0}_stop[n]])"
    )
    call = ", ".join("t0[n]" if name == "t0" else window.format(name) for name in custom.parameters)
    source = (  # Only names from the fixed list of parameters get into this text.
        f"def loop(t0, values, row, {''.join(f'{a}, {a}_start, {a}_stop, ' for a in arrays)}):\n"
        "    for n in range(len(t0)):\n"
        "        row[0] = n\n"
        f"        values[n] = function({call})\n"
    )
    scope: dict[str, Any] = {
        "own": lambda window: frozen(window.copy()),
        "function": lambda *a: _one_number(custom.function(*a)),
    }
    if custom.compiled:
        scope["function"] = _compiled(custom.function)
    exec(source, scope)
    loop: Callable[..., None] = (
        numba.njit(scope["loop"], nogil=True) if custom.compiled else scope["loop"]
    )
    return loop


def _compiled(function: Any) -> Any:
    """With bounds checks, also in its helpers, or reading past a window's end would see ahead."""
    function = getattr(function, "py_func", function)
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        helper = getattr(scope.get(name), "py_func", scope.get(name))
        if isinstance(helper, FunctionType) and helper is not function and not is_installed(helper):
            scope[name] = _compiled(helper)
    copy = FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, function.__closure__
    )
    return numba.njit(copy, boundscheck=True, error_model="numpy")


def _one_number(value: Any) -> float:
    if not isinstance(value, Real | np.bool_):
        raise TypeError(f"it must return one number, not {type(value).__name__}")
    return float(value)
