"""Users' columns (NumPy, pandas, Polars, Arrow or lists) as checked NumPy arrays."""

from importlib import import_module
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, frozen, present, to_arrow, to_numpy
from streamguard.core.errors import InputError, missing_extra
from streamguard.core.jit import kernel
from streamguard.core.limits import LARGEST_NUMBER, SMALLEST_PRICE
from streamguard.core.times import EARLIEST, LATEST, LONGEST, Duration, format_duration, format_time
from streamguard.validation.groups import whole_number

_WIDEST_SPAN = 9 * 10**18  # so that the difference of two times fits in int64


class Times(NamedTuple):
    values: Array  # int64: nanoseconds if `dated`, else the user's own unit
    dated: bool
    in_order: bool
    least: int
    most: int

    def show(self, time: int) -> str:
        return format_time(time) if self.dated else str(time)

    def show_length(self, length: int) -> str:
        return format_duration(length) if self.dated else str(length)

    def column(self, values: Array, valid: Array | None = None) -> pa.Array:
        return to_arrow(values, TIME if self.dated else None, valid)

    def length(self, value: Any, name: str, least: int = 0) -> int:
        """A length of time in the unit of these times."""
        # NumPy counts its timedeltas among the integers.
        plain = type(value) is int or (
            isinstance(value, Real) and not isinstance(value, Duration | np.timedelta64)
        )
        if not self.dated:
            if not plain:
                raise InputError(
                    f"{name} is {value!r}, but the times are integers. Give an integer in their "
                    "unit, or pass the times as datetimes"
                )
            return whole_number(value, name, least, LONGEST)
        if plain and value != 0:
            raise InputError(
                f"{name} is the number {value}, but the times are datetimes, so it has no unit. "
                'Give a duration, such as "30s" or a timedelta'
            )
        length = 0 if plain else int(Duration(value))
        if length < least:
            raise InputError(f"{name} must be longer than 0s")
        return length


@kernel
def _survey(values: Array) -> tuple[int, int, bool]:
    least = most = values[0]
    falls = 0
    for row in range(1, len(values)):
        least, most = min(least, values[row]), max(most, values[row])
        falls += values[row] < values[row - 1]
    return least, most, falls == 0


def read_times(column: Any, name: str, like: Times | None = None) -> Times:
    """`like` is another column, which must be on the same kind of clock."""
    if isinstance(column, np.ndarray) and column.dtype == np.int64 and column.ndim == 1:
        values, dated = frozen(column), False
    else:
        values, dated = _times_through_arrow(column, name)
    if len(values) == 0:
        raise InputError(f"{name} is empty")
    least, most, in_order = _survey(values)
    if least < EARLIEST or most > LATEST:
        row = int(np.argmax((values < EARLIEST) | (values > LATEST)))
        raise InputError(
            f"{name}[{row}] is {values[row]}, outside the years 1900 to 2200 in nanoseconds. "
            "If it stands for a missing time, drop the row"
        )
    if like is not None and like.dated != dated:
        kinds = ("integers", "datetimes")
        raise InputError(f"{name} holds {kinds[dated]}, but t0 holds {kinds[like.dated]}")
    ends = (least, most, like.least, like.most) if like else (least, most)
    if max(ends) - min(ends) > _WIDEST_SPAN:
        raise InputError(f"{name} reaches over more than 285 years. Check its first and last time")
    return Times(values, dated, in_order, least, most)


def read_clock(column: Any, name: str, like: Times) -> Times:
    """The times of ticks or bars, which must be in order."""
    times = read_times(column, name, like)
    if not times.in_order:
        row = int(np.argmax(times.values[1:] < times.values[:-1])) + 1
        raise InputError(f"{name}[{row}] is before {name}[{row - 1}]. Sort by time first")
    return times


def _arrow(column: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if not isinstance(column, str) and len(getattr(column, "shape", "1")) == 1:
        try:
            if hasattr(column, "to_arrow"):
                return column.to_arrow()
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise InputError(f"cannot read {name} as one column: {error}") from None
    raise InputError(f"{name} must be one column, with a value for each row")


def _refuse_missing(array: pa.Array | pa.ChunkedArray, name: str) -> None:
    if array.null_count:
        raise InputError(
            f"{name} is missing in {array.null_count:,} of {len(array):,} rows, first in row "
            f"{np.argmin(present(array))}. Drop those rows, such as open or censored labels"
        )


def _times_through_arrow(column: Any, name: str) -> tuple[Array, bool]:
    if isinstance(column, np.ndarray) and column.dtype in ("M8[m]", "M8[h]"):
        column = column.astype("M8[s]")  # Arrow has no such units.
    array = _arrow(column, name)
    _refuse_missing(array, name)
    kind = array.type
    dated = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    if len(array) and not (dated or pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise InputError(f"{name} holds {kind}; it must hold integers or datetimes")
    try:
        return frozen(to_numpy(array.cast(pa.timestamp("ns") if dated else pa.int64()))), dated
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{name} must hold integers, or datetimes from 1900 to 2200: {error}"
        ) from None


def require_rows(found: int, name: str, rows: int, other: str = "t0") -> None:
    if found != rows:
        raise InputError(f"{name} has {found:,} rows, but {other} has {rows:,}. They must match")


def read_numbers(column: Any, name: str, rows: int, other: str = "t0") -> Array:
    """Float64, with NaN where a value is missing."""
    try:
        values = np.asarray(column, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if values.ndim != 1:
        raise InputError(f"{name} must be one column, but its shape is {values.shape}")
    require_rows(len(values), name, rows, other)
    return frozen(values, np.float64)


def require_between(values: Array, name: str, least: float, most: float) -> Array:
    # Floats that are not negative order as their bits do, and NaN then lies outside any range.
    ends = np.array(_survey(values.view(np.int64))[:2]).view(np.float64)
    if not (least <= ends[0] and ends[1] <= most):
        wrong = np.flatnonzero(~((values >= least) & (values <= most)))
        if len(wrong):
            raise InputError(
                f"{name}[{wrong[0]}] is {values[wrong[0]]}; it must be from {least:g} to "
                f"{most:g}. Drop or correct such rows"
            )
    return values


def read_prices(column: Any, clock: Times, clock_name: str) -> Array:
    prices = read_numbers(column, "price", len(clock.values), clock_name)
    return require_between(prices, "price", SMALLEST_PRICE, LARGEST_NUMBER)


def read_symbols(column: Any, rows: int) -> Array | None:
    """A small integer for each symbol."""
    if column is None:
        return None
    array = _arrow(column, "symbol")
    _refuse_missing(array, "symbol")
    require_rows(len(array), "symbol", rows)
    if pa.types.is_dictionary(array.type):
        # Chunks may have different dictionaries, and one may repeat a word.
        array = array.cast(array.type.value_type)
    return to_numpy(array.dictionary_encode())


def read_rows(chosen: Any, name: str, rows: int) -> Array:
    """A mask, from row numbers, a slice or a mask."""
    values = np.arange(rows)[chosen] if isinstance(chosen, slice) else chosen
    values = np.asarray(list(values) if isinstance(values, set | frozenset) else values)
    if values.size == 0:
        raise InputError(f"{name} has no rows")
    if values.ndim != 1 or values.dtype.kind not in "biu":
        raise InputError(f"{name} must be row numbers, or a mask with a boolean for each row")
    if values.dtype == bool:
        require_rows(len(values), f"the mask {name}", rows)
        return read_rows(np.flatnonzero(values), name, rows)
    if values.min() < 0 or values.max() >= rows:
        wrong = values.min() if values.min() < 0 else values.max()
        raise InputError(f"{name} names row {wrong}, but the rows are numbered 0 to {rows - 1:,}")
    mask = np.zeros(rows, bool)
    mask[values] = True
    return mask


def read_share(value: Any, name: str, closed: bool = False) -> float:
    number = float(value) if isinstance(value, Real) else np.nan
    if not (0 <= number <= 1 if closed else 0 < number < 1):
        allowed = "from 0 to 1" if closed else "above 0 and below 1"
        raise InputError(f"{name} is {value!r}; it must be {allowed}")
    return number


def read_intervals(t0: Any, t1: Any) -> tuple[Times, Array]:
    starts = read_times(t0, "t0")
    ends = read_times(t1, "t1", starts).values
    require_rows(len(ends), "t1", len(starts.values))
    backwards = ends < starts.values
    if backwards[row := backwards.argmax()]:
        raise InputError(
            f"t1 is before t0 in row {row}: the label starts at {starts.show(starts.values[row])} "
            f"and ends at {starts.show(ends[row])}. t1 is the time at which it ends, not its length"
        )
    return starts, ends


def optional_module(name: str) -> Any:
    """Import a library of the `ml` extra, or say how to install it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise missing_extra(f"this uses {error.name}, and so", "ml") from None
