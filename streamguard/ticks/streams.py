"""Each symbol's rows in turn, for the steps of reading that depend on a symbol's earlier rows."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, to_numpy
from streamguard.core.errors import InputError, option
from streamguard.core.times import EARLIEST, format_time

NO_TIME = EARLIEST - 1
_FEW_ROWS = 4096  # These often hold every symbol of a batch.


def numbers(ticks: pa.Table, name: str) -> Array:
    """A column of numbers with NaN for null, whether or not the table has it."""
    if name in ticks.column_names:
        return to_numpy(ticks[name], null=np.nan)
    return np.full(len(ticks), np.nan)


def new_symbols(positions: Array, names: list[str], known: set[str]) -> list[str]:
    """The names that some row has, and that are not yet known."""
    new = [at for at, name in enumerate(names) if name not in known]
    if new and not np.bincount(positions[:_FEW_ROWS], minlength=len(names))[new].all():
        counts = np.bincount(positions, minlength=len(names))
        new = [at for at in new if counts[at]]
    return [names[at] for at in new]


class Numbering:
    """Numbers for names, which unlike a column's own codes are the same in every batch."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def of(self, names: list[str]) -> Array:
        return np.array([self.numbers.setdefault(n, len(self.numbers)) for n in names], np.int64)

    def of_rows(self, column: pa.Array | pa.ChunkedArray) -> Array:
        positions, names = from_text(column)
        return self.of(names)[positions]


class Streams:
    """Rows that are grouped by a number, and what each group's last row held in earlier batches."""

    def __init__(self) -> None:
        self._kept: dict[str, Array] = {}

    def arrange(self, groups: Array) -> None:
        """Start on a batch, which must have rows."""
        self._order: Array | slice = slice(None)
        if (groups[1:] < groups[:-1]).any():
            small = groups.astype(np.uint16) if groups.max() < 1 << 16 else groups  # sorts faster
            self._order = np.argsort(small, kind="stable")
        ordered = groups[self._order]
        self._firsts = np.append(0, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
        self._lasts, self._groups = (
            np.append(self._firsts[1:], len(groups)) - 1,
            ordered[self._firsts],
        )

    def previous(self, name: str, values: Array, absent: float) -> Array:
        """For each row, the value in its group's row before."""
        kept, ordered = self.kept(name, self._groups, absent), values[self._order]
        before = np.roll(ordered, 1)
        before[self._firsts], kept[self._groups] = kept[self._groups], ordered[self._lasts]
        return self._in_row_order(before)

    def latest(self, given: Array, columns: dict[str, Array], absent: float) -> dict[str, Array]:
        """For each row, the values in its group's latest row that is `given`, itself included."""
        count, given = len(given), given[self._order]
        # Positions from `count` on stand for what was kept of each group.
        rows = np.arange(count) if isinstance(self._order, slice) else self._order.copy()
        rows[self._firsts] = np.where(given[self._firsts], rows[self._firsts], count + self._groups)
        places = np.arange(count, dtype=np.int32) * given
        places[self._firsts] = self._firsts
        rows = rows.take(np.maximum.accumulate(places))
        lasts, rows, found = rows[self._lasts], self._in_row_order(rows), {}
        for name, values in columns.items():
            kept = self.kept(name, self._groups, np.nan if values.dtype == float else absent)
            values = np.append(values, kept)
            found[name], kept[self._groups] = values.take(rows), values[lasts]
        return found

    def kept(self, name: str, groups: Array, absent: float) -> Array:
        """Each group's last value, in an array that has room for these groups."""
        kept = self._kept.setdefault(name, np.full(0, absent))
        if (more := int(groups.max()) + 1 - len(kept)) > 0:
            kept = self._kept[name] = np.append(kept, np.full(more, absent))
        return kept

    def _in_row_order(self, ordered: Array) -> Array:
        if isinstance(self._order, slice):
            return ordered
        values = np.empty_like(ordered)
        values[self._order] = ordered
        return values


class OrderedStreams(Streams):
    """For a step that needs each symbol's rows in time order."""

    def __init__(self, step: str) -> None:
        super().__init__()
        self._step, self._numbering = step, Numbering()

    def follow(self, symbols: pa.Array | pa.ChunkedArray, times: Array) -> Array:
        """Start on a batch. Returns for each row the time of its symbol's row before."""
        self.arrange(self._numbering.of_rows(symbols))
        before = self.previous("time", times, NO_TIME)
        if (times < before).any():
            row = int((times < before).argmax())
            raise out_of_order(self._step, symbols[row].as_py(), int(times[row]))
        return before


def out_of_order(step: str, symbol: str, time: int) -> InputError:
    return InputError(
        f"{step} needs each symbol's rows in time order, but {symbol!r} steps back to "
        f"{format_time(time)}. Put them in order, or for a file give {option('sort', True)}"
    )
