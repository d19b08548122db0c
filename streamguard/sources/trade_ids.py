"""The trades that a venue's own numbers show to have come before."""

from bisect import bisect_left

import numpy as np

from streamguard.core.arrow import Array

_REMEMBERED_RANGES = 10_000


class TradeIds:
    """The numbers taken so far for one symbol, as ranges in order."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def take(self, firsts: Array, lasts: Array) -> Array:
        """True for each message none of whose trades, `first` to `last`, has been taken."""
        starts, ends = self._starts, self._ends
        del starts[:-_REMEMBERED_RANGES], ends[:-_REMEMBERED_RANGES]
        fresh = np.ones(len(firsts), bool)
        if (firsts[1:] > lasts[:-1]).all() and (not ends or firsts[0] > ends[-1]):
            breaks = firsts[1:] - 1 > lasts[:-1]
            starts += firsts[np.append(True, breaks)].tolist()
            ends += lasts[np.append(breaks, True)].tolist()
            return fresh
        for row, (first, last) in enumerate(zip(firsts.tolist(), lasts.tolist(), strict=True)):
            at = bisect_left(ends, first)
            if at < len(starts) and starts[at] <= last:
                fresh[row] = False
            elif at and ends[at - 1] == first - 1:
                ends[at - 1] = last
            else:
                starts.insert(at, first)
                ends.insert(at, last)
        return fresh
