"""Features that are added after the kernel, from windows of stored ticks.

These are users' own functions, and expressions that read other symbols or external values.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    Array,
    from_text,
    nan_as_null,
    rows_by_code,
    to_numpy,
    with_columns,
)
from streamguard.core.errors import DamagedStore, FeatureError
from streamguard.core.times import format_time
from streamguard.engine.layout import NEVER
from streamguard.guard.custom_runner import CustomRunner, Series
from streamguard.guard.outside_features import OutsideFeatures
from streamguard.spec.custom import OTHER, TRADE_ARRAYS, CustomFeature, find_code
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.corrections import Arrays
from streamguard.store.tick_windows import TickWindows

Reader = Callable[[str, int, int], Arrays]  # those of one symbol, from a start to before an end


class WindowFeatures:
    def __init__(self, spec: Spec, calendar: Calendar, windows: TickWindows) -> None:
        self._spec, self._windows = spec, windows
        self.names = [name for name in spec.features if name not in spec.kernel_features]
        self._outside = OutsideFeatures(spec, calendar, windows)
        self._custom = CustomFeatures(spec, calendar)

    def added_to(self, samples: pa.Table) -> pa.Table:
        """For samples as the engine gives them. Nothing from their last `t0` on is read."""
        columns = self._readable(samples)
        parts = self._spec.kernel_columns.keys() - self._spec.features.keys()
        samples = samples.select([name for name in samples.column_names if name not in parts])
        return with_columns(samples, **{name: nan_as_null(columns[name]) for name in self.names})

    def _readable(self, samples: pa.Table) -> dict[str, Array]:
        """A sample's features are null if one of its windows reaches into a damaged segment."""
        try:
            return self._computed(samples)
        except DamagedStore:
            self.restart()
            if len(samples) == 1:
                return {name: np.full(1, np.nan) for name in self.names}
        half = len(samples) // 2
        early, late = self._readable(samples[:half]), self._readable(samples[half:])
        return {name: np.concatenate([early[name], late[name]]) for name in early}

    def _computed(self, samples: pa.Table) -> dict[str, Array]:
        columns = self._outside.compute(samples)
        columns |= {name: np.empty(len(samples)) for name in self._spec.code_hashes}
        (positions, symbols), t0 = from_text(samples["symbol"]), to_numpy(samples["t0"])
        for rows in rows_by_code(positions) if self._spec.code_hashes else ():
            found = self._custom.compute(symbols[positions[rows[0]]], t0[rows], self._windows.read)
            for name, values in found.items():
                columns[name][rows] = values
        return columns

    def note_ticks(self, symbol: str, earliest: int) -> None:
        """New ticks may lie behind what has been read, if they break a heartbeat's promise."""
        follower = self._outside.followers.get(symbol)
        if follower is not None and earliest < follower.read_until:
            follower.restart()

    def restart(self) -> None:
        for symbol in self._outside.followers:
            self.note_ticks(symbol, NEVER)


class CustomFeatures:
    def __init__(self, spec: Spec, calendar: Calendar) -> None:
        self._spec, self._calendar = spec, calendar
        self._runners: dict[str, CustomRunner] = {}

    def compute(self, symbol: str, t0: Array, read: Reader) -> dict[str, Array]:
        """Each feature at these times, which are in order."""
        columns: dict[str, Array] = {}
        found: dict[str, Array] = {}  # The columns of one function share its calls.
        for name, digest in self._spec.code_hashes.items():
            custom, column = find_code(name, digest), self._spec.features[name].column
            if digest not in found:
                found[digest] = self._run(name, custom, symbol, t0, read)
            columns[name] = found[digest][:, custom.columns.index(column) if column else 0]
        return columns

    def _run(self, name: str, custom: CustomFeature, symbol: str, t0: Array, read: Reader) -> Array:
        if name not in self._runners:
            self._runners[name] = CustomRunner(name, custom)
        starts = self._calendar.earlier(t0, self._spec.features[name].window or 0)
        streams: dict[str, Arrays] = {}
        series = {}
        for parameter in (name for name in custom.parameters if name != "t0"):
            owner = (custom.other or "") if parameter.startswith(OTHER) else symbol
            column = parameter.removeprefix(OTHER)
            if owner not in streams:
                streams[owner] = read(owner, int(starts[0]), int(t0[-1]))
            clock, given = (
                "trade_time" if column in TRADE_ARRAYS else "time",
                streams[owner][column],
            )
            series[parameter] = Series(
                given[:, : custom.levels] if given.ndim == 2 else given,
                streams[owner][clock],
                parameter.replace(column, clock),
            )
        values = np.empty((len(t0), custom.width))
        if failure := self._runners[name].run(starts, t0, series, values):
            raise FeatureError(
                f"the feature {name!r} failed on {symbol} at "
                f"{format_time(t0[failure.row])}: {failure.problem}"
            )
        values[np.isinf(values)] = np.nan
        return values
