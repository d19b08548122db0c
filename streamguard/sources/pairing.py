"""Pairing ticks that are equal but for their stamps."""

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import kernel


@kernel
def _pair(own: tuple[Array, Array, Array], other: tuple[Array, Array, Array], reach: int) -> None:
    """Each is marks, times and whether paired, in order of mark and time."""
    (marks, times, paired), (other_marks, other_times, taken), at = own, other, 0
    for row in range(len(marks)):
        while at < len(taken) and (
            taken[at]
            or other_marks[at] < marks[row]
            or (other_marks[at] == marks[row] and other_times[at] < times[row] - reach)
        ):
            at += 1
        is_free = not paired[row] and at < len(taken)
        if is_free and other_marks[at] == marks[row] and other_times[at] <= times[row] + reach:
            paired[row] = taken[at] = True


def paired(marks: Array, times: Array, other_marks: Array, other_times: Array, reach: int) -> Array:
    """True for each tick with a partner of its own: one of the same mark, at most `reach` away."""
    order, others = np.lexsort((times, marks)), np.lexsort((other_times, other_marks))
    found, result = np.zeros(len(marks), bool), np.empty(len(marks), bool)
    own = marks[order], times[order], found
    other = other_marks[others], other_times[others], np.zeros(len(others), bool)
    # The closest first, or a tick with no twin would take its neighbour's.
    for within in sorted({reach // 100, reach // 10, reach}):
        _pair(own, other, within)
    result[order] = found
    return result
