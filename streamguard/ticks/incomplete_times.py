"""What a column of times leaves out, such as the date or the seconds, and whether it may."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import (
    Array,
    from_text,
    present,
    to_mask,
    to_numpy,
    to_text,
)
from streamguard.core.casting import convert, first_text
from streamguard.core.errors import RowError, option
from streamguard.core.times import UNITS
from streamguard.ticks.column_names import column_option
from streamguard.ticks.time_parser import LOCAL_TIME

_MOST_IN_ONE_SNAPSHOT = 3  # a bid, an ask and a trade, each in a row of its own
_TIME_OF_DAY = r":|\d{9}|\d{8}\D\d{4}"  # a clock, an epoch number, or both as bare digits
_MIDNIGHT = (
    r"(?i)[T ,_D](0?0:00(:00([.,:]0+)?)?\s*($|[Z+-]|UTC|GMT)|12:00(:00(\.0+)?)?\s*AM)"
    r"|^\s*(19|20)\d{6}[T _-]?0{4,}\s*$"
)
_ABSOLUTE = r"(?i):\d\d[.,\d]*\s*([AP]M)?\s*(Z|UTC|GMT|[+-]\d)|^\s*\d{9}"
# How a spreadsheet saves a time that it does not show whole, and what is then lost.
_SHORTENED = {
    r"\d([.,]\d{1,7})?E\+\d\d": "which is rounded. Format the column as a number",
    r"\d\d:\d\d[.,]\d": "which has no hour. Format the column as yyyy-mm-dd hh:mm:ss.000",
}


def bars_from_start(length: str) -> str:
    """The options for rows that are stamped with the start of a period of this length."""
    return f"{option('bar_stamp', 'start')} with {option('bar_length', length)}"


def refuse_shortened(times: pa.Array) -> None:
    if pa.types.is_string(times.type):
        first = first_text(times)
        for pattern, problem in _SHORTENED.items():
            if re.fullmatch(pattern, first):
                raise RowError(0, f"a spreadsheet has saved {first!r}, {problem}, and save again")


def stops_at_minutes(times: pa.ChunkedArray) -> bool:
    """Whether times are written with no seconds."""
    is_text = pa.types.is_string(times.type)
    return is_text and re.search(r"(^|[ T])\d\d?:\d\d(?![:\d])", first_text(times)) is not None


def has_date(times: pa.Array) -> bool:
    is_instant = pa.types.is_timestamp(times.type) or pa.types.is_integer(times.type)
    return is_instant or re.match(r"(0D|0 days )?\d\d?:\d\d", first_text(times)) is None


def refuse_dates(times: pa.Array, own: str) -> None:
    if not _has_time_of_day(times):
        raise RowError(
            0,
            f"column '{own}': it is a date with no time of day. Name the times with "
            f"{column_option('time')}, or for daily rows give {bars_from_start('1d')}",
        )


def _has_time_of_day(times: pa.Array) -> bool:
    """False for dates, also where a data frame has made them midnights."""
    if pa.types.is_timestamp(times.type) and len(times) > 1:
        return not at_midnight(times).all()
    return re.search(_TIME_OF_DAY, first_text(times)) is not None


def at_midnight(written: pa.Array) -> Array:
    """Which times are dates, or midnights on the clock that they are written in."""
    if pa.types.is_timestamp(written.type):
        local = pc.local_timestamp(written).cast(LOCAL_TIME, safe=False)
        return np.asarray(to_numpy(local) % UNITS["d"] == 0)
    text = convert(written, pa.string(), "a time")
    is_date = ~to_mask(pc.match_substring_regex(text, _TIME_OF_DAY))
    return np.asarray(is_date | to_mask(pc.match_substring_regex(text, _MIDNIGHT)))


def has_no_offset(written: pa.Array) -> Array:
    """Which times are on a local clock, and neither epoch numbers nor written with an offset."""
    if pa.types.is_temporal(written.type):
        return np.full(len(written), getattr(written.type, "tz", None) is None)
    text = convert(written, pa.string(), "a time")
    return ~to_mask(pc.match_substring_regex(text, _ABSOLUTE))


def joined(dates: pa.Array, times: pa.Array) -> pa.Array:
    """Text from a column of dates and one of times of day."""
    parts = [pc.utf8_trim_whitespace(convert(c, pa.string(), "a time")) for c in (dates, times)]
    space = to_text(np.zeros(1, np.int32), [" "]).dictionary[0]
    return pc.binary_join_element_wise(*parts, space)


def require_time_of_day(column: pa.Array) -> None:
    """For when something became known. Read as midnight, a date would make that too early."""
    bare = present(column) & pa.types.is_date(column.type)
    if not (pa.types.is_temporal(column.type) or pa.types.is_integer(column.type)):
        text = convert(column, pa.string(), "a time")
        bare = to_mask(pc.invert(pc.match_substring_regex(text, _TIME_OF_DAY)))
    if bare.any():
        raise RowError(
            int(bare.argmax()),
            "it is a date alone. Give the time of day at which it became known, or if that truly "
            f"was the day's first instant, give {option('midnight', True)}",
        )


def refuse_lost_seconds(ticks: dict[str, pa.Array]) -> None:
    """Taken as they are, a minute's ticks would all be known from its first instant."""
    if "level" in ticks:  # Many rows make one message.
        return
    minutes = to_numpy(ticks["recv_time"]) // UNITS["m"]
    positions, symbols = from_text(ticks["symbol"])
    _, first_rows, counts = np.unique(
        minutes * len(symbols) + positions, return_index=True, return_counts=True
    )
    if counts.max() > _MOST_IN_ONE_SNAPSHOT:
        raise RowError(
            int(first_rows[counts.argmax()]),
            f"its time has no seconds, and {counts.max():,} ticks of its symbol share that minute. "
            "Spreadsheets drop seconds: format the column as yyyy-mm-dd hh:mm:ss.000, and save "
            f"again. To count ticks from their minute's end, give {bars_from_start('1m')}",
        )
