"""Instants and durations as int64 nanoseconds, and their text forms."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Integral
from typing import Any

from streamguard.core.errors import InputError

SECOND = 10**9
UNITS = {
    "d": 86_400 * SECOND,
    "h": 3_600 * SECOND,
    "m": 60 * SECOND,
    "s": SECOND,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
# With these bounds, no sum of an instant and a few durations overflows.
LONGEST = 3_650 * UNITS["d"]
EARLIEST = -2_208_988_800 * SECOND  # 1900-01-01
LATEST = 7_258_118_400 * SECOND  # 2200-01-01

# Not "M", which is a month to pandas and a minute to others.
_SPELLINGS = {"min": "m", "sec": "s", "µs": "us", "H": "h", "S": "s"}
_SPELLINGS |= dict.fromkeys(("day", "days", "D"), "d")
_TERM = r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-zµDHS]+)\s*"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Duration(int):
    """Nanoseconds, made from text such as "1h30m" or from a timedelta."""

    def __new__(cls, value: Any) -> "Duration":
        nanoseconds = _duration_ns(value)
        if not 0 <= nanoseconds <= LONGEST:
            raise InputError(f"the duration {value!r} is not between 0s and 3650d")
        return super().__new__(cls, nanoseconds)

    def __getnewargs__(self) -> tuple[Any]:
        return (f"{int(self)}ns",)

    def __repr__(self) -> str:
        return repr(format_duration(self))


def _duration_ns(value: Any) -> int:
    if isinstance(value, Duration):
        return int(value)
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0)
    if getattr(getattr(value, "dtype", None), "kind", "") == "m":
        return int(value.astype("timedelta64[ns]").astype("int64"))
    if isinstance(value, str) and re.fullmatch(f"(?:{_TERM})+", value.strip()):
        terms = [(Decimal(n), _SPELLINGS.get(u, u)) for n, u in re.findall(_TERM, value)]
        if all(unit in UNITS for _, unit in terms):
            return int(sum(number * UNITS[unit] for number, unit in terms))
    raise InputError(
        f'{value!r} is not a duration. Write a number and a unit, such as "10s" or "1h30m"; '
        f"the units are {', '.join(UNITS)}"
    )


def format_duration(nanoseconds: int) -> str:
    """The exact duration, in the form that `Duration` reads."""
    terms = []
    for unit, size in UNITS.items():
        count, nanoseconds = divmod(nanoseconds, size)
        if count:
            terms.append(f"{count}{unit}")
    return "".join(terms) or "0s"


def parse_time(value: Any) -> int:
    """Nanoseconds from ISO text, a date, a datetime or an integer. With no offset it is UTC."""
    if getattr(getattr(value, "dtype", None), "kind", "") == "M":
        value = str(value)
    if isinstance(value, Integral):
        nanoseconds = int(value)
    else:
        text = value.isoformat() if isinstance(value, date) else str(value).strip().upper()
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise InputError(
                f"{value!r} is not a time. Write it like 2024-05-01T16:00:00Z"
            ) from None
        moment = moment.replace(microsecond=0, tzinfo=moment.tzinfo or UTC)
        # datetime stops at microseconds, so the fraction is read here.
        fraction = re.search(r"[.,]([0-9]+)", text)
        nanoseconds = (moment - _EPOCH) // timedelta(seconds=1) * SECOND
        nanoseconds += int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    if not EARLIEST <= nanoseconds <= LATEST:
        raise InputError(f"the time {value!r} is not between the years 1900 and 2200")
    return nanoseconds


def format_time(nanoseconds: int) -> str:
    """ISO 8601 in UTC, with as many decimals as the instant needs."""
    seconds, fraction = divmod(int(nanoseconds), SECOND)
    whole = (_EPOCH + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S")
    return whole + f".{fraction:09}".rstrip("0").rstrip(".") + "Z"


def optional_time(nanoseconds: int | None) -> str | None:
    return None if nanoseconds is None else format_time(nanoseconds)
