"""Running a user's own function on each sample's window of ticks.

The function never gets a view of the ticks, only a copy of the window in a buffer of its own.
"""

from numbers import Real
from typing import Any, NamedTuple

import numba
import numpy as np

from streamguard.core.arrow import Array, frozen
from streamguard.guard.custom_compiler import must_return, sliding_loop, with_bounds_checks
from streamguard.guard.window_buffers import WindowBuffer
from streamguard.spec.custom import CustomFeature

# Samples that are computed again between decoys: the first few, and then one in many.
_FIRST_RECHECKS, _RECHECK_EVERY, _MOST_RECHECKS = 16, 64, 16
_OUTSIDE = "it reads outside its window, in code that has no bounds checks"


class Failure(NamedTuple):
    row: int
    problem: str


class Series(NamedTuple):
    """An array that a function asks for, and the times of its values, which `clock` names."""

    values: Array
    times: Array
    clock: str


class CustomRunner:
    def __init__(self, name: str, custom: CustomFeature) -> None:
        custom.require_unchanged(name)
        self._name, self._custom = name, custom
        self._samples = self._samples_when_unchanged = 0

    def run(
        self, starts: Array, t0: Array, series: dict[str, Series], values: Array
    ) -> Failure | None:
        """Fill in a row of `values` for each window from `starts` to `t0`, which are in order."""
        row = np.zeros(1, np.int64)
        try:
            if self._custom.compiled:
                self._run_compiled(starts, t0, series, values, row)
            else:
                windows = _Windows(self._custom.function, self._custom, starts, t0, series)
                for row[0] in range(len(t0)):
                    values[row[0]] = windows.value(row[0])
        except numba.core.errors.NumbaError as error:
            return Failure(int(row[0]), _why_not_compiled(error, self._custom))
        except Exception as error:
            return Failure(int(row[0]), f"{type(error).__name__}: {error}")
        # State would carry one symbol's last ticks to the next one's first samples. Compiled code
        # cannot change what it names, and hashing is too slow for every batch.
        if not self._custom.compiled and self._samples >= 2 * self._samples_when_unchanged:
            self._custom.require_unchanged(self._name)
            self._samples_when_unchanged = self._samples + len(t0)
        return self._recheck(starts, t0, series, values)

    def _run_compiled(
        self, starts: Array, t0: Array, series: dict[str, Series], values: Array, row: Array
    ) -> None:
        custom = self._custom
        if custom.loop is None:
            function = with_bounds_checks(custom.function)
            clocks = {name: each.clock for name, each in series.items()}
            custom.loop = (
                function,
                sliding_loop(function, custom.parameters, clocks, len(custom.columns)),
            )
        arguments = list({each.clock: frozen(each.times) for each in series.values()}.values())
        for each in series.values():
            room = WindowBuffer(each.values, len(each.values)).room
            arguments += [frozen(each.values), room, frozen(room)]
        custom.loop[1](frozen(t0), frozen(starts), values, row, *arguments)

    def _recheck(
        self, starts: Array, t0: Array, series: dict[str, Series], values: Array
    ) -> Failure | None:
        """Turn into an error what bounds checks cannot see, as in C code or `as_strided`."""
        before, self._samples = self._samples, self._samples + len(t0)
        due = self._samples // _RECHECK_EVERY - before // _RECHECK_EVERY
        count = min(max(due, _FIRST_RECHECKS - before), _MOST_RECHECKS, len(t0))
        if count <= 0:
            return None
        rows, custom = np.linspace(0, len(t0) - 1, count).astype(np.int64), self._custom
        function = custom.loop[0] if custom.compiled else custom.function
        windows = _Windows(function, custom, starts[rows], t0[rows], series)
        for at, row in enumerate(rows.tolist()):
            # Chance or state, which a replay finds, would not follow the decoys every time.
            if any(windows.follows(at, values[row], decoy) for decoy in (1, -1)):
                return Failure(row, _OUTSIDE)
        return None


class _Windows:
    """Calls the function from Python, for one sample at a time."""

    def __init__(
        self,
        function: Any,
        custom: CustomFeature,
        starts: Array,
        t0: Array,
        series: dict[str, Series],
    ) -> None:
        self._function, self._parameters, self._t0 = function, custom.parameters, t0
        self._columns, self._arrays = len(custom.columns), {}
        for name, (values, times, _) in series.items():
            firsts, ends = np.searchsorted(times, starts), np.searchsorted(times, t0)
            buffer = WindowBuffer(values, int((ends - firsts).max()))
            self._arrays[name] = buffer, values, firsts, ends

    def value(self, row: int, decoy: int = 0) -> list[float]:
        given = {"t0": self._t0[row]}
        for name, (buffer, values, firsts, ends) in self._arrays.items():
            given[name] = buffer.holding(values[firsts[row] : ends[row]], decoy)
        value = self._function(*(given[name] for name in self._parameters))
        is_list = (
            self._columns
            and isinstance(value, tuple | list | np.ndarray)
            and getattr(value, "ndim", 1)
        )
        numbers = list(value) if is_list else [value]
        if len(numbers) != (self._columns or 1):
            raise TypeError(f"{must_return(self._columns)}, not {len(numbers)}")
        for number in numbers:
            if not isinstance(number, Real | np.bool_):
                raise TypeError(f"{must_return(self._columns)}, not {type(number).__name__}")
        return list(map(float, numbers))

    def follows(self, row: int, expected: Array, decoy: int) -> bool:
        """Whether the value is another with the decoy, and only then."""
        return all(
            not self._gives(row, expected, decoy) and self._gives(row, expected, 0)
            for _ in range(16)
        )

    def _gives(self, row: int, expected: Array, decoy: int) -> bool:
        try:
            with np.errstate(all="ignore"):
                value = self.value(row, decoy)
        except Exception:
            return False
        return np.array_equal(value, expected, equal_nan=True)


def _why_not_compiled(error: Exception, custom: CustomFeature) -> str:
    if custom.loop is not None and custom.loop[0].signatures:  # Only the loop around it failed.
        return must_return(len(custom.columns))
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    cause = next((line for line in lines if not line.startswith("Failed in")), "")
    return f"numba cannot compile it ({cause[:200]}). compile=False runs it as Python"
