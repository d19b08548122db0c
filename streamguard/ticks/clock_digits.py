"""Times of day written as bare digits, such as 93000123 for 09:30:00.123."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import Array, to_numpy
from streamguard.core.casting import convert, first_text
from streamguard.core.errors import RowError, option
from streamguard.core.times import SECOND, UNITS, format_time
from streamguard.ticks.time_parser import split_decimals

_PATTERN = re.compile(r"HHMM(SS(f{1,9})?)?", re.IGNORECASE)
_USUAL = {
    "HHMMSS": "s",
    "HHMMSSfff": "ms",
    "HHMMSSffffff": "us",
    "HHMMSSfffffffff": "ns",
    "HHMMSSff": None,
    "HHMM": None,
}


def is_pattern(unit: str) -> bool:
    return _PATTERN.fullmatch(unit) is not None


def fits(column: pa.Array, pattern: str) -> bool:
    """Whether a column starts with a number that has no more digits than the pattern."""
    return re.fullmatch(rf"\d{{1,{len(pattern)}}}([.,]\d+)?", first_text(column)) is not None


def read_digits(column: pa.Array, pattern: str) -> Array:
    """Nanoseconds since midnight."""
    numbers, billionths = _numbers(column)
    offsets, valid = _as_clock(numbers, len(pattern))
    if not valid.all():
        row = int(valid.argmin())
        raise RowError(row, f"{numbers[row]} is not a time of day in the form {pattern}")
    return offsets + billionths // 10 ** max(len(pattern) - 6, 0)


def _numbers(column: pa.Array) -> tuple[Array, Array | int]:
    if pa.types.is_integer(column.type):
        return to_numpy(convert(column, pa.int64(), "a time")), 0
    text = pc.utf8_trim_whitespace(convert(column, pa.string(), "a time"))
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        return to_numpy(convert(text, pa.int64(), "a time")), 0
    whole_parts, billionths = split_decimals(text)
    return to_numpy(whole_parts), billionths


def _as_clock(numbers: Array, width: int) -> tuple[Array, Array]:
    """Nanoseconds since midnight, and whether each number is a time of day at all."""
    scale = 10 ** max(width - 6, 0)
    whole = numbers // scale
    fraction, whole = numbers - whole * scale, whole * 100 if width < 6 else whole
    hours, hours_and_minutes = whole // 10_000, whole // 100
    minutes, seconds = hours_and_minutes - hours * 100, whole - hours_and_minutes * 100
    valid = (numbers >= 0) & (hours < 24) & (minutes < 60) & (seconds < 60)
    return ((hours * 60 + minutes) * 60 + seconds) * SECOND + fraction * (SECOND // scale), valid


class ClockDigitsWatch:
    """Sees whether every number of a column, batch after batch, could be clock digits."""

    def __init__(self, unit: str | None) -> None:
        self._unit, self._largest = unit, 0
        self._patterns = list(_USUAL)

    def see(self, column: pa.Array) -> None:
        if self._patterns and not fits(column, max(self._patterns, key=len)):
            self._patterns = []
        for part in (column[:1000], column):  # Most counts give themselves away at once.
            if self._patterns:
                numbers, _ = _numbers(part)
                self._largest = max(self._largest, int(numbers.max()))
                self._patterns = [p for p in self._patterns if _as_clock(numbers, len(p))[1].all()]

    def question(self, has_date: bool) -> str | None:
        """What to ask, if the numbers so far may be clock digits."""
        for pattern in self._patterns:
            offset = int(_as_clock(np.array([self._largest]), len(pattern))[0][0])
            # Any small number is a time in the first hour, if it is given enough decimals.
            is_meant = has_date and self._unit is not None and self._unit == _USUAL[pattern]
            if offset >= (UNITS["m"] if is_meant else UNITS["h"]):
                return (
                    f"every number in it may be clock digits, such as {self._largest} for "
                    f"{format_time(offset)[11:-1]}. If so, give {option('time_unit', pattern)}"
                    + f" and {option('date')}" * (not has_date)
                    + ". If they count time, give the unit of the count, as in "
                    + option("time_unit", f"{self._unit or 'ms'}-count")
                )
        return None
