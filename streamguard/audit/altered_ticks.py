"""A user's table of ticks, and the altered copies on which an audit runs their pipeline."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import Array, from_text, present, to_arrow, to_numpy, whole
from streamguard.core.errors import InputError, RowError, option, suggestion
from streamguard.core.times import UNITS
from streamguard.ticks.column_names import find_columns
from streamguard.ticks.time_parser import TimeParser

_BREAK = 5 * UNITS["m"]  # A longer silence may be the end of a session.
_PRICES, _SIZES = ("bid", "ask", "price"), ("bid_size", "ask_size", "size")
_FEW_VALUES = 12


def read_stamps(table: pa.Table, name: str, unit: str | None = None) -> Array:
    try:
        stamps = TimeParser(unit).read(table[name])
    except RowError as error:
        raise InputError(f"column '{name}', {error}") from None
    if stamps.null_count:
        raise InputError(f"column '{name}' is empty in row {present(stamps).argmin() + 1}")
    return to_numpy(stamps)


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def as_floats(column: pa.Array | pa.ChunkedArray) -> Array:
    return to_numpy(column.cast(pa.float64(), safe=False), null=np.nan)


class Ticks:
    """One table. A stream is one symbol's ticks of one kind, such as its quotes."""

    def __init__(self, table: pa.Table, time: str | None) -> None:
        names = table.column_names
        if len(table) == 0:
            raise InputError("a table of ticks has no rows")
        if len(set(names)) < len(names):
            raise InputError("two columns of the ticks have the same name. Rename one")
        if time is not None and time not in names:
            raise InputError(f"the ticks have no column '{time}'. {suggestion(time, names)}")
        clock = time or next((name for name in ("recv_time", "time") if name in names), None)
        found = find_columns(names, {"time": clock} if clock else {})
        if "time" not in found:
            naming = option("time", flag="--column time=NAME")
            raise InputError(f"the ticks have no time among {names[:30]}. Name it with {naming}")
        self.table = table.combine_chunks()
        self.plain = {plain: names[at] for plain, at in found.items()}
        self.unit = _unit_of_small_numbers(table[self.plain["time"]])
        self.times = read_stamps(table, self.plain["time"], self.unit)
        self.kinds = np.zeros(len(table), np.int64)
        for plain in _PRICES:
            if plain in self.plain and is_number(table[self.plain[plain]].type):
                self.kinds = self.kinds * 2 + np.isnan(as_floats(table[self.plain[plain]]))
        self.streams = self.kinds
        if "symbol" in self.plain:
            symbols, _ = from_text(table[self.plain["symbol"]].cast(pa.string()))
            self.streams = np.unique(symbols * 8 + self.kinds, return_inverse=True)[1]
        self._order = np.lexsort((self.times, self.streams))
        self._roles = {name: role for name in names if (role := self._role(name))}

    def _role(self, name: str) -> str | None:
        """How a column is altered. Clocks and keys are not: that could move a tick to the past."""
        column = whole(self.table[name])
        plain = next((plain for plain, own in self.plain.items() if own == name), None)
        if plain in ("time", "event_time", "symbol") or pa.types.is_temporal(column.type):
            return None
        if pa.types.is_null(column.type) or name.startswith("__index_level_"):
            return None
        if pa.types.is_nested(column.type):
            return "category"
        if not is_number(column.type):
            codes = from_text(column)[0][self._order]
            return None if plain != "side" and self._counts_up(codes) else "category"
        if plain in _PRICES or plain in _SIZES:
            return "price" if plain in _PRICES else "size"
        values = as_floats(column)[self._order]
        if self._counts_up(values):
            return None
        values = values[np.isfinite(values)]
        if (values != np.rint(values)).any():
            return "price"
        return "category" if len(np.unique(values)) <= _FEW_VALUES else "size"

    def _counts_up(self, values: Array) -> bool:
        """Whether it behaves like a date, a time of day or a sequence number."""
        steps = np.diff(values)[np.diff(self.streams[self._order]) == 0]
        rises, falls = (steps > 0).sum(), (steps < 0).sum()
        return bool(falls * 20 <= rises and (rises == 0 or len(values) > 20))

    @cached_property
    def removable(self) -> Array:
        """All but the first and last ticks of a session, on which a grid of rows may rest."""
        order = self._order
        inside = (np.diff(self.streams[order]) == 0) & (np.diff(self.times[order]) <= _BREAK)
        removable = np.empty(len(order), bool)
        removable[order] = np.append(inside, False) & np.append(False, inside)
        return removable

    def with_equal_ties(self) -> pa.Table:
        """Ticks that share a stamp get the last one's values, so that their order cannot matter."""
        order = self._order
        differs = (np.diff(self.streams[order]) != 0) | (np.diff(self.times[order]) != 0)
        lasts = np.flatnonzero(np.append(differs, True))
        source = np.empty_like(order)
        source[order] = order[np.repeat(lasts, np.diff(lasts, prepend=-1))]
        taken = {name: self.table[name].take(to_arrow(source)) for name in self._roles}
        return replaced(self.table, taken)

    def with_other_rounding(self) -> pa.Table:
        """Prices that differ in their last bits only. Those that were equal still are."""
        nudged = {
            name: pc.multiply(self.table[name], 1 + 2.0**-45)
            for name, role in self._roles.items()
            if role == "price" and pa.types.is_float64(self.table[name].type)
        }
        return replaced(self.table, nudged)

    def changed(self, table: pa.Table, chosen: Array, move: float, seed: int) -> pa.Table:
        """`table`, which has these rows, with other values in the chosen ones.

        Prices move by `move` to twice that, each stream its own way, and no quote gets crossed.
        With the same seed, a negative `move` takes each the opposite way.
        """
        random, rows = np.random.default_rng(seed), np.flatnonzero(chosen)
        ways = random.choice([-1.0, 1.0], self.streams.max() + 1)[self.streams[rows]]
        factors = 1 + move * ways * (1 + random.random(len(rows)))
        # Some spreads stay narrow, to pass a pipeline's filter on them.
        widening = abs(move) * np.maximum(random.random(len(rows)) - 0.25, 0) / 2
        columns = {}
        for name, role in self._roles.items():
            column = whole(table[name])
            if role == "category":
                source = np.arange(len(table))
                source[rows] = self._others_in_stream(rows, random)
                columns[name] = column.take(to_arrow(source))
                continue
            old = as_floats(column)[rows]
            if role == "size":
                scales = np.array([0.25, 0.5, 2, 3, 10])[random.integers(5, size=len(rows))]
                new = old * scales
                new = np.where(old == np.rint(old), np.floor(new) + 1, new)
            else:
                new = old * (factors + self._side(name) * widening)
            columns[name] = _with_values(column, chosen, old, new)
        return replaced(table, columns)

    def scaled(
        self, table: pa.Table, chosen: Array, prices: Array, sizes: Array, widening: Array
    ) -> pa.Table:
        """`table` with a factor for each chosen row's prices and sizes. NaN empties a value."""
        columns = {}
        for name, role in self._roles.items():
            if role != "category":
                column = whole(table[name])
                old = as_floats(column)[chosen]
                new = old * (sizes if role == "size" else prices + self._side(name) * widening)
                columns[name] = _with_values(column, chosen, old, new)
        return replaced(table, columns)

    def _side(self, name: str) -> int:
        return (name == self.plain.get("ask")) - (name == self.plain.get("bid"))

    def advanced(self, table: pa.Table, cutoff: int) -> pa.Table:
        """`table` with each kind's next tick moved onto the cutoff, where its clock allows."""
        name, later = self.plain["time"], self.times >= cutoff
        kind, never = table[name].type, np.iinfo(np.int64).max
        if not (pa.types.is_timestamp(kind) or pa.types.is_int64(kind)):
            return table
        stamps = to_numpy(table[name])
        unit = max(int(self.times.max()), 1) // max(int(stamps.max()), 1)
        if cutoff % unit:
            return table
        firsts = [self.times[later & (self.kinds == k)].min(initial=never) for k in range(8)]
        # Those in between move too, so that sorted ticks stay sorted. None leaves its session.
        until = min(
            max((first for first in firsts if first < never), default=cutoff),
            self.times[later & ~self.removable].min(initial=never) - 1,
        )
        moved = np.where(later & (self.times <= until), cutoff // unit, stamps)
        return replaced(table, {name: to_arrow(moved, kind)})

    def _others_in_stream(self, rows: Array, random: np.random.Generator) -> Array:
        sizes, streams = np.bincount(self.streams), self.streams[rows]
        return self._order[np.cumsum(sizes)[streams] - 1 - random.integers(sizes[streams])]


def _with_values(column: pa.Array, chosen: Array, old: Array, new: Array) -> pa.Array:
    kind, valid = column.type, present(column)[chosen] & (np.isnan(old) | ~np.isnan(new))
    if not pa.types.is_floating(kind):
        # Away from the old value, or a small move would round back to it.
        step = 10.0 ** -getattr(kind, "scale", 0)
        new = np.where(new > old, np.ceil(new / step), np.floor(new / step)) * step
        most = 10.0**kind.precision * step if pa.types.is_decimal(kind) else 2.0**kind.bit_width / 2
        new = np.where(np.abs(new) < most, new, old // 2)
    values = to_arrow(np.where(valid, new, 0), valid=valid).cast(kind, safe=False)
    return pc.replace_with_mask(column, to_arrow(chosen), values)


def replaced(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    """This keeps the schema's metadata, from which pandas restores its index."""
    arrays = [columns.get(name, table[name]) for name in table.column_names]
    return pa.Table.from_arrays(arrays, schema=table.schema)


def _unit_of_small_numbers(column: pa.ChunkedArray) -> str | None:
    """Times that count from about 0 show no unit. Only their order matters to the verdict."""
    if not is_number(column.type):
        return None
    least, most = as_floats(column).min(), as_floats(column).max()
    if not (least < 10**8 or most > 7 * least):
        return None
    return "ns" if pa.types.is_integer(column.type) else "s"
