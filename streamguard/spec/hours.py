"""Trading hours, and the trading clock that the engine runs on when a spec has them.

On that clock each trading day takes 24 hours, keeps its local time of day, and is followed at
once by the next. So a horizon of "2d" is a constant there, across weekends, holidays and changes
of daylight saving.
"""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, make_table, to_arrow, to_numpy
from streamguard.core.errors import InputError, missing_extra, suggestion
from streamguard.core.times import SECOND, UNITS
from streamguard.spec.spec import WEEKDAYS, Hours

_DAY = UNITS["d"]
_FIRST_DAY, _YEARS_AHEAD = date(1990, 1, 1), 15
_FAR = 1 << 62
# A bar or an auction stamped with the close belongs to the session, and so does a sample on it.
_MOMENT = UNITS["us"]


class Calendar:
    """Without sessions the market never closes, and both clocks are the same.

    Each method takes one time or an array of them.
    """

    def __init__(self, sessions: pa.Table | None = None) -> None:
        self.sessions = sessions
        if sessions is not None:
            self._column = {name: to_numpy(sessions[name]) for name in sessions.column_names}

    def _at(self, key: str, times: Any) -> Any:
        """The session that each time is in or after. The first, empty one is before all others."""
        starts = self._column[key][1:]
        if np.size(times) < 1000:
            return np.searchsorted(starts, times, side="right")
        # A batch spans few sessions, and searching only those is several times faster.
        first, last = np.searchsorted(starts, [times.min(), times.max()], side="right")
        if first == last:
            return first
        return first + np.searchsorted(starts[first:last], times, side="right")

    def to_trading(self, times: Any) -> Any:
        if self.sessions is None:
            return times
        at, column = self._at("opens", times), self._column
        return np.minimum(times - column["shift"][at], column["next_trading_open"][at] - 1)

    def to_wall(self, times: Any) -> Any:
        if self.sessions is None:
            return times
        at, column = self._at("trading_open", times), self._column
        return np.minimum(times + column["shift"][at], column["next_open"][at] - 1)

    def is_closed(self, times: Array) -> Array:
        return times >= self._column["closes"][self._at("opens", times)]

    def later(self, times: Any, duration: int) -> Any:
        """`duration` later, not counting days without trading."""
        return self._moved(times, int(duration), np.maximum)

    def earlier(self, times: Any, duration: int) -> Any:
        return self._moved(times, -int(duration), np.minimum)

    def _moved(self, times: Any, by: int, further: np.ufunc) -> Any:
        if self.sessions is None:
            return times + by
        return further(times + by, self.to_wall(self.to_trading(times) + by))

    def for_kernel(self) -> Array:
        """For each session on the trading clock: its close, and all the closed time before it."""
        if self.sessions is None:
            return np.array([[np.iinfo(np.int64).max, 0]])
        closes = self._column["closes"] - self._column["shift"]
        return np.stack([closes, self._column["closed_before"]], axis=1)


def list_sessions(hours: Hours, with_closing_prints: bool = False) -> pa.Table:
    """The sessions that a new store keeps, so that no later calendar can change its samples."""
    last = date(datetime.now(UTC).year + _YEARS_AHEAD, 12, 31)
    zone, days = _exchange_days(hours.calendar, last) if hours.calendar else _own_days(hours, last)
    holidays = set(hours.holidays)
    if hours.whole_days:
        midnights = (
            (day, [_instant(day + timedelta(n), time(), zone) for n in (0, 1)]) for day, _ in days
        )
        days = [(day, [(start + _MOMENT, end + _MOMENT)]) for day, (start, end) in midnights]
    elif with_closing_prints:
        days = [(day, [(start, end + _MOMENT) for start, end in spans]) for day, spans in days]
    rows = [
        (opens, closes, _instant(day, time(12), zone) - _DAY // 2 - number * _DAY)
        for number, (day, spans) in enumerate(d for d in days if d[0].isoformat() not in holidays)
        for opens, closes in spans
        if opens < closes
    ]
    # Two empty sessions stand for all the time before the first and after the last.
    rows = [(-_FAR, -_FAR, rows[0][2]), *rows, (_FAR, _FAR, rows[-1][2])]
    opens, closes, shift = np.array(rows).T
    trading_open = np.maximum.accumulate(opens - shift)
    next_trading_open = np.append(trading_open[1:], _FAR + _FAR // 2)
    closes = np.minimum(closes, next_trading_open + shift)  # A day of 25 hours loses its last.
    closed = next_trading_open - (closes - shift)
    if with_closing_prints and not hours.whole_days:
        closed += _MOMENT  # Or minute bars would be more than a minute apart overnight.
    columns = {
        "opens": opens,
        "closes": closes,
        "next_open": np.append(opens[1:], _FAR + _FAR // 2),
        "shift": shift,
        "trading_open": trading_open,
        "next_trading_open": next_trading_open,
        "closed_before": np.concatenate([[0, 0], np.cumsum(closed[1:-1])]),
    }
    return make_table({name: to_arrow(values) for name, values in columns.items()})


Days = list[tuple[date, list[tuple[int, int]]]]


def _instant(day: date, clock: time, zone: ZoneInfo) -> int:
    return int(datetime.combine(day, clock, zone).timestamp()) * SECOND


def _own_days(hours: Hours, last: date) -> tuple[ZoneInfo, Days]:
    assert hours.timezone and hours.open and hours.close
    zone = ZoneInfo(hours.timezone)
    opens, closes = time.fromisoformat(hours.open), time.fromisoformat(hours.close)
    # A session that runs past midnight belongs to the day on which it closes.
    before = timedelta(days=int(closes <= opens))
    days = (_FIRST_DAY + timedelta(days=n) for n in range((last - _FIRST_DAY).days))
    return zone, [
        (day, [(_instant(day - before, opens, zone), _instant(day, closes, zone))])
        for day in days
        if WEEKDAYS[day.weekday()] in (hours.days or WEEKDAYS[:5])
    ]


def _exchange_days(name: str, last: date) -> tuple[ZoneInfo, Days]:
    try:
        import exchange_calendars
    except ImportError:
        raise missing_extra("hours.calendar", "calendars") from None
    names = exchange_calendars.get_calendar_names()
    if name not in names:
        hint = suggestion(name, [known.lower() for known in names]).upper().capitalize()
        raise InputError(f"hours.calendar: unknown calendar {name!r}. {hint}")
    kind = type(exchange_calendars.get_calendar(name))
    earliest, latest = kind.bound_min(), kind.bound_max()
    first = _FIRST_DAY if earliest is None else max(_FIRST_DAY, earliest.date())
    calendar = kind(start=first, end=last if latest is None else min(last, latest.date()))
    names = ("opens", "break_starts", "break_ends", "closes")
    edges = (getattr(calendar, f"{edge}_nanos").tolist() for edge in names)
    days: Days = []
    for day, opens, pause, resume, closes in zip(calendar.sessions.date, *edges, strict=True):
        has_break = opens < pause < resume < closes
        days.append((day, [(opens, pause), (resume, closes)] if has_break else [(opens, closes)]))
    return calendar.tz, days
