"""Splits, paths and overlapping labels as SVG. Their size does not grow with the rows."""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.validation.cells import Cells
from streamguard.validation.groups import EMBARGOED, PURGED, ROLES, TEST, TRAIN, UNUSED
from streamguard.views.svg import LEFT, LINE, WIDTH, Picture, box, framed, text

MOST_LINES = 45
_PLOT, _TOP = 560, 58
# Told apart with any kind of colour blindness (the Okabe-Ito palette).
_ROLE_COLOURS = ("#eeeeee", "#9ecfee", "#0072b2", "#e69f00", "#b2381c")
_PATH_COLOURS = ("#9ecfee", "#f2c366", "#8fd6bf", "#e3b5d0", "#f0e442", "#eba77a", "#c4c4c4")


class Drawn:
    """Shown in a notebook as its `picture()`."""

    def _repr_svg_(self: Any) -> str:
        return self.picture().svg


def _first_of(total: int) -> str:
    return f" (the first {MOST_LINES} of {total:,})" if total > MOST_LINES else ""


def splits(roles_by_split: Iterable[Array], total: int) -> Picture:
    """A line for each split, with its rows in order of time."""
    counted = (TRAIN, TEST, PURGED, EMBARGOED)
    columns = [LEFT + _PLOT + offset for offset in (64, 126, 184, 260)]
    parts, y, rows = [], _TOP, 0
    for n, role in enumerate((*counted, UNUSED)):
        x = LEFT + 95 * n
        parts += [box(x, 34, 14, _ROLE_COLOURS[role]), text(x + 19, 34, ROLES[role])]
    parts += [text(x, 38, ROLES[role], "end") for x, role in zip(columns, counted, strict=True)]
    for number, roles in enumerate(islice(roles_by_split, MOST_LINES)):
        rows = len(roles)
        bins = min(rows, _PLOT // 2)
        shown = np.maximum.reduceat(roles, np.arange(bins) * rows // bins)
        step = _PLOT / bins
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(shown)) + 1), bins]):
            colour = _ROLE_COLOURS[shown[start]]
            parts.append(box(LEFT + start * step, y, (stop - start) * step, colour))
        parts.append(text(LEFT - 8, y, f"split {number}" if total > 1 else "split", "end"))
        for x, role in zip(columns, counted, strict=True):
            parts.append(text(x, y, f"{np.count_nonzero(roles == role):,}", "end"))
        y += LINE
    parts.append(text(LEFT + _PLOT / 2, y + 2, f"{rows:,} rows, in order of time", "middle"))
    return framed(f"Splits{_first_of(total)}", parts, y)


def paths(test_groups: Sequence[tuple[int, ...]], table: Array) -> Picture:
    """A line for each split. Each group that it tests shows the path that it goes to."""
    count, groups = table.shape
    step = (WIDTH - LEFT - 20) / groups
    middles = LEFT + step * (np.arange(groups) + 0.5)
    word, legible = ("group ", "path ") if step > 60 else ("", ""), step > 20
    parts = [text(x, 38, f"{word[0]}{g}", "middle") for g, x in enumerate(middles) if legible]
    y = _TOP
    for split, tested in enumerate(test_groups[:MOST_LINES]):
        parts.append(text(LEFT - 8, y, f"split {split}", "end"))
        parts.append(box(LEFT, y, step * groups, _ROLE_COLOURS[UNUSED]))
        for group in tested:
            path = int(np.searchsorted(table[:, group], split))
            colour = _PATH_COLOURS[path % len(_PATH_COLOURS)]
            parts.append(box(LEFT + group * step, y, step * 0.98, colour))
            parts += [text(middles[group], y, f"{word[1]}{path}", "middle")] if legible else []
        y += LINE
    title = f"CPCV: {count:,} paths from {len(test_groups):,} splits{_first_of(len(test_groups))}"
    return framed(title, parts, y - LINE / 2)


def overlap(cells: Cells, rows: Array, uniqueness: Array) -> Picture:
    """A line for each of the first row's symbol's labels, over the count of open labels."""
    if cells.symbols is not None:
        rows = rows[cells.symbols[rows] == cells.symbols[rows[0]]]
    total, rows = len(rows), rows[:MOST_LINES]
    first, last = cells.first[rows].min(), cells.last[rows].max()
    places = cells.places[first : last + 1] - cells.places[first]
    xs = LEFT + places / places[-1] * _PLOT
    right, y = LEFT + _PLOT + 30, _TOP
    parts = [text(LEFT, 38, "label"), text(right, 38, "uniqueness")]
    for row in rows:
        start, stop = xs[cells.first[row] - first], xs[cells.last[row] - first]
        parts += [
            text(LEFT - 8, y, f"row {row}", "end"),
            box(start, y, max(stop - start, 1), _ROLE_COLOURS[TRAIN]),
            box(right, y, 180, _ROLE_COLOURS[UNUSED]),
            box(right, y, 180 * uniqueness[row], _ROLE_COLOURS[TEST]),
            text(right + 186, y, f"{uniqueness[row]:.3g}"),
        ]
        y += LINE
    pixels = np.searchsorted(xs, LEFT + np.arange(_PLOT) + 0.5, "right") - 1
    counts = cells.concurrency[first:last][pixels]
    peak, y = max(counts.max(), 1), y + 70
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(counts)) + 1), _PLOT]):
        height = 60 * counts[start] / peak
        parts.append(box(LEFT + start, y - height, stop - start, "#999999", height))
    parts += [
        text(LEFT - 8, y - 64, f"{peak:,}", "end"),
        text(LEFT - 8, y - 10, "0", "end"),
        text(right, y - 36, "open labels"),
        text(LEFT, y + 4, cells.times.show(cells.edges[first])),
        text(LEFT + _PLOT, y + 4, cells.times.show(cells.t1[rows].max()), "end"),
    ]
    return framed(f"Label overlap{_first_of(total)}", parts, y)
