"""How far back a column reads: alter the ticks before a place, and see how long rows differ."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamguard.audit.outputs import Comparison, PipelineOutput
from streamguard.core.arrow import Array
from streamguard.core.times import Duration

# A running sum keeps a residue of the large values that have left its window. That is more than
# ordinary rounding, and it can last to the end of the data.
_RESIDUE = 100  # times the column's noise
_LARGEST_RESIDUE = 1e-6  # of its typical size
_NEARLY_ZERO = 1e-3  # of its typical size. A root magnifies the residue in a variance of 0.
_END = 0.95  # of the rows


@dataclass(frozen=True)
class _Reach:
    """From the place to the last row that differed, and to the first that no longer did."""

    place: int
    seen: int
    bound: int


class Lookbacks:
    def __init__(self, base: PipelineOutput) -> None:
        self._limits = np.unique(base.limits)
        self._reaches: dict[str, list[_Reach]] = defaultdict(list)
        self._endless: set[str] = set()

    def observe(self, comparison: Comparison, name: str, noise: float, place: int) -> None:
        """Learn from a run in which the ticks before `place` were altered."""
        rows, limits = differing(comparison, name, noise), self._limits
        if len(rows) == 0:
            return
        # A bar that lost all its ticks has no row to compare, but it did read them.
        last = int(comparison.base.limits[np.append(rows, comparison.lost)].max())
        if last < place:
            return
        clear = int(np.searchsorted(limits, last, "right"))
        # From a late place, even a short window reaches the end.
        if clear > _END * len(limits) and place <= limits[len(limits) // 2]:
            self._endless.add(name)
        bound = int(limits[clear]) if clear < len(limits) else last + 1
        self._reaches[name].append(_Reach(place, last - place, bound - place))

    def slowest_places(self, stamps: Array) -> Iterator[int]:
        """Where the longest window would last longest, if it is counted in rows or in ticks."""
        finite = [
            r for name, own in self._reaches.items() if name not in self._endless for r in own
        ]
        for clock in (self._limits, stamps) if finite else ():
            ends = [(reach.place, reach.place + reach.seen) for reach in finite]
            count = max(1, int(np.diff(np.searchsorted(clock, ends)).max()))
            if count < len(clock):
                start = clock[(clock[count:] - clock[:-count]).argmax()]
                # A tick is read only by the rows after it.
                side: Literal["left", "right"] = "right" if clock is stamps else "left"
                yield int(
                    self._limits.take(np.searchsorted(self._limits, start, side), mode="clip")
                )

    def lengths(self) -> dict[str, Duration | None]:
        """None where no end was found. A column that was never seen to differ is left out."""
        lengths: dict[str, Duration | None] = {}
        for name, reaches in self._reaches.items():
            # A gap in the rows loosens a bound, without showing a longer reach.
            longest = max(reaches, key=lambda reach: (reach.seen, -reach.bound))
            lengths[name] = None if name in self._endless else Duration(f"{longest.bound}ns")
        return lengths


def differing(comparison: Comparison, name: str, noise: float) -> Array:
    """The rows that changed by more than the residue of large values."""
    base, typical = comparison.base, comparison.base.typical(name)
    rows = comparison.changed(name, noise + min(_RESIDUE * noise, _LARGEST_RESIDUE * typical))
    if not base.rounding(name):
        return rows
    # Over a flat window, a residue alone decides between 0, nearly 0, 0/0 and 1/0.
    sizes = np.nan_to_num(np.abs(comparison.pairs(name)), posinf=0).max(axis=0)
    return np.intersect1d(rows, comparison.rows[sizes > _NEARLY_ZERO * typical])
