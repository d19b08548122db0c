"""Comparing a pipeline's output on altered ticks with its output on the real ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamguard.audit.altered_ticks import as_floats, is_number, read_stamps
from streamguard.core.arrow import Array, from_text, present, to_arrow, to_numpy, whole
from streamguard.core.errors import InputError
from streamguard.core.times import UNITS
from streamguard.spec.spec import SAMPLE_COLUMNS

# What a store's samples, and a table for `evaluate`, hold about each row's outcome.
OUTCOME_COLUMNS = (*SAMPLE_COLUMNS, "weight", "exit_spread_bps")
# Those that are settled by t1. Weights depend on later labels too.
SETTLED_BY_T1 = ("t1", "label", "ret", "outcome", "exit_spread_bps")
UNENDED = np.iinfo(np.int64).max

_ROUNDING = 1e-9  # of a column's typical size
_ROUNDING_OF_FLOAT32 = 1e-5
STEPS_OF_A_TIME = 4  # by which a time that is held as a float may be rounded
_NEAR = 366 * UNITS["d"]


def are_times(values: Array, t0: Array) -> bool:
    """Whether these floats count seconds or a part of them from 1970 to about the time of the rows.

    The size of such a number says nothing of how small a change matters.
    """
    if not len(values := values[np.isfinite(values) & (values != 0)]):
        return False
    low, high = np.quantile(values, [0.1, 0.9])
    first, last = int(t0.min()) - _NEAR, int(t0.max()) + _NEAR
    units = (unit for unit in UNITS.values() if unit <= UNITS["s"])
    return first > 0 and any(first / unit <= low and high <= last / unit for unit in units)


def are_whole(values: Array, largest: float = 2.0**53) -> bool:
    """Beyond `largest` every float is whole, however it was rounded."""
    values = values[np.isfinite(values)]
    return bool(((values == np.rint(values)) & (np.abs(values) <= largest)).all())


class PipelineOutput:
    """Rows in order of symbol and t0. `words` numbers text alike in all of an audit's outputs."""

    def __init__(
        self, table: pa.Table, unit: str | None, inclusive: bool, words: dict[str, int], shift: int
    ) -> None:
        names = table.column_names
        if "t0" not in names:
            raise InputError(
                f"the pipeline's output has no column 't0', only {names[:30]}. "
                "t0 is the time at which a row's features are used"
            )
        if len(set(names)) < len(names):
            raise InputError("two columns of the pipeline's output have the same name. Rename one")
        if len(table) == 0:
            raise InputError("the pipeline returned no rows")
        self.table, self._words, self._unit = table, words, unit
        t0 = read_stamps(table, "t0", unit) - shift  # as far as the ticks were moved
        symbols = self._coded(table["symbol"]) if "symbol" in names else np.zeros(len(table))
        self.rows = np.lexsort((t0, symbols := np.nan_to_num(symbols, nan=-1).astype(np.int64)))
        self.t0, self.symbols = t0[self.rows], symbols[self.rows]
        self.limits = self.t0 + inclusive  # A row may read the ticks before its limit.
        self.features = [
            n for n in names if n not in ("t0", "symbol") and not n.startswith("__index_level_")
        ]
        starts = np.append(True, (np.diff(self.t0) != 0) | (np.diff(self.symbols) != 0))
        self.groups = np.cumsum(starts) - 1  # Rows that share a symbol and a t0 form a group.
        self.firsts = np.flatnonzero(starts)
        self.sizes = np.diff(self.firsts, append=len(t0))
        self._values: dict[str, Array] = {}
        self._times: dict[str, bool] = {}

    def labels(self) -> list[str]:
        """Without a t1 these are no samples, and a `ret` or a `weight` may well be a feature."""
        known = OUTCOME_COLUMNS if "t1" in self.features else ("label",)
        return [name for name in self.features if name in known]

    @cached_property
    def t1(self) -> Array | None:
        """`UNENDED` where it is empty. None if there is no such column, or it holds no times."""
        if "t1" not in self.features:
            return None
        ended = ~np.isnan(self._converted("t1"))
        t1 = np.full(len(ended), UNENDED)
        try:
            t1[ended] = read_stamps(self.table.filter(to_arrow(ended)), "t1", self._unit)
        except InputError:
            return None
        t1 = t1[self.rows]
        return t1 if 2 * (t1 < self.t0).sum() < ended.sum() else None

    @cached_property
    def latest_t1(self) -> Array:
        """Of the rows that share a symbol and a t0, which cannot be told apart."""
        assert self.t1 is not None
        return np.maximum.reduceat(self.t1, self.firsts)[self.groups]

    def t1_of(self, limit: int, symbol: int) -> int | None:
        rows = np.flatnonzero((self.limits == limit) & (self.symbols == symbol))
        return None if self.t1 is None or len(rows) == 0 else int(self.latest_t1[rows[0]])

    def values(self, name: str) -> Array:
        """A column as floats with NaN for null. Times take two, since one would round them."""
        if name not in self._values:
            self._values[name] = self._converted(name)[self.rows]
        return self._values[name]

    def _converted(self, name: str) -> Array:
        if name not in self.table.column_names:  # as when a pivot has not met a symbol yet
            return np.full(len(self.rows), np.nan)
        column = whole(self.table[name])
        if column.type in (pa.int64(), pa.uint64()) or pa.types.is_temporal(column.type):
            exact = to_numpy(column).astype(np.int64)
            rounded = exact.astype(np.float64)
            rest = exact - np.minimum(rounded, 2.0**63 - 1024).astype(np.int64)
            return np.where(present(column), rounded + 1j * rest, np.nan)
        if is_number(column.type) or pa.types.is_boolean(column.type):
            return as_floats(column)
        return self._coded(column)

    def _coded(self, column: pa.Array | pa.ChunkedArray) -> Array:
        if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            codes, words = np.arange(len(column)), column.to_pylist()
        else:
            codes, words = from_text(column)
        known = self._words
        numbers = [np.nan if w is None else known.setdefault(str(w), len(known)) for w in words]
        return np.array([*numbers, np.nan])[codes]

    def rounding(self, name: str) -> float:
        """The share by which two values of a column may differ and still be the same."""
        kind = self.table[name].type
        if not pa.types.is_floating(kind):
            return 0.0
        if self.holds_times(name):
            return STEPS_OF_A_TIME * float(np.finfo(f"f{kind.byte_width}").eps)
        return _ROUNDING if kind == pa.float64() else _ROUNDING_OF_FLOAT32

    def holds_times(self, name: str) -> bool:
        """Of a column of floats."""
        if name not in self._times:
            self._times[name] = are_times(self.values(name), self.t0)
        return self._times[name]

    def typical(self, name: str) -> float:
        sizes = np.abs(self.values(name))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        # Not the median, which is rounding noise in a column that is mostly zero.
        return float(np.quantile(sizes, 0.9)) if len(sizes) else 0.0

    def last_limit(self, symbols: Array, among: Array | slice = slice(None)) -> Array:
        """For each symbol given, the limit of its last row among some."""
        own, limits = np.append(-2, self.symbols[among]), np.append(0, self.limits[among])
        last = np.searchsorted(own, symbols, "right") - 1
        return np.where(own[last] == symbols, limits[last], np.iinfo(np.int64).min)


@dataclass
class Comparison:
    """`rows` of the base are `trial_rows` of the trial. Other groups came, went or changed size."""

    base: PipelineOutput
    trial: PipelineOutput

    def __post_init__(self) -> None:
        base, trial = self.base, self.trial
        if np.array_equal(base.t0, trial.t0) and np.array_equal(base.symbols, trial.symbols):
            self.rows = self.trial_rows = np.arange(len(base.t0))
            self.lost = self.gained = self.rows[:0]
            return
        stamps = np.unique(base.t0)

        def keys(output: PipelineOutput) -> Array:
            t0 = output.t0[output.firsts]
            # Odd for a t0 that the base has, and even between those, so that the order is kept.
            ranks = np.searchsorted(stamps, t0) + np.searchsorted(stamps, t0, "right")
            return output.symbols[output.firsts] * (2 * len(stamps) + 1) + ranks

        own, others = keys(base), keys(trial)
        partners = np.searchsorted(others, own).clip(max=len(others) - 1)
        matched = (others[partners] == own) & (trial.sizes[partners] == base.sizes)
        self.rows = np.flatnonzero(matched[base.groups])
        self.trial_rows = self.rows + (trial.firsts[partners] - base.firsts)[base.groups[self.rows]]
        self.lost = base.firsts[~matched]
        self.gained = np.delete(trial.firsts, partners[matched])

    def pairs(self, name: str) -> tuple[Array, Array]:
        """The old and the new values of the matched rows."""
        return self.base.values(name)[self.rows], self.trial.values(name)[self.trial_rows]

    def distances(self, name: str) -> Array:
        """How far each matched row's value moved; infinite between a value and none."""
        old, new = self.pairs(name)
        distances = _distances(old, new)
        # Rows that share a key may come in any order.
        groups = self.base.groups[self.rows]
        doubtful = np.zeros(len(self.base.sizes), bool)
        doubtful[groups[distances > 0]] = True
        at = np.flatnonzero((doubtful & (self.base.sizes > 1))[groups])
        distances[at] = _distances(*(v[at][np.lexsort((v[at], groups[at]))] for v in (old, new)))
        return distances

    def changed(self, name: str, noise: float) -> Array:
        """The rows of the base whose value differs by more than rounding."""
        sizes = np.nan_to_num(np.abs(self.base.values(name)[self.rows]), posinf=0)
        distances, rounding = self.distances(name), self.base.rounding(name)
        differs = distances > noise + rounding * sizes
        # Rounding does not turn one whole number into another, as in integers with a null.
        if rounding and (doubtful := ~differs & (distances >= 1)).any():
            largest = 2.0 ** (np.finfo(f"f{self.base.table[name].type.byte_width}").nmant + 1)
            if all(are_whole(values, largest) for values in self.pairs(name)):
                differs |= doubtful
        return self.rows[differs]

    def not_trailing(self, name: str, rows: Array) -> Array:
        """Drops the rows that are empty only because the column now ends sooner."""
        ends = self.trial.last_limit(self.base.symbols[rows], ~np.isnan(self.trial.values(name)))
        return rows[self.base.limits[rows] <= ends]


def _distances(old: Array, new: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        distances = np.abs(old - new)
    distances[np.isnan(distances)] = np.inf
    distances[(old == new) | (np.isnan(old) & np.isnan(new))] = 0
    return distances
