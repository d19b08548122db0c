"""A table's column of times, joined to its dates where it holds only times of day."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import Array, present, to_arrow, to_numpy
from streamguard.core.casting import convert, first_text
from streamguard.core.errors import InputError, RowError, option
from streamguard.core.times import UNITS, format_time, parse_time
from streamguard.ticks import clock_digits
from streamguard.ticks.column_names import column_option
from streamguard.ticks.incomplete_times import at_midnight, has_date, joined, refuse_shortened
from streamguard.ticks.reading_options import ReadingOptions
from streamguard.ticks.time_parser import LOCAL_TIME, TimeParser, is_spreadsheet_day

_DAY = UNITS["d"]
# Read as an epoch number, no time of day in clock digits is later than this.
_LATEST_DIGITS = parse_time("1978-01-01")
_DATES_AGREE_WITHIN = 7 * _DAY  # A trading day may be some days ahead of the calendar.
_QUARTER_HOUR = 15 * UNITS["m"]  # Every zone's midnight is on one.


class TimeColumn:
    """Reads one column, batch after batch."""

    def __init__(self, options: ReadingOptions) -> None:
        unit = options.time_unit
        self._pattern = unit if unit and clock_digits.is_pattern(unit) else None
        self._date, self._is_count = options.date, bool(unit and unit.endswith("-count"))
        unit = None if self._pattern else unit and unit.removesuffix("-count")
        self.parser = TimeParser(unit, options.date_order, options.timezone)
        self.used: set[str] = set()  # the options that made a difference, beside the parser's
        self.written: pa.Array = None  # the latest batch with its dates, before any zone is applied
        self.took_dates = False
        self._digits: clock_digits.ClockDigitsWatch | None = None
        self._counts_from_midnight = self._is_compared = False

    def read(
        self, column: pa.Array, dates: pa.Array | None = None, doubt: bool = False
    ) -> pa.Array:
        """Timestamps in ns and UTC. With `doubt`, numbers are watched for being clock digits."""
        self.written, self.took_dates = column, False
        if pa.types.is_dictionary(column.type):
            column = self.written = column.dictionary_decode()
        if pa.types.is_timestamp(column.type) or column.null_count == len(column):
            times = self.parser.read(column)
        elif pa.types.is_duration(column.type):
            offsets = to_numpy(convert(column, pa.duration("ns"), "a time of day"))
            return self._on_days(offsets, column, dates)
        elif self._pattern and clock_digits.fits(column, self._pattern):
            self.used.add("time_unit")
            self.parser.spelling = f"clock digits, {self._pattern}"
            return self._on_days(clock_digits.read_digits(column, self._pattern), column, dates)
        else:
            refuse_shortened(column)
            if not has_date(column):
                return self._from_times_of_day(column, dates)
            times = self._from_numbers_or_text(column, dates, doubt and not self._is_count)
        if dates is not None and doubt and not (self.took_dates or self._is_compared):
            self._compare(times, dates)
        return times

    def finish(self) -> None:
        """Ask what only the whole column could settle."""
        digits, self._digits = self._digits, None
        if digits and (question := digits.question(self._counts_from_midnight)):
            raise InputError(question)

    def midnights(self, times: Array, rows: Array, in_utc: bool = True) -> Array:
        """Which of these rows of the latest batch are at midnight as written, or else in UTC."""
        if (times[rows] % _QUARTER_HOUR).all():
            return np.zeros(len(rows), bool)
        as_written = at_midnight(self.written.take(to_arrow(rows)))
        return np.asarray(as_written | ((times[rows] % _DAY == 0) & in_utc))

    def _from_numbers_or_text(
        self, column: pa.Array, dates: pa.Array | None, doubt: bool
    ) -> pa.Array:
        is_dated = dates is not None or self._date is not None
        try:
            times = self.parser.read(column)
        except RowError:
            if doubt and (is_dated or not is_spreadsheet_day(column)):
                self._watch_digits(column, is_dated, at_once=True)
            raise
        if not (is_dated or doubt):
            return times
        offsets = to_numpy(times)
        if is_dated and (self._counts_from_midnight or 0 <= offsets.min() <= offsets.max() <= _DAY):
            if doubt:
                self._watch_digits(column, is_dated, at_once=False)
            self._counts_from_midnight, self.parser.has_absolute = True, False
            self.parser.spelling = self.parser.spelling.removeprefix("epoch ") + " since midnight"
            return self._on_days(offsets, column, dates)
        if doubt and offsets[0] < _LATEST_DIGITS and self.parser.spelling.startswith("epoch"):
            self._watch_digits(column, is_dated, at_once=True)
        return times

    def _watch_digits(self, column: pa.Array, is_dated: bool, at_once: bool) -> None:
        """A count from midnight may look like clock digits for a while, so it is asked last."""
        self._digits = self._digits or clock_digits.ClockDigitsWatch(self.parser.unit)
        self._digits.see(column)
        if at_once and (question := self._digits.question(is_dated)):
            raise RowError(0, question) from None

    def _from_times_of_day(self, column: pa.Array, dates: pa.Array | None) -> pa.Array:
        if pa.types.is_time(column.type):
            return self._on_days(to_numpy(column.cast(pa.time64("ns"))), column, dates)
        text = convert(column, pa.string(), "a time")
        if days := re.match("0D|0 days ", first_text(text)):  # a kdb+ or pandas duration
            text = pc.replace_substring(text, days[0], "", max_replacements=1)
        if (offsets := _quick_times_of_day(text)) is not None:
            return self._on_days(offsets, column, dates)
        dates = to_arrow(self._days(dates, len(text)).astype(np.int32), pa.date32())
        self.written = joined(dates, text)
        return self.parser.read(self.written)

    def _on_days(self, offsets: Array, column: pa.Array, dates: pa.Array | None) -> pa.Array:
        if offsets.min() < 0 or offsets.max() > _DAY:
            row = int(np.argmax((offsets < 0) | (offsets > _DAY)))
            raise RowError(row, f"{first_text(column[row:])!r} is not a time within one day")
        local = self._days(dates, len(offsets)) * _DAY + offsets
        self.written = to_arrow(local, LOCAL_TIME, present(column))
        return self.parser.read(self.written)

    def _days(self, dates: pa.Array | None, count: int) -> Array:
        if dates is not None:
            self.took_dates = True
            return self.parser.days(dates)
        if self._date is None:
            raise RowError(
                0, f"it is a time of day. Give {option('date')}, or {column_option('date')}"
            )
        self.used.add("date")
        return np.full(count, parse_time(self._date) // _DAY)

    def _compare(self, times: pa.Array, dates: pa.Array) -> None:
        """A program may have put times of day on a day of its own, such as 1 January 1900."""
        self._is_compared, time = True, int(to_numpy(times[:1])[0])
        try:
            day = int(TimeParser(date_order=self.parser.date_order).days(dates[:1])[0])
        except InputError:  # The column holds something else, such as the days of the week.
            return
        if abs(time - day * _DAY) > _DATES_AGREE_WITHIN and times[:1].null_count == 0:
            raise RowError(
                0,
                f"it reads as {format_time(time)}, but the row's date is {first_text(dates)}. "
                "Write only the time of day there, or give the unit of a count from midnight with "
                f"{option('time_unit')}. If the time is right, leave out the dates with "
                f"{option('without')}",
            )


def _quick_times_of_day(text: pa.Array) -> Array | None:
    """Nanoseconds since midnight, where Arrow's parser takes the times once they have a date."""
    width = len(first_text(text)) + (first_text(text)[1:2] == ":")
    for padding in (0, width):  # Hours before 10 may have one digit.
        # A cast that fails is slow, so it is tried on both ends first.
        with suppress(pa.ArrowInvalid):
            for part in (text[:1], text[-1:], text):
                padded = pc.ascii_lpad(part, padding, "0") if padding else part
                times = pc.binary_replace_slice(padded, 0, 0, "1970-01-01T").cast(LOCAL_TIME)
            return to_numpy(times)
    return None
