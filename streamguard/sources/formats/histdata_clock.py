"""Which clock a HistData file keeps in summer.

The vendor states UTC-5 all year, but its files are reported to follow New York's daylight saving
until 2018, and Europe's dates since. The three agree in winter. In summer a file shows which it
keeps, because the week opens on Sunday and closes on Friday at fixed hours in New York.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError, option
from streamguard.core.times import UNITS

_DAY, _HOUR = UNITS["d"], UNITS["h"]
_NEW_YORK = "America/New_York"
# Each clock, and the zone on whose dates it goes from UTC-5 to UTC-4.
_CLOCKS = {"UTC-05:00": "UTC", _NEW_YORK: _NEW_YORK, "Zurich less 6 hours": "Europe/Zurich"}
_CURRENCY = "(AUD|CAD|CHF|CZK|DKK|EUR|GBP|HKD|HUF|JPY|MXN|NOK|NZD|PLN|SEK|SGD|TRY|USD|ZAR)"
_OPENING_HOURS = {rf"{_CURRENCY}\W?{_CURRENCY}": 17, rf"XA[UG]\W?{_CURRENCY}": 18}
_CLOSING_HOUR = 17
_SLACK = 5 * UNITS["m"]  # between the hour and the week's first or last tick
_FRIDAY, _SUNDAY = 1, 3  # Day 0 was a Thursday.


class HistDataClock:
    """Rules out clocks as the weeks go by, and reads `ahead` only while those left disagree."""

    def __init__(self, symbol: str, ahead: Iterator[Array]) -> None:
        hours = (h for name, h in _OPENING_HOURS.items() if re.fullmatch(name, symbol.upper()))
        self._opening_hour = next(hours, None)
        self._possible = list(_CLOCKS)
        self._ahead = self._watch(ahead)
        self._latest = 0

    @property
    def zone(self) -> str:
        return self._possible[0]

    def as_utc(self, times: Array) -> Array:
        self._learn(np.append(self._latest, times))
        self._latest = int(times[-1])
        days = times // _DAY
        starts = np.flatnonzero(np.diff(days, prepend=days[0] - 1))
        hours = [4 if self._is_summer(day) else 5 for day in days[starts].tolist()]
        return times + np.repeat(np.array(hours) * _HOUR, np.diff(starts, append=len(times)))

    def finish(self) -> None:
        self._learn(np.array([self._latest, 0]))

    def _is_summer(self, day: int) -> bool:
        while len(answers := {_saves_daylight(clock, day) for clock in self._possible}) > 1:
            if not next(self._ahead, False):
                raise _unknown_clock(f"no weekend in the file shows which holds on {_date(day)}")
        return answers.pop()

    def _watch(self, batches: Iterator[Array]) -> Iterator[bool]:
        latest = 0
        for times in batches:
            self._learn(np.append(latest, times))
            latest = int(times[-1])
            yield True
        self._learn(np.array([latest, 0]))
        yield True

    def _learn(self, times: Array) -> None:
        """From the ticks on either side of each change of day."""
        for at in np.flatnonzero(np.diff(times // _DAY)):
            earlier, later = int(times[at]), int(times[at + 1])
            if 0 not in (earlier, later) and later < earlier:
                continue
            day, time = divmod(earlier, _DAY)
            late_by = time - (_CLOSING_HOUR - 1) * _HOUR  # on the close at UTC-5
            if day % 7 == _FRIDAY and _SLACK <= late_by < _HOUR + _SLACK:
                self._keep(day, is_summer=True)
            # An early close may be the instrument's own, or the end of a file that was cut.
            elif day % 7 == _FRIDAY and abs(late_by) < _SLACK and later and self._opening_hour:
                self._keep(day, is_summer=False)
            day, time = divmod(later, _DAY)
            if day % 7 == _SUNDAY and self._opening_hour is not None:
                late_by = time - self._opening_hour * _HOUR
                if -_HOUR - _SLACK <= late_by < _SLACK:
                    self._keep(day, is_summer=late_by >= -_SLACK)

    def _keep(self, day: int, is_summer: bool) -> None:
        if _saves_daylight(_NEW_YORK, day):
            self._possible = [c for c in self._possible if _saves_daylight(c, day) == is_summer]
            if not self._possible:
                raise _unknown_clock(f"the weekend at {_date(day)} does not fit the others")


def _saves_daylight(clock: str, day: int) -> bool:
    noon = datetime(1970, 1, 1, 12, tzinfo=UTC) + timedelta(days=day)
    return bool(noon.astimezone(ZoneInfo(_CLOCKS[clock])).dst())


def _date(day: int) -> str:
    return str(np.datetime64(day, "D"))


def _unknown_clock(cause: str) -> InputError:
    return InputError(
        f"HistData states UTC-5 all year, but many of its files follow daylight saving, and "
        f"{cause}. Use the vendor's files of whole months, or give {option('timezone', _NEW_YORK)} "
        f"if the vendor's currency ticks end at 17:00 on that Friday, or "
        f"{option('timezone', 'UTC-05:00')} if at 16:00"
    )
