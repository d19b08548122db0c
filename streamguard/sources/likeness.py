"""Whether two sequences of one symbol's trades are the same trades, or two venues'.

Single trades say little, since two venues often trade the same size at the same price at once.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.columns import Array, to_numpy
from streamguard.ticks import values
from streamguard.times import UNITS

_NEAR = 10 * UNITS["m"]
_FEWEST_INSTANTS = 3
RUN = 16  # successive trades
_SHARE_OF_RUNS, _SHARE_OF_TRADES = 0.5, 0.99


class Likeness(Enum):
    APART = auto()  # They hardly overlap in time.
    SAME = auto()
    RESTAMPED = auto()  # The same trades, on another clock or with rounded times.
    DIFFERENT = auto()


class Prints(NamedTuple):
    """Ticks in time order, with a hash of each one's numbers."""

    times: Array
    marks: Array

    @classmethod
    def of(
        cls, ticks: pa.Table, rows: Array, names: tuple[str, ...] = ("price", "size")
    ) -> "Prints":
        marks = np.zeros(len(rows), np.uint64)
        for name in filter(ticks.column_names.__contains__, names):
            marks = _mixed(marks, to_numpy(ticks[name])[rows].view(np.uint64))
        return cls(values(ticks, "recv_time")[rows], marks)

    def among(self, other: "Prints") -> Array:
        """True where the other has ticks shortly before and after, or at that instant."""
        around = np.concatenate([[-(1 << 62)], other.times, [(1 << 63) - 1]])
        before = around[np.searchsorted(around, self.times, "right") - 1]
        after = around[np.searchsorted(around, self.times)]
        return np.asarray((before >= self.times - _NEAR) & (after <= self.times + _NEAR))

    def matched_in(self, other: "Prints") -> Array:
        """True where the other has an equal tick. Each of its ticks matches only one."""
        keys, others = (_mixed(p.marks, p.times.view(np.uint64)) for p in (self, other))
        order, others = np.argsort(keys, kind="stable"), np.sort(others)
        keys = keys[order]
        earlier_equals = np.arange(len(keys)) - np.searchsorted(keys, keys)
        available = np.searchsorted(others, keys, "right") - np.searchsorted(others, keys)
        matched = np.empty(len(keys), bool)
        matched[order] = earlier_equals < available
        return matched

    def runs(self, length: int) -> Array:
        """A hash of the numbers of each run of successive ticks."""
        count = len(self.marks) - length + 1
        runs = np.zeros(count, np.uint64)
        for step in range(length):
            runs = _mixed(runs, self.marks[step : step + count])
        return runs


def likeness(one: Prints, other: Prints) -> Likeness:
    """It is enough that either is part of the other, as an extract or a file that has grown is."""
    if not (len(one.times) and len(other.times)) or (
        one.times[0] > other.times[-1] or other.times[0] > one.times[-1]
    ):
        return Likeness.APART
    sides = [(one, other, one.among(other)), (other, one, other.among(one))]
    if min(len(np.unique(own.times[inside])) for own, _, inside in sides) < _FEWEST_INSTANTS:
        return Likeness.APART
    matched = max(_matched_share(*side) for side in sides)
    if matched >= _SHARE_OF_TRADES:
        return Likeness.SAME
    length = min(RUN, *(int(inside.sum()) for _, _, inside in sides))
    for own, rest, inside in sides:
        runs = own.runs(length)[inside[: len(inside) - length + 1]]
        if len(runs) and np.isin(runs, rest.runs(length)).mean() >= _SHARE_OF_RUNS:
            return Likeness.SAME if matched >= _SHARE_OF_RUNS else Likeness.RESTAMPED
    return Likeness.DIFFERENT


def _matched_share(own: Prints, rest: Prints, inside: Array) -> float:
    matched = own.matched_in(rest)
    # The other may have been cut within its first or its last instant.
    judged = inside & (matched | ~np.isin(own.times, rest.times[[0, -1]]))
    is_enough = len(np.unique(own.times[judged])) >= _FEWEST_INSTANTS
    return float(matched[judged].mean()) if is_enough else 0.0


def _mixed(hashes: Array, more: Array) -> Array:
    mixed = (hashes ^ more ^ (more >> np.uint64(32))) * np.uint64(0x9E37_79B9_7F4A_7C15)
    return np.asarray(mixed ^ (mixed >> np.uint64(29)))
