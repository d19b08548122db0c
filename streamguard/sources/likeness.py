"""Whether two sequences of one symbol's trades are the same trades, or two venues'.

A common trade says little, since two venues often trade the same size at the same price at once.
Long runs of trades, and trades of rare sizes, tell more.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, to_numpy
from streamguard.core.times import EARLIEST, LATEST, SECOND, UNITS
from streamguard.ticks.batches import values

RUN = 16  # successive trades
_NEAR, _UNBROKEN = 10 * UNITS["m"], UNITS["m"]
_OTHER_CLOCK = SECOND  # how far apart two stamps of one trade may be, for it to be paired
_LARGEST_OFFSET = 2 * SECOND  # between two clocks, on top of that. Margins allow for both.
_FEWEST_INSTANTS, _FEWEST_RARE = 3, 20
_RARE, _MOST, _NEARLY_ALL, _ALL = 0.002, 0.6, 0.9, 0.99  # shares of the trades


class Likeness(Enum):
    APART = auto()  # They hardly overlap in time.
    SAME = auto()
    RESTAMPED = auto()  # The same trades, on another clock or with rounded numbers.
    DIFFERENT = auto()


class Prints(NamedTuple):
    """Ticks in time order."""

    times: Array
    marks: Array  # a hash of each one's numbers
    sizes: Array  # a hash of the first of those alone

    @classmethod
    def of(
        cls, ticks: pa.Table, rows: Array, names: tuple[str, ...] = ("size", "price")
    ) -> "Prints":
        hashes = [np.zeros(len(rows), np.uint64)]
        for name in filter(ticks.column_names.__contains__, names):
            with np.errstate(over="ignore"):  # A copy may have been through float32.
                bits = to_numpy(ticks[name])[rows].astype(np.float32).view(np.uint32)
            hashes.append(_mixed(hashes[-1], bits))
        return cls(values(ticks, "recv_time")[rows], hashes[-1], hashes[min(1, len(hashes) - 1)])

    def distances(self, other: "Prints") -> Array:
        """From each tick back to the other's latest, and on to its next."""
        around = np.concatenate([[EARLIEST - UNITS["d"]], other.times, [LATEST + UNITS["d"]]])
        before = around[np.searchsorted(around, self.times, "right") - 1]
        after = around[np.searchsorted(around, self.times)]
        return np.stack([self.times - before, after - self.times]).view(np.uint64)

    def among(self, other: "Prints", within: int = _NEAR) -> Array:
        return np.asarray(self.distances(other).max(axis=0) <= within)

    def paired_in(self, other: "Prints", reach: int = 0) -> Array:
        """True where the other has an equal tick. Each of its ticks is paired only once."""
        from streamguard.sources.pairing import paired  # Most commands on files need no numba.

        return paired(self.marks, self.times, other.marks, other.times, reach)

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
    if min(_instants(own.times[inside]) for own, _, inside in sides) < _FEWEST_INSTANTS:
        return Likeness.APART
    matched = max(_paired_share(*side, 0) for side in sides)
    length = min(RUN, *(int(inside.sum()) for _, _, inside in sides))
    if matched >= _ALL or any(_shares_rare(*side) or _shares_runs(*side, length) for side in sides):
        return Likeness.SAME if matched >= _MOST else Likeness.RESTAMPED
    return Likeness.DIFFERENT


def repeats(new: Prints, old: Prints, found: Likeness) -> Array | None:
    """Which new trades are old ones, or None if they cannot be told one by one."""
    if found is Likeness.SAME:
        return new.paired_in(old)
    new = new._replace(times=new.times + _offset(new, old))
    paired = new.paired_in(old, _OTHER_CLOCK)
    if found is Likeness.APART:
        # Where one only borders on the other, each has close trades that the other lacks.
        is_twin = any(
            a.paired_in(b, _OTHER_CLOCK)[a.distances(b).min(axis=0) <= _OTHER_CLOCK].all()
            for a, b in ((new, old), (old, new))
        )
        return paired if is_twin else new.paired_in(old)
    shares = (_paired_share(a, b, a.among(b), _OTHER_CLOCK) for a, b in ((new, old), (old, new)))
    return paired if found is Likeness.RESTAMPED and max(shares) >= _NEARLY_ALL else None


def skipped(new: Prints, old: Prints, found: Likeness) -> Array:
    """For new trades that are known to repeat old ones, if only in another shape."""
    told = repeats(new, old, Likeness.RESTAMPED if found is Likeness.DIFFERENT else found)
    return new.among(old, _UNBROKEN) if told is None else told


def _offset(new: Prints, old: Prints) -> int:
    """How far the old clock is ahead, as the runs that both have show it."""
    if min(len(new.times), len(old.times)) < RUN:
        return 0
    _, ours, theirs = np.intersect1d(new.runs(RUN), old.runs(RUN), return_indices=True)
    offset = int(np.median(old.times[theirs] - new.times[ours])) if len(ours) else 0
    return offset if abs(offset) <= _LARGEST_OFFSET else 0


def _instants(times: Array) -> int:
    return int(np.count_nonzero(np.diff(times))) + (len(times) > 0)


def _paired_share(own: Prints, rest: Prints, inside: Array, reach: int) -> float:
    paired = own.paired_in(rest, reach)
    # The other may have been cut within its first or its last instant.
    judged = inside & (paired | ~np.isin(own.times, rest.times[[0, -1]]))
    return float(paired[judged].mean()) if _instants(own.times[judged]) >= _FEWEST_INSTANTS else 0.0


def _shares_runs(own: Prints, rest: Prints, inside: Array, length: int) -> bool:
    runs = own.runs(length)[inside[: len(inside) - length + 1]]
    return len(runs) > 0 and bool(np.isin(runs, rest.runs(length)).mean() >= _MOST)


def _shares_rare(own: Prints, rest: Prints, inside: Array) -> bool:
    """This sees through lost trades and rounded prices, which break every run."""
    _, size, counts = np.unique(own.sizes, return_inverse=True, return_counts=True)
    rare = inside & (counts[size] <= max(_RARE * len(size), 2))
    if np.count_nonzero(rare) < _FEWEST_RARE:
        return False
    by_size = Prints(own.times[rare], own.sizes[rare], own.sizes[rare])
    other = rest._replace(marks=rest.sizes)
    # What pairs with the other's clock far off is chance: those sizes are common there.
    by_chance = by_size.paired_in(other._replace(times=other.times + 10 * SECOND), _OTHER_CLOCK)
    return bool(by_size.paired_in(other, _OTHER_CLOCK).mean() - by_chance.mean() >= _MOST)


def _mixed(hashes: Array, more: Array) -> Array:
    mixed = (hashes ^ more) * np.uint64(0x9E37_79B9_7F4A_7C15)
    return np.asarray(mixed ^ (mixed >> np.uint64(29)))
