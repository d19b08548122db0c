"""Features that are computed from a window of ticks, and not inside the kernel.

These are users' own functions, and features of other symbols and of external values.
"""

import math
from collections.abc import Callable

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import FeatureError
from streamguard.core.jit import kernel
from streamguard.core.times import format_time
from streamguard.guard.custom_runner import CustomRunner, Series
from streamguard.spec.custom import OTHER, TRADE_ARRAYS, find_code
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Feature, Spec

# A symbol's arrays by the names of `spec.custom`, or `value_time`, `value` and `owner`.
Arrays = dict[str, Array]
Reader = Callable[[str, int, int], Arrays]  # those of one name, from a start to before an end


class WindowFeatures:
    def __init__(self, spec: Spec, calendar: Calendar) -> None:
        self._spec, self._calendar = spec, calendar
        self.features = {name: f for name, f in spec.features.items() if not f.in_kernel}
        self._runners: dict[str, CustomRunner] = {}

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
        custom = find_code(name, feature.code_sha256 or "")
        if name not in self._runners:
            self._runners[name] = CustomRunner(name, custom)
        streams: dict[str, Arrays] = {}
        series = {}
        for parameter in (name for name in custom.parameters if name != "t0"):
            owner = (custom.other or "") if parameter.startswith(OTHER) else symbol
            column = parameter.removeprefix(OTHER)
            if owner not in streams:
                streams[owner] = read(owner, int(starts[0]), int(t0[-1]))
            clock = "trade_time" if column in TRADE_ARRAYS else "time"
            series[parameter] = Series(
                streams[owner][column], streams[owner][clock], parameter.replace(column, clock)
            )
        values = np.empty(len(t0))
        if failure := self._runners[name].run(starts, t0, series, values):
            raise FeatureError(
                f"the feature {name!r} failed on {symbol} at "
                f"{format_time(t0[failure.row])}: {failure.problem}"
            )
        values[np.isinf(values)] = np.nan
        return values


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
