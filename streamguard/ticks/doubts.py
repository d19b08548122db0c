"""The questions that no single row raises, but a whole table may."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError, option
from streamguard.ticks.empty_sides import EmptySideWatch
from streamguard.ticks.incomplete_times import bars_from_start
from streamguard.ticks.reading_options import ReadingOptions
from streamguard.ticks.running_totals import RunningTotalWatch
from streamguard.ticks.time_column import TimeColumn


class _MidnightWatch:
    """Sees whether every time is a midnight, as dates are once a program has typed them."""

    def __init__(self) -> None:
        self.days: set[int] | None = set()  # up to two of them; None after any other time

    def see(self, clock: TimeColumn, times: Array, rows: Array | None) -> None:
        if self.days is not None:
            first = np.zeros(1, np.int64) if rows is None else rows[:1]
            if clock.midnights(times, first).all():
                rows = np.arange(len(times)) if rows is None else rows
                if clock.midnights(times, rows).all():
                    found = {int(times[rows].min()), int(times[rows].max())}
                    self.days = set(sorted(self.days | found)[:2])
                    return
            self.days = None


class Doubts:
    def __init__(self, options: ReadingOptions, is_file: bool) -> None:
        self._options, self._is_file = options, is_file
        self.used: set[str] = set()  # the options that answered one
        self._sides, self._totals = EmptySideWatch(), RunningTotalWatch()
        self._known_at, self._times = _MidnightWatch(), _MidnightWatch()
        self._fewest_days = 2

    def see_known_at(self, clock: TimeColumn, times: Array) -> None:
        self._known_at.see(clock, times, None)
        self.used.update(["midnight"] if self._known_at.days else [])

    def see_times(
        self, clock: TimeColumn, times: Array, rows: Array | None, may_be_dates: bool
    ) -> None:
        if self._is_file:
            self._fewest_days = 1 if may_be_dates else 2
            self._times.see(clock, times, rows)
            self.used.update(["midnight"] if self._times.days else [])

    def see(self, ticks: pa.Table) -> None:
        names = ticks.column_names
        if "bid" in names:
            self.used.add("empty_side")
            self._sides.see(ticks, zero_withdraws=self._options.venues is not None)
        if "size" in names:
            self.used.add("sizes")
            if self._options.sizes is None:
                self._totals.see(ticks)

    def finish(self) -> None:
        if self._options.empty_side != "missing":
            self._sides.finish(were_carried=self._options.empty_side == "unchanged")
        self._totals.finish()
        if self._options.midnight:
            return
        confirm = f"If they truly are of each day's first instant, give {option('midnight', True)}"
        # One push may hold only the midnight's value of a series that has many more.
        if len(self._known_at.days or ()) >= (1 if self._is_file else 2):
            raise InputError(
                "every 'known_at' is at midnight, so they may be dates, and too early. Give the "
                f"time of day at which each value became known. {confirm}"
            )
        if len(self._times.days or ()) >= self._fewest_days:
            raise InputError(
                "every time is at midnight, so they may be dates with no time of day, and each "
                f"day's prices would be known from its start. For daily rows give "
                f"{bars_from_start('1d')}. {confirm}"
            )
