"""Rows of `time, symbol, factor`, as users give them and as an adjusted close implies them."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TIME,
    Array,
    concat,
    from_text,
    nan_as_null,
    rows_by_code,
    to_arrow,
    to_numpy,
    with_columns,
)
from streamguard.core.errors import InputError, RowError, option
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.column_names import without_option
from streamguard.ticks.incomplete_times import has_no_offset
from streamguard.ticks.streams import OrderedStreams, numbers
from streamguard.ticks.time_column import TimeColumn

_LEAST_NOISE = 1e-5  # of a ratio of prices that were kept as float32, or to six digits
_MOST_DECIMALS = 8
_SPLIT_BEYOND = 0.1
_LARGEST_SPLIT_TERM = 50


def adjustment_rows(factors: pa.Array, is_tick: Array | None, own: str) -> Array:
    """Which rows are adjustments. With no `is_tick`, the table has no ticks and so all are."""
    given = to_numpy(factors, null=np.nan)
    rows = np.ones(len(given), bool) if is_tick is None else given == given
    if is_tick is not None and (rows & is_tick).any():
        raise RowError(
            int((rows & is_tick).argmax()),
            "it has a factor and also prices. An adjustment is a row of its own, with time, symbol "
            f"and factor. If the column means something else, give {without_option(own)}",
        )
    if (wrong := rows & ~((given > 0) & (given < np.inf))).any():
        raise RowError(
            int(wrong.argmax()),
            f"column '{own}': a factor must be a number above 0, such as 0.25 for a 4-for-1 split",
        )
    return rows


def on_their_dates(times: pa.Array, is_adjustment: Array, clock: TimeColumn) -> pa.Array:
    """An adjustment with only a date holds from just after that day's local midnight.

    Midnight itself is when the daily bar before it closes, at the earlier price.
    """
    stamps, rows = to_numpy(times), np.flatnonzero(is_adjustment)
    rows = rows[clock.midnights(stamps, rows, in_utc=False)]
    if len(rows) == 0 or len(rows := rows[has_no_offset(clock.written.take(to_arrow(rows)))]) == 0:
        return times
    if clock.parser.zone is None:
        raise RowError(
            int(rows[0]),
            "the adjustment has a date and no time of day, and when that day starts depends on the "
            f"market. Give its zone, as in {option('timezone', 'America/New_York')}, or write the "
            "time with its offset",
        )
    stamps = stamps.copy()
    stamps[rows] += 1
    return to_arrow(stamps, TIME)


class Share(NamedTuple):
    """A bar's adjusted close over its close, and how far rounding may have moved that."""

    time: int
    value: float
    noise: float


class AdjustedCloses:
    """Puts an adjustment before each bar at which the adjusted close's share of the close moves.

    The adjusted close holds every later split and dividend. They cancel in the ratio of two
    successive shares, which leaves what happened between those two bars.
    """

    def __init__(self, own: str) -> None:
        self._own, self._streams = own, OrderedStreams("an adjusted close")
        self._decimals = {"price": 0, "adj_close": 0}
        self._bars = self._small_rises = 0
        self.ends: dict[str, tuple[Share, Share]] = {}  # of each symbol's first and last bar

    def apply(self, ticks: pa.Table) -> pa.Table:
        closes, adjusted = numbers(ticks, "price"), numbers(ticks, "adj_close")
        ticks = ticks.drop_columns("adj_close")
        rows = np.flatnonzero((closes > 0) & (closes < np.inf) & (adjusted == adjusted))
        if (len(rows) or self._bars) and (blank := (closes > 0) & np.isnan(adjusted)).any():
            # Such a bar may lie on either side of a split, so its close is of no use.
            ticks = with_columns(ticks, price=nan_as_null(np.where(blank, np.nan, closes)))
        if len(rows) == 0:
            return ticks
        bars = ticks.select(["symbol", "recv_time"])
        if len(rows) < len(ticks):
            bars, closes, adjusted = bars.take(to_arrow(rows)), closes[rows], adjusted[rows]
        if not (adjusted.min() > 0 and adjusted.max() < np.inf):
            raise self._not_by_ratio("is not always a number above 0")
        self._streams.follow(bars["symbol"], values(bars, "recv_time"))
        step = self._step("adj_close", adjusted)
        noise = (
            _LEAST_NOISE + step / 2 / adjusted + min(step, self._step("price", closes)) / 2 / closes
        )
        shares = adjusted / closes
        self._note_ends(bars, shares, noise)
        noise += self._streams.previous("noise", noise, np.nan)
        factors = self._streams.previous("share", shares, np.nan) / shares
        moves = np.flatnonzero(np.abs(factors - 1) > noise * np.maximum(factors, 1))
        factors = factors[moves]
        self._bars += len(rows)
        self._small_rises += int(np.count_nonzero((factors > 1) & (factors < 1 + _SPLIT_BEYOND)))
        if len(moves) == 0:
            return ticks
        for at in np.flatnonzero(np.abs(factors - 1) > _SPLIT_BEYOND):
            factors[at] = _as_split(factors[at], noise[moves[at]])
        kinds = to_arrow(np.full(len(moves), codes.ADJUSTMENT, np.int8))
        found = with_columns(bars.take(to_arrow(moves)), kind=kinds, factor=to_arrow(factors))
        order = np.insert(np.arange(len(ticks)), rows[moves], len(ticks) + np.arange(len(moves)))
        return concat([ticks, found]).combine_chunks().take(to_arrow(order))

    def _note_ends(self, bars: pa.Table, shares: Array, noise: Array) -> None:
        (positions, symbols), times = from_text(bars["symbol"]), values(bars, "recv_time")
        for rows in rows_by_code(positions):
            first, last = (
                Share(int(times[at]), float(shares[at]), float(noise[at])) for at in rows[[0, -1]]
            )
            symbol = symbols[positions[rows[0]]]
            self.ends[symbol] = self.ends.get(symbol, (first,))[0], last

    def finish(self) -> None:
        """No dividend has a factor above 1, but half of all bars do if amounts were subtracted."""
        if self._small_rises >= max(3, self._bars / 10):
            raise self._not_by_ratio("drifts against the close, so it was not adjusted by ratios")

    def _step(self, name: str, prices: Array) -> float:
        """What these prices were rounded to."""
        while self._decimals[name] < _MOST_DECIMALS:
            parts = (prices[:1000], prices)
            if all((part.round(self._decimals[name]) == part).all() for part in parts):
                break
            self._decimals[name] += 1
        # Prices that happen to be whole were not rounded to whole numbers.
        return float(10.0 ** -max(self._decimals[name], 2))

    def _not_by_ratio(self, problem: str) -> InputError:
        return InputError(
            f"the column {self._own!r} {problem}. Give {without_option(self._own)}, and load any "
            "adjustments as rows of time, symbol and factor"
        )


def _as_split(factor: float, noise: float) -> float:
    """The plain ratio, such as 1/4, that a factor is within its noise of, or else the factor."""
    small = min(factor, 1 / factor)
    near = Fraction(small).limit_denominator(_LARGEST_SPLIT_TERM)
    if abs(float(near) / small - 1) > noise:
        return factor
    return float(near if factor < 1 else 1 / near)
