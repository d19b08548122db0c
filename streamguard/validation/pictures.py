"""Pictures as SVG, for notebooks and reports. Their size does not grow with the rows."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from streamguard.columns import Array
from streamguard.validation.rules import EMBARGOED, PURGED, ROLES, TEST, TRAIN, UNUSED

if TYPE_CHECKING:
    from streamguard.validation.cells import Cells

MOST_LINES = 45
_LEFT, _PLOT, _WIDTH, _TOP, _LINE = 70, 560, 900, 58, 18
# Told apart with any kind of colour blindness (the Okabe-Ito palette).
_ROLE_COLOURS = ("#eeeeee", "#9ecfee", "#0072b2", "#e69f00", "#b2381c")
_PATH_COLOURS = ("#9ecfee", "#f2c366", "#8fd6bf", "#e3b5d0", "#f0e442", "#eba77a", "#c4c4c4")


@dataclass(frozen=True, repr=False)
class Picture:
    svg: str

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")


def box(x: float, y: float, width: float, colour: str, height: float = _LINE - 4) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'
    )


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y + 11:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def framed(title: str, parts: list[str], bottom: float) -> Picture:
    height = round(bottom + 26)
    return Picture(
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" style="max-width:100%" font-family="sans-serif" font-size="11" '
        f'fill="#222"><title>{escape(title)}</title>{box(0, 0, _WIDTH, "#fff", height)}'
        f'<text x="{_LEFT}" y="22" font-size="14" font-weight="bold">{escape(title)}</text>'
        f"{''.join(parts)}</svg>"
    )


def _first_of(total: int) -> str:
    return f" (the first {MOST_LINES} of {total:,})" if total > MOST_LINES else ""


def splits(roles_by_split: Iterable[Array], total: int) -> Picture:
    """A line for each split, with its rows in order of time."""
    counted = (TRAIN, TEST, PURGED, EMBARGOED)
    columns = [_LEFT + _PLOT + offset for offset in (64, 126, 184, 260)]
    parts, y, rows = [], _TOP, 0
    for n, role in enumerate((*counted, UNUSED)):
        x = _LEFT + 95 * n
        parts += [box(x, 34, 14, _ROLE_COLOURS[role]), text(x + 19, 34, ROLES[role])]
    parts += [text(x, 38, ROLES[role], "end") for x, role in zip(columns, counted, strict=True)]
    for number, roles in enumerate(islice(roles_by_split, MOST_LINES)):
        rows = len(roles)
        bins = min(rows, _PLOT // 2)
        shown = np.maximum.reduceat(roles, np.arange(bins) * rows // bins)
        step = _PLOT / bins
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(shown)) + 1), bins]):
            colour = _ROLE_COLOURS[shown[start]]
            parts.append(box(_LEFT + start * step, y, (stop - start) * step, colour))
        parts.append(text(_LEFT - 8, y, f"split {number}" if total > 1 else "split", "end"))
        for x, role in zip(columns, counted, strict=True):
            parts.append(text(x, y, f"{np.count_nonzero(roles == role):,}", "end"))
        y += _LINE
    parts.append(text(_LEFT + _PLOT / 2, y + 2, f"{rows:,} rows, in order of time", "middle"))
    return framed(f"Splits{_first_of(total)}", parts, y)


def paths(test_groups: Sequence[tuple[int, ...]], table: Array) -> Picture:
    """A line for each split. Each group that it tests shows the path that it goes to."""
    count, groups = table.shape
    step = (_WIDTH - _LEFT - 20) / groups
    middles = _LEFT + step * (np.arange(groups) + 0.5)
    word, legible = ("group ", "path ") if step > 60 else ("", ""), step > 20
    parts = [text(x, 38, f"{word[0]}{g}", "middle") for g, x in enumerate(middles) if legible]
    y = _TOP
    for split, tested in enumerate(test_groups[:MOST_LINES]):
        parts.append(text(_LEFT - 8, y, f"split {split}", "end"))
        parts.append(box(_LEFT, y, step * groups, _ROLE_COLOURS[UNUSED]))
        for group in tested:
            path = int(np.searchsorted(table[:, group], split))
            colour = _PATH_COLOURS[path % len(_PATH_COLOURS)]
            parts.append(box(_LEFT + group * step, y, step * 0.98, colour))
            parts += [text(middles[group], y, f"{word[1]}{path}", "middle")] if legible else []
        y += _LINE
    title = f"CPCV: {count:,} paths from {len(test_groups):,} splits{_first_of(len(test_groups))}"
    return framed(title, parts, y - _LINE / 2)


def overlap(cells: Cells, rows: Array, uniqueness: Array) -> Picture:
    """A line for each of the first row's symbol's labels, over the count of open labels."""
    if cells.symbols is not None:
        rows = rows[cells.symbols[rows] == cells.symbols[rows[0]]]
    total, rows = len(rows), rows[:MOST_LINES]
    first, last = cells.first[rows].min(), cells.last[rows].max()
    places = cells.places[first : last + 1] - cells.places[first]
    xs = _LEFT + places / places[-1] * _PLOT
    right, y = _LEFT + _PLOT + 30, _TOP
    parts = [text(_LEFT, 38, "label"), text(right, 38, "uniqueness")]
    for row in rows:
        start, stop = xs[cells.first[row] - first], xs[cells.last[row] - first]
        parts += [
            text(_LEFT - 8, y, f"row {row}", "end"),
            box(start, y, max(stop - start, 1), _ROLE_COLOURS[TRAIN]),
            box(right, y, 180, _ROLE_COLOURS[UNUSED]),
            box(right, y, 180 * uniqueness[row], _ROLE_COLOURS[TEST]),
            text(right + 186, y, f"{uniqueness[row]:.3g}"),
        ]
        y += _LINE
    pixels = np.searchsorted(xs, _LEFT + np.arange(_PLOT) + 0.5, "right") - 1
    counts = cells.concurrency[first:last][pixels]
    peak, y = max(counts.max(), 1), y + 70
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(counts)) + 1), _PLOT]):
        height = 60 * counts[start] / peak
        parts.append(box(_LEFT + start, y - height, stop - start, "#999999", height))
    parts += [
        text(_LEFT - 8, y - 64, f"{peak:,}", "end"),
        text(_LEFT - 8, y - 10, "0", "end"),
        text(right, y - 36, "open labels"),
        text(_LEFT, y + 4, cells.times.show(cells.edges[first])),
        text(_LEFT + _PLOT, y + 4, cells.times.show(cells.t1[rows].max()), "end"),
    ]
    return framed(f"Label overlap{_first_of(total)}", parts, y)
