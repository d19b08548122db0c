"""The exact sequential bootstrap, in O(n log n) however much the labels overlap.

A draw picks a label in proportion to its average of 1 / (1 + c), where c counts the earlier draws
that cover a point. Each round freezes c, proposes a label and a point in it by the frozen
1 / (1 + c), and accepts with (1 + frozen c) / (1 + c). What is accepted has exactly the wanted
law. A round at most doubles the draws, so most proposals are accepted and the rounds are few.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.core.jit import SOURCES_HASH, kernel, part
from streamguard.engine import sums
from streamguard.validation.cells import Cells
from streamguard.validation.groups import whole_number

MAX_DRAWS = 100_000_000
_FEWEST_PROPOSALS, _MOST_PROPOSALS = 256, 1 << 20


@part
def _add_from(tree: Array, cell: int, amount: int) -> None:
    """In a Fenwick tree, add to the count of this cell and of all later ones."""
    while cell < len(tree):
        tree[cell] += amount
        cell |= cell + 1


@part
def _count_at(tree: Array, cell: int) -> int:
    count = 0
    while cell >= 0:
        count += tree[cell]
        cell = (cell & (cell + 1)) - 1
    return count


@part
def _cell_at(running: Array, first: int, last: int, share: float) -> int:
    """The cell in which a label's running sum passes this share of its total."""
    target = share * sums.growth_at(running[last], running[first], 0)
    cell, span = first, last - first
    while span > 1:
        half = span >> 1
        cell += half * (sums.growth_at(running[cell + half], running[first], 0) <= target)
        span -= half
    return cell


def _compile(sources_hash: str) -> Callable[..., int]:
    def accept(
        proposed: Array,
        chances: Array,
        first: Array,
        last: Array,
        running: Array,
        frozen: Array,
        tree: Array,
        draws: Array,
    ) -> int:
        _ = sources_hash
        count = 0
        for trial in range(len(proposed)):
            label = proposed[trial]
            cell = _cell_at(running, first[label], last[label], chances[trial, 0])
            if chances[trial, 1] * (1 + _count_at(tree, cell)) < 1 + frozen[cell]:
                _add_from(tree, first[label], 1)
                _add_from(tree, last[label], -1)
                draws[count] = label
                count += 1
                if count == len(draws):
                    break
        return count

    return kernel(accept)


_accept = _compile(SOURCES_HASH)


def _appeal(cells: Cells, covered: Array) -> Array:
    """Each label's uniqueness if it were drawn next."""
    return cells.sum(cells.widths / (1 + covered)) / cells.lengths


def draw(cells: Cells, size: int, random: np.random.Generator) -> Array:
    draws = np.empty(whole_number(size, "size", 0, MAX_DRAWS), np.int64)
    tree = np.zeros(len(cells.edges), np.int32)
    done = 0
    while done < size:
        frozen = cells.covering(draws[:done])
        cumulative = _appeal(cells, frozen).cumsum()
        # A round costs a pass over the labels, so many labels deserve a long first round.
        trials = max(_FEWEST_PROPOSALS, done, len(cumulative) // 16)
        trials = min(trials, 2 * (size - done) + 16, _MOST_PROPOSALS)
        # Searching in order spares the cache. The shuffle makes the proposals independent again.
        points = np.sort(random.random(trials)) * cumulative[-1]
        proposed = cumulative[:-1].searchsorted(points, "right")
        random.shuffle(proposed)
        chances = random.random((trials, 2))
        done += _accept(
            proposed, chances, cells.first, cells.last, cells.running, frozen, tree, draws[done:]
        )
    return draws


def sequential_bootstrap(
    t0: Any,
    t1: Any,
    size: int | None = None,
    bars: Any = None,
    seed: Any = None,
    *,
    symbol: Any = None,
) -> Array:
    """Row numbers drawn with replacement, each favouring labels that earlier draws overlap least.

    `size` defaults to the number of labels. `seed` is an integer or a NumPy generator.
    """
    try:
        random = np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed is {seed!r}; give an integer from 0 up, or a generator") from None
    cells = Cells(t0, t1, bars, symbol)
    return draw(cells, len(cells.first) if size is None else size, random)


def bootstrap_probabilities(
    t0: Any, t1: Any, drawn: Any = (), bars: Any = None, *, symbol: Any = None
) -> Array:
    """Each label's chance of being the next draw, after the rows in `drawn`."""
    cells = Cells(t0, t1, bars, symbol)
    rows = [whole_number(row, "a drawn row", 0, len(cells.first) - 1) for row in drawn]
    appeal = _appeal(cells, cells.covering(np.array(rows, np.int64)))
    return appeal / appeal.sum()
