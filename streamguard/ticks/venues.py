"""Quotes of several venues under one symbol, which are not one book."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    Array,
    from_text,
    frozen,
    nan_as_null,
    present,
    to_arrow,
    to_numpy,
    with_columns,
)
from streamguard.core.errors import InputError, RowError, option
from streamguard.core.times import UNITS
from streamguard.ticks import codes
from streamguard.ticks.batches import in_time_order, values
from streamguard.ticks.fields import paired
from streamguard.ticks.streams import NO_TIME, Numbering, numbers, out_of_order

MAX_VENUES = 200
# A venue that closes or loses its feed may never withdraw its quote, which the next day's would
# cross.
QUOTE_LIFETIME = UNITS["h"]


def which_venues() -> str:
    return (
        f"As one book they would jump between venues. Give {option('venues', 'best')} for the best "
        f"bid and offer over them, {option('venues', 'apart')} for a symbol VENUE:SYMBOL each, or "
        f"{option('venues', 'consolidated')} if each row is already the best over all venues"
    )


def settle(ticks: dict[str, pa.Array], choice: str | None, known: dict[str, str]) -> bool:
    """Do as the user chose with the column `venue`, and say whether it mattered.

    It stays only where the best bid and offer are still to be built. Trades are one tape, unless
    venues are kept apart.
    """
    names, rows = ticks.pop("venue"), None
    if "kind" in ticks and choice != "apart":
        rows = to_numpy(ticks["kind"]) == codes.QUOTE
        if not rows.any():
            return False
    if choice is None:
        _require_one_venue(ticks["symbol"], names, rows, known)
    elif choice != "consolidated":
        if (empty := ~present(names) & (True if rows is None else rows)).any():
            raise RowError(int(empty.argmax()), "its venue is empty")
        if choice == "apart":
            ticks["symbol"] = paired(names, ticks["symbol"], ":")
        elif "is_snapshot" in ticks:
            raise InputError(
                "the best bid and offer are built from quotes, and these are books. Give "
                f"{option('venues', 'apart')}"
            )
        else:
            ticks["venue"] = names
    return True


def _require_one_venue(
    symbols: pa.Array, venues: pa.Array, is_quote: Array | None, known: dict[str, str]
) -> None:
    """Refuse a symbol's quotes from a second venue. `known` gains each symbol's venue."""
    (positions, names), (places, venue_names) = from_text(symbols), from_text(venues)
    counted = places >= 0 if is_quote is None else (places >= 0) & is_quote
    rows = np.flatnonzero(counted)
    positions, places, first = positions[rows], places[rows], np.full(len(names), -1)
    first[positions[::-1]] = places[::-1]
    found = {names[at]: venue_names[first[at]] for at in np.flatnonzero(first >= 0).tolist()}
    differs = np.array([known.get(name, found.get(name)) != found.get(name) for name in names])
    if (wrong := differs[positions] | (places != first[positions])).any():
        at = int(wrong.argmax())
        symbol, venue = names[positions[at]], venue_names[places[at]]
        raise RowError(
            int(rows[at]),
            f"the quotes of {symbol!r} are from several venues, such as "
            f"{known.get(symbol, found[symbol])!r} and {venue!r}. {which_venues()}",
        )
    known |= found


class BestQuotes:
    """Replaces each venue's quote by the best bid and offer that stand once it has come."""

    def __init__(self) -> None:
        self._symbols, self._venues = Numbering(), Numbering()
        self._clocks = np.zeros(0, np.int64)
        self._until = np.zeros((2, 0, 0), np.int64)  # by side, symbol and venue
        self._prices, self._sizes = np.zeros((2, 0, 0)), np.zeros((2, 0, 0))

    def apply(self, ticks: pa.Table) -> pa.Table:
        from streamguard.ticks.venue_kernel import best_of_side  # It takes a second to import.

        ticks = in_time_order(ticks)
        is_quote = values(ticks, "kind") == codes.QUOTE
        quotes = ticks if is_quote.all() else ticks.filter(to_arrow(is_quote))
        if len(quotes) == 0:
            return ticks.drop_columns("venue")
        times = values(quotes, "recv_time")
        symbols, venues = (
            self._symbols.of_rows(quotes["symbol"]),
            self._venues.of_rows(quotes["venue"]),
        )
        self._make_room()
        if (behind := times < self._clocks[symbols]).any():
            row = int(behind.argmax())
            raise out_of_order("the best bid and offer", quotes["symbol"][row].as_py(), times[row])
        self._clocks[symbols] = times
        best = {}
        for at, side in enumerate(("bid", "ask")):
            names = (side, f"{side}_size")
            given = [times, symbols, venues, *(numbers(quotes, name) for name in names)]
            state = self._until[at], self._prices[at], self._sizes[at]
            found = np.empty(len(quotes)), np.empty(len(quotes))
            arrays = [*map(frozen, given), *state, *found]
            best_of_side(1.0 - 2 * at, QUOTE_LIFETIME, *arrays)
            for name, column in zip(names, found, strict=True):
                if name in ticks.column_names:
                    best[name] = nan_as_null(column if quotes is ticks else _in(is_quote, column))
        return with_columns(ticks.drop_columns("venue"), **best)

    def _make_room(self) -> None:
        symbols, venues = len(self._symbols.numbers), len(self._venues.numbers)
        if venues > MAX_VENUES:
            raise InputError(f"the quotes are from over {MAX_VENUES} venues, which is the limit")
        more = (0, 0), (0, symbols - self._until.shape[1]), (0, venues - self._until.shape[2])
        if more[1][1] or more[2][1]:
            self._clocks = np.pad(self._clocks, more[1], constant_values=NO_TIME)
            self._until = np.pad(self._until, more, constant_values=NO_TIME)
            self._prices, self._sizes = np.pad(self._prices, more), np.pad(self._sizes, more)


def _in(rows: Array, given: Array) -> Array:
    column = np.full(len(rows), np.nan)
    column[rows] = given
    return column
