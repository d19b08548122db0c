"""A column of times, however it is written, as int64 nanoseconds in UTC."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import (
    TIME,
    Array,
    from_text,
    present,
    to_arrow,
    to_numpy,
    whole,
)
from streamguard.core.casting import convert, first_failing_row, first_text, shown
from streamguard.core.errors import InputError, RowError, option, suggestion
from streamguard.core.times import EARLIEST, LATEST, SECOND, UNITS
from streamguard.ticks.fields import words_of

EPOCH_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
LOCAL_TIME = pa.timestamp("ns")  # on the clock of a zone that is named elsewhere
DATE_ORDERS = ("dmy", "mdy")
# An epoch number shows its unit by its size, if it stands for a year from 1973 to 2200.
_EARLIEST_INFERRED = 10**8 * SECOND

NUMERAL = r"[-+]?\d*[.,]?\d+\.?([eE][-+]?\d+)?"
_SPELLED_TIME = (
    r"(?i)^(?P<date>.+?)(?:[T ,_D]+(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:(?P<mark>[.,:])(?P<fraction>\d{1,9})0*)?)?\s*(?P<half>[AP]M)?"
    r"\s*(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)?)?$"
)
_COMPACT_TIME = (
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
    r"(?:\d{4}|\d{6}|\d{9}|[T _-]\d\d:?\d\d(?::?\d\d[.:]?\d{0,9})?)?"
)
_SPREADSHEET_DAYS = range(25_569, 73_051)  # 1970 to 2100
_ISO_DIGITS = b"0000-00-00T00:00:00.000000000"
_FIXED_ZONE = r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?"
_DATE_FORMATS: tuple[str, ...] = (
    "%Y %m %d",
    "%Y%m%d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %y",
)
_DATE_FORMATS += ("%d%b%Y",)
_YEAR_FIRST = r"\d{4}([-./])\d\d\1\d\d[DT _]\d\d:\d\d.*"


@dataclass
class TimeParser:
    """Reads one time column, batch after batch. What one batch settles holds for the rest."""

    unit: str | None = None
    date_order: str | None = None
    zone: str | None = None  # of times that carry no offset; None is UTC
    one_unit: bool = False  # Refuse what looks like another unit, even though `unit` is given.
    spelling: str = "timestamps"  # in words, how the column was written
    zone_used: str = "UTC"
    has_local: bool = False  # Some times had no offset.
    has_absolute: bool = False  # Some had an offset, or were epoch numbers.
    used: set[str] = field(default_factory=set)  # the options that made a difference
    _inferred_unit: str | None = None

    def __post_init__(self) -> None:
        for name, value, choices in (
            ("time unit", self.unit, tuple(EPOCH_UNITS)),
            ("date order", self.date_order, DATE_ORDERS),
        ):
            if value is not None and value not in choices:
                raise InputError(f"unknown {name} {value!r}. {suggestion(value, choices)}")
        if self.zone is not None and _offset(self.zone, whole_text=True) is None:
            try:
                ZoneInfo(_named_zone(self.zone)[0])
            except (KeyError, ValueError, OSError):
                raise InputError(
                    f"unknown time zone {self.zone!r}. Name one like America/New_York or UTC-05:00"
                ) from None

    def read(self, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        """Timestamps in ns and UTC. Nulls stay null."""
        column = whole(column)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if column.null_count == len(column):
            return pa.nulls(len(column), TIME)
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            times = self._from_timestamps(column)
        elif pa.types.is_integer(column.type) and not self.is_compact(column):
            times = self._from_epoch(convert(column, pa.int64(), "a time"))
        else:
            times = self._from_text(convert(column, pa.string(), "a time"))
        values = to_numpy(times)
        if values.min() < EARLIEST or values.max() > LATEST:
            row = int(np.argmax((values < EARLIEST) | (values > LATEST)))
            raise RowError(row, f"the time {shown(column, row)} is not between 1900 and 2200")
        return times

    def days(self, column: pa.Array) -> Array:
        """Days since the epoch, from a column of dates."""
        if column.null_count:
            raise RowError(int(present(column).argmin()), "its date is empty")
        if pa.types.is_timestamp(column.type):
            column = pc.local_timestamp(column)
        if pa.types.is_temporal(column.type):
            return to_numpy(convert(column, pa.date32(), "a date")).astype(np.int64)
        positions, words = words_of(column)
        days = self._days([re.sub(r"[T ]0?0:00.*|(?<=^\d{8})\.0$", "", word) for word in words])
        if None in days and (wrong := np.array([d is None for d in days])[positions]).any():
            row = int(wrong.argmax())
            raise RowError(row, f"its date {shown(column, row)} is not one like 2024-05-01")
        return np.array([day or 0 for day in days])[positions]

    def _note_local(self) -> None:
        self.has_local, self.zone_used = True, self.zone or "UTC, since the times have no offset"
        self.used.add("timezone")

    def is_compact(self, column: pa.Array) -> bool:
        """Digits such as 202405011600 are a date, unless the column is known to be epoch time."""
        is_epoch = self.unit or self._inferred_unit
        return not is_epoch and re.fullmatch(_COMPACT_TIME, first_text(column)) is not None

    def _from_timestamps(self, column: pa.Array) -> pa.Array:
        if getattr(column.type, "tz", None) is not None:
            self.has_absolute = True
        else:
            self._note_local()
            if self.zone is not None:
                return self._localized(convert(column, pa.timestamp("ns"), "a time"))
        return convert(column, TIME, "a time between 1900 and 2200")

    def _localized(self, naive: pa.Array) -> pa.Array:
        values, valid = to_numpy(naive), present(naive) if naive.null_count else None
        zone, ahead = _named_zone(str(self.zone))
        values = values - ahead if ahead else values
        if (offset := _steady_offset(zone, values)) is not None:
            return to_arrow(values - offset, TIME, valid)

        def localize(part: pa.Array) -> pa.Array:
            return pc.assume_timezone(part, zone).cast(TIME)

        shifted = to_arrow(values, LOCAL_TIME, valid)
        try:
            return localize(shifted)
        except pa.ArrowInvalid:
            row = first_failing_row(shifted, localize)
            raise RowError(
                row,
                f"{shown(naive, row)} is not one instant in {self.zone}, because the clocks "
                "change then. Write the times with their offset",
            ) from None

    def _from_epoch(self, column: pa.Array, billionths: Array | int = 0) -> pa.Array:
        valid = present(column) if column.null_count else None
        values = to_numpy(column)
        if valid is not None:
            values = np.where(valid, values, values[valid.argmax()])
        unit = self.unit or self._inferred_unit or _unit_of(int(values[0]))
        if unit is None:
            raise RowError(0, _unknown_unit(int(values[0])))
        size = UNITS[unit]
        lowest = EARLIEST if self.unit else _EARLIEST_INFERRED
        if values.min() < lowest // size or values.max() > LATEST // size:
            row = int(np.argmax((values < lowest // size) | (values > LATEST // size)))
            raise RowError(row, _wrong_unit(int(values[row]), unit))
        if self.one_unit and _unit_of(int(values.max())) == unit != (
            _unit_of(int(values.min())) or unit
        ):
            raise RowError(int(values.argmin()), _wrong_unit(int(values.min()), unit))
        self._inferred_unit, self.spelling = unit, f"epoch {EPOCH_UNITS[unit]}"
        self.has_absolute = True
        self.used.add("time_unit")
        if size > 1:
            values = values * size + billionths // (SECOND // size)
        return to_arrow(values, TIME, valid)

    def _from_text(self, text: pa.Array) -> pa.Array:
        if self.is_compact(text) and (iso := _compact_as_iso(text)) is not None:
            with suppress(pa.ArrowInvalid):
                return self._from_timestamps(iso.cast(LOCAL_TIME))
        text = _year_first_as_iso(text)
        # A cast that fails is slow, so each quick way is tried on one value first.
        probe = text[:1] if text.null_count == 0 else text.drop_null()[:1]
        for kind in (TIME, pa.timestamp("ns"), pa.int64()):
            with suppress(pa.ArrowInvalid):
                probe.cast(kind)
                parsed = text.cast(kind)
                is_epoch = kind == pa.int64()
                return self._from_epoch(parsed) if is_epoch else self._from_timestamps(parsed)
        text = pc.utf8_trim_whitespace(text)
        if re.fullmatch(NUMERAL, probe[0].as_py().strip()):
            return self._from_decimals(text)
        return self._from_spelled(text)

    def _from_decimals(self, text: pa.Array) -> pa.Array:
        return self._from_epoch(*split_decimals(text))

    def _from_spelled(self, text: pa.Array) -> pa.Array:
        parts = pc.extract_regex(text, _SPELLED_TIME)
        valid = present(text)
        _refuse_rows(text, valid & ~present(parts))

        def number(name: str, pad: Callable[..., pa.Array] = pc.utf8_lpad, width: int = 2) -> Array:
            return to_numpy(pad(parts.field(name), width, "0").cast(pa.int64()))

        def looked_up(name: str, meaning: Callable[[list[str]], list[int | None]]) -> Array:
            codes, words = from_text(parts.field(name))
            meanings = meaning(words)
            _refuse_rows(text, valid & np.array([m is None for m in meanings])[codes])
            return np.array([m or 0 for m in meanings])[codes]

        hour, minute, second = number("hour"), number("minute"), number("second")
        half = looked_up("half", lambda words: [_half(word) for word in words])
        _refuse_rows(text, (hour > np.where(half, 12, 23)) | (minute > 59) | (second > 59))
        hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
        days = looked_up("date", self._days)
        local = (((days * 24 + hour) * 60 + minute) * 60 + second) * SECOND
        # After a colon, 5 may be 5 ms or half a second.
        is_short = to_numpy(pc.utf8_length(parts.field("fraction"))) < 3
        _refuse_rows(text, is_short & (looked_up("mark", lambda w: [m == ":" for m in w]) == 1))
        local += number("fraction", pc.utf8_rpad, 9)
        times = local - looked_up("zone", lambda words: [_offset(word) for word in words])
        naive = valid & (to_numpy(pc.utf8_length(parts.field("zone"))) == 0)
        if naive.any():
            self._note_local()
        self.has_absolute |= bool((valid & ~naive).any())
        if self.date_order is not None:
            self.spelling = f"dates in the order {self.date_order}"
        if self.zone is not None:
            localized = self._localized(to_arrow(local, pa.timestamp("ns"), naive))
            times = np.where(naive, to_numpy(localized), times)
        return to_arrow(times, TIME, valid)

    def _days(self, dates: list[str]) -> list[int | None]:
        """Days since the epoch, or None for what is no date."""
        year_last = {d: re.fullmatch(r"(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})", d) for d in dates}
        for match in filter(None, year_last.values()):
            self.used.add("date_order")
            if self.date_order is None and (int(match[1]) > 12 or match[2] == "."):
                self.date_order = "dmy"
            elif self.date_order is None and int(match[3]) > 12:
                self.date_order = "mdy"
        days = []
        for text in dates:
            spelled = year_last[text]
            formats: tuple[str, ...] = _DATE_FORMATS
            if spelled:
                if self.date_order is None and int(spelled[1]) != int(spelled[3]):
                    raise InputError(
                        f"the date {text!r} may have the day or the month first. "
                        f"Say which with {option('date_order', 'dmy')} or "
                        f"{option('date_order', 'mdy')}"
                    )
                year = "%Y" if len(spelled[4]) == 4 else "%y"
                formats = (f"%m %d {year}" if self.date_order == "mdy" else f"%d %m {year}",)
            days.append(_parse_date(text, formats))
        return days


def split_decimals(text: pa.Array) -> tuple[pa.Array, Array]:
    """Whole parts and billionths. A float64 would hold epoch seconds only to about 200 ns."""
    exact = convert(pc.replace_substring(text, ",", "."), pa.decimal256(60, 30), "a time")
    whole_part = pc.floor(exact)
    fraction = pc.subtract(exact, whole_part).cast(pa.float64())
    billionths = np.rint(to_numpy(fraction) * 1e9).astype(np.int64)
    return convert(whole_part, pa.int64(), "a time"), billionths


def _parse_date(text: str, formats: tuple[str, ...]) -> int | None:
    plain = re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)\w*|(?<=\d)(st|nd|rd|th)", "", text)
    plain = re.sub(r"[-/., ]+", " ", plain).strip()
    for form in formats:
        with suppress(ValueError):
            day = datetime.strptime(plain, form).date()
            return (day - date(1970, 1, 1)).days if 1900 <= day.year <= 2200 else None
    return None


def _half(word: str) -> int:
    return ("", "AM", "PM").index(word.upper())


def _offset(zone: str, whole_text: bool = False) -> int | None:
    match = (re.fullmatch if whole_text else re.search)(_FIXED_ZONE, zone)
    if match is None:
        return None if whole_text else 0
    hours, minutes = int(match[2]), int(match[3] or 0)
    return int(f"{match[1]}1") * (hours * 60 + minutes) * 60 * SECOND if hours < 24 else None


def _named_zone(zone: str) -> tuple[str, int]:
    """A zone, and how far the clock is ahead of it. Forex brokers keep America/New_York+7."""
    match = re.fullmatch(r"((?!Etc/).+/.+)([+-]\d\d?)", zone)
    return (match[1], int(match[2]) * UNITS["h"]) if match else (zone, 0)


def _steady_offset(zone: str, local: Array) -> int | None:
    """The zone's offset, if it is the same for all these times. That spares a look-up for each."""
    if (fixed := _offset(zone, whole_text=True)) is not None:
        return fixed
    ends = (int(local.min()), int(local.max()))
    if ends[1] - ends[0] > 2 * UNITS["d"]:
        return None
    epoch = datetime(1970, 1, 1, tzinfo=ZoneInfo(zone))
    moments = [epoch + timedelta(seconds=end // SECOND) for end in ends]
    offsets = {moment.replace(fold=fold).utcoffset() for moment in moments for fold in (0, 1)}
    offset = offsets.pop()
    return None if offsets or offset is None else int(offset.total_seconds()) * SECOND


def _year_first_as_iso(text: pa.Array) -> pa.Array:
    """Times like 2018.12.23D07:09:37 respelled for Arrow's parser, if all start like the first."""
    first = first_text(text)
    if text.null_count or not re.fullmatch(_YEAR_FIRST, first) or first[4:11:6] in ("-T", "- "):
        return text
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    letters = np.frombuffer(text.buffers()[2], np.uint8)[offsets[0] : offsets[-1]].copy()
    offsets = offsets - offsets[0]
    if np.diff(offsets).min() < len("2018.12.23D07:09"):
        return text
    for at in (4, 7, 10):
        places = offsets[:-1] + at
        if (letters[places] != ord(first[at])).any():
            return text
        letters[places] = _ISO_DIGITS[at]
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(offsets), pa.py_buffer(letters))


def _compact_as_iso(text: pa.Array) -> pa.Array | None:
    """Times like 20240501 160000250 respelled for Arrow's parser, if all have the first's shape."""
    shape = np.frombuffer(first_text(text).encode(), np.uint8)
    if text.null_count or (to_numpy(pc.binary_length(text)) != len(shape)).any():
        return None
    start = np.frombuffer(text.buffers()[1], np.int32)[text.offset]
    letters = np.frombuffer(text.buffers()[2], np.uint8, len(text) * len(shape), start)
    letters, is_digit = letters.reshape(len(text), -1), (shape >= ord("0")) & (shape <= ord("9"))
    if (letters[:, ~is_digit] != shape[~is_digit]).any():
        return None
    template = np.frombuffer(_ISO_DIGITS, np.uint8)
    targets = np.flatnonzero(template == ord("0"))[: is_digit.sum()]
    iso = np.tile(template[: targets[-1] + 1], (len(text), 1))
    for target, source in zip(targets, np.flatnonzero(is_digit), strict=True):
        iso[:, target] = letters[:, source]
    offsets = np.arange(0, iso.size + 1, iso.shape[1], dtype=np.int32)
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(offsets), pa.py_buffer(iso))


def _refuse_rows(text: pa.Array, wrong: Array) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise RowError(
            row, f"{shown(text, row)} is not a time. Write it like 2024-05-01T16:00:00.250Z"
        )


def _unit_of(value: int) -> str | None:
    fits = (u for u in EPOCH_UNITS if _EARLIEST_INFERRED <= value * UNITS[u] <= LATEST)
    return next(fits, None)


def is_spreadsheet_day(column: pa.Array) -> bool:
    days = re.match(r"\d+", first_text(column))
    return days is not None and int(days[0]) in _SPREADSHEET_DAYS


def _unknown_unit(value: int) -> str:
    if value in _SPREADSHEET_DAYS:
        return (
            f"the time {value} may be a spreadsheet's number for a day. Format the column as "
            "yyyy-mm-dd hh:mm:ss.000, and save it again. If it counts seconds since midnight, "
            f"give {option('date')} and {option('time_unit', 's')}"
        )
    return (
        f"the time {value} does not show its unit: in none is it a date from 1973 to 2200. "
        f"Give {option('time_unit', 's')}, ms, us or ns, and {option('date')} if it counts from "
        "midnight"
    )


def _wrong_unit(value: int, unit: str) -> str:
    own = _unit_of(value)
    if own is None:
        return f"the time {value} is not a date in {EPOCH_UNITS[unit]}, the column's unit"
    return (
        f"the time {value} is in {EPOCH_UNITS[own]} ({own}), but the column is in "
        f"{EPOCH_UNITS[unit]} ({unit}). A column must keep to one unit"
    )
