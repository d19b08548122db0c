"""Features that are computed from a window of ticks, and not inside the kernel.

These are users' own functions, and features of other symbols and of external values.
"""

import math
from collections.abc import Callable
from numbers import Real
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np

from streamguard.columns import Array, frozen
from streamguard.custom import (
    DEFINED,
    OTHER,
    TRADE_ARRAYS,
    CustomFeature,
    is_installed,
    missing_code,
)
from streamguard.engine.compiling import kernel
from streamguard.errors import FeatureError
from streamguard.hours import Calendar
from streamguard.spec import Feature, Spec
from streamguard.times import format_time

# A symbol's arrays by the names of `streamguard.custom`, or `value_time`, `value` and `owner`.
Arrays = dict[str, Array]
Reader = Callable[[str, int, int], Arrays]  # those of one name, from a start to before an end
_SAMPLES_AT_ONCE = 1 << 14  # so that their bounds, and the ticks just walked, stay in the cache


class _Failure(NamedTuple):
    row: int
    problem: str


class WindowFeatures:
    def __init__(self, spec: Spec, calendar: Calendar) -> None:
        self._spec, self._calendar = spec, calendar
        self.features = {name: f for name, f in spec.features.items() if not f.in_kernel}

    def compute(self, symbol: str, t0: Array, read: Reader) -> dict[str, Array]:
        """Each feature at these times, which are in order. Nothing from the last on is read."""
        found = {}
        for name, feature in self.features.items():
            starts = self._calendar.earlier(t0, feature.window or feature.max_age or 0)
            if feature.kind == "external":
                series = read(feature.series or name, int(starts[0]), int(t0[-1]))
                found[name] = _latest_value(series, symbol, starts, t0)
            elif feature.kind == "custom":
                found[name] = self._custom(name, feature, symbol, starts, t0, read)
            else:
                found[name] = self._of_other(feature, starts, t0, read)
        return found

    def _of_other(self, feature: Feature, starts: Array, t0: Array, read: Reader) -> Array:
        """A quote that is more than `max_gap` old no longer stands."""
        max_gap = self._spec.label.max_gap
        oldest = int(self._calendar.earlier(starts[0], max_gap))
        quotes = read(feature.symbol or "", oldest, int(t0[-1]))

        def standing(times: Array) -> tuple[Array, Array]:
            at = np.searchsorted(quotes["time"], times) - 1
            return at, (at >= 0) & (quotes["time"][at] >= self._calendar.earlier(times, max_gap))

        if len(quotes["time"]) == 0:
            return np.full(len(t0), np.nan)
        (now, stands), (then, stood), mid = standing(t0), standing(starts), quotes["mid"]
        with np.errstate(all="ignore"):
            if feature.kind == "imbalance":
                bid_size, ask_size = quotes["bid_size"][now], quotes["ask_size"][now]
                values = (bid_size - ask_size) / (bid_size + ask_size)
            elif feature.kind == "spread":
                values = (quotes["ask"][now] - quotes["bid"][now]) / mid[now] * 1e4
            elif feature.kind == "momentum":
                values = mid[now] / mid[then] - 1
            else:
                values = np.empty(len(t0))
                _volatility(mid.copy(), np.maximum(then, 0), now, values)
        return np.where(stands & stood, values, np.nan)

    def _custom(
        self, name: str, feature: Feature, symbol: str, starts: Array, t0: Array, read: Reader
    ) -> Array:
        custom = DEFINED.get(feature.code_sha256 or "")
        if custom is None:
            raise FeatureError(missing_code(name))
        streams: dict[str, Arrays] = {}
        inputs: list[tuple[Array, Array]] = []  # each array that it asks for, and that one's times
        for parameter in (name for name in custom.parameters if name != "t0"):
            owner = (custom.other or "") if parameter.startswith(OTHER) else symbol
            column = parameter.removeprefix(OTHER)
            if owner not in streams:
                streams[owner] = read(owner, int(starts[0]), int(t0[-1]))
            times = streams[owner]["trade_time" if column in TRADE_ARRAYS else "time"]
            inputs.append((frozen(streams[owner][column]), times))
        values, clocks = np.empty(len(t0)), {id(times): times for _, times in inputs}
        for first in range(0, len(t0), _SAMPLES_AT_ONCE):
            part = slice(first, first + _SAMPLES_AT_ONCE)
            bounds = {
                key: (_positions(times, starts[part]), _positions(times, t0[part]))
                for key, times in clocks.items()
            }
            arguments = [each for array, times in inputs for each in (array, *bounds[id(times)])]
            if failure := _run(custom, frozen(t0[part]), values[part], arguments):
                raise FeatureError(
                    f"the feature {name!r} failed on {symbol} at "
                    f"{format_time(t0[first + failure.row])}: {failure.problem}"
                )
        values[np.isinf(values)] = np.nan
        return values


def _run(
    custom: CustomFeature, t0: Array, values: Array, arguments: list[Array]
) -> _Failure | None:
    row = np.zeros(1, np.int64)
    try:
        if custom.loop is None:
            custom.loop = _make_loop(custom)
        custom.loop(t0, values, row, *arguments)
    except numba.core.errors.NumbaError as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        cause = next((line for line in lines if not line.startswith("Failed in")), "")
        if "setitem(array(float64" in str(error):
            return _Failure(0, "it must return one number")
        return _Failure(
            0, f"numba cannot compile it ({cause[:200]}). compile=False runs it as Python"
        )
    except Exception as error:
        return _Failure(int(row[0]), f"{type(error).__name__}: {error}")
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


def _latest_value(series: Arrays, symbol: str, starts: Array, t0: Array) -> Array:
    applies = (series["owner"] == symbol) | (series["owner"] == "")
    times = series["value_time"][applies]
    if len(times) == 0:
        return np.full(len(t0), np.nan)
    at = np.searchsorted(times, t0) - 1
    return np.where((at >= 0) & (times[at] >= starts), series["value"][applies][at], np.nan)


@kernel
def _volatility(mid: Array, first: Array, last: Array, values: Array) -> None:
    # Summed afresh for each window, so that no bit depends on where a batch began.
    for at in range(len(mid) - 1, 0, -1):
        mid[at] = math.log(mid[at] / mid[at - 1]) ** 2
    for row in range(len(values)):
        total = 0.0
        for at in range(first[row] + 1, last[row] + 1):
            total += mid[at]
        values[row] = math.sqrt(total)


def _positions(times: Array, limits: Array) -> Array:
    """`searchsorted` for limits that are in order too, where walking beats halving."""
    first, last = np.searchsorted(times, limits[[0, -1]]).tolist()
    if last - first > 64 * len(limits):
        return np.searchsorted(times, limits)
    positions = np.empty(len(limits), np.int64)
    _walk(frozen(times), frozen(limits), first, positions)
    return positions


@kernel
def _walk(times: Array, limits: Array, at: int, positions: Array) -> None:
    for row in range(len(limits)):
        while at < len(times) and times[at] < limits[row]:
            at += 1
        positions[row] = at
