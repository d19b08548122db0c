"""Wild values in a training set, which would otherwise decide a fit by themselves."""

import numpy as np

from streamguard.core.arrow import Array

_TAIL, _WIDTHS = 0.01, 3
_FEWEST_VALUES, _MOST_ROWS = 20, 4_000


def tame_range(matrix: Array) -> Array | None:
    """The least and the most to clip each column to, or None if no value is wild.

    The body of a column is its central 98%, leaving aside its median, so that a column that is
    mostly 0 has one too. A value is wild if it is over three widths of the body beyond it. The
    range ends just outside the other values, so that a tree can still tell the wild ones from them.
    """
    limits = np.full((2, matrix.shape[1]), [[-np.inf], [np.inf]])
    chosen = np.random.default_rng(0).integers(len(matrix), size=_MOST_ROWS)
    some = matrix if len(matrix) <= _MOST_ROWS else matrix[chosen]
    for position, ordered in enumerate(np.sort(some.T)):
        if not len(known := ordered[~np.isnan(ordered)]):
            continue
        median = known[len(known) // 2]
        if len(others := known[known != median]) < _FEWEST_VALUES:
            continue
        tail = int(np.ceil(_TAIL * len(others)))
        low, high = min(others[tail], median), max(others[-1 - tail], median)
        column, width = np.ascontiguousarray(matrix[:, position]), high - low
        if (below := column < low - _WIDTHS * width).any():
            limits[0, position] = np.nanmin(column[~below]) - width / 20
        if (above := column > high + _WIDTHS * width).any():
            limits[1, position] = np.nanmax(column[~above]) + width / 20
    return limits if np.isfinite(limits).any() else None


def tamed(column: Array) -> Array:
    limits = tame_range(column[:, None])
    return column if limits is None else np.asarray(np.clip(column, *limits))
