"""Where to cut. A short leak shows only in the rows just before a cut, so the places matter."""

from collections.abc import Iterable, Iterator
from itertools import count, islice, zip_longest

import numpy as np

from streamguard.audit.altered_ticks import Ticks
from streamguard.audit.outputs import PipelineOutput
from streamguard.core.arrow import Array

_GOLDEN = (5**0.5 - 1) / 2


def clocks(tables: Iterable[Ticks]) -> list[Array]:
    """The distinct stamps of each kind of tick."""
    return [np.unique(t.times[t.kinds == kind]) for t in tables for kind in np.unique(t.kinds)]


def spread_out(limits: Array, random: np.random.Generator) -> Iterator[int]:
    """Endless, and even however soon it is stopped."""
    start = random.random()
    return (int(limits[int((start + n * _GOLDEN) % 1 * len(limits))]) for n in count())


def lookback_places(
    limits: Array, stamps: list[Array], random: np.random.Generator
) -> Iterator[int]:
    """Endless: ordinary rows, and the silences over which a count of rows or a fill reaches."""
    # Early, to leave room for a long window, and with the next row near, to bound a short one.
    span = slice(len(limits) // 10, len(limits) // 2 + 1)
    gaps = np.diff(limits, append=limits[-1])[span]
    ordinary = spread_out(limits[span][gaps <= np.median(gaps)], random)
    yield from islice(ordinary, 2)
    for clock in stamps[:2]:
        yield int(limits[_waits(limits, clock)[1].argmax()])
    yield from ordinary


def cutoffs(
    output: PipelineOutput, limits: Array, stamps: list[Array], random: np.random.Generator
) -> Iterator[int]:
    """Endless choices from `limits`: where known faults show, in turn with ordinary rows."""
    # At a start, a window is not yet full and gets filled backwards.
    starts = [limits[0], limits[-1], limits[np.diff(limits, prepend=limits[0]).argmax()]]
    starts += output.limits[np.flatnonzero(np.diff(output.symbols))[:3] + 1].tolist()
    joins = []
    for clock in stamps:
        since, until = _waits(limits, clock)
        # The tick soonest after a row, often on it; then where a nearest join or a fill looks on.
        soonest = np.flatnonzero(until == until[until >= 0].min(initial=until.max()))
        joins.append(limits[[random.choice(soonest), (since - until).argmax(), since.argmax()]])
    extremes = [
        output.limits[np.nan_to_num(np.abs(output.values(name))).argmax()]
        for name in random.permutation(output.features)[:4].tolist()
    ]
    turns = zip_longest(*joins, starts, extremes)
    aimed = dict.fromkeys(int(cut) for turn in turns for cut in turn if cut is not None)
    ordinary = spread_out(limits, random)
    for number, cut in enumerate(cut for cut in aimed if limits[0] <= cut <= limits[-1]):
        yield cut
        if number % 3 == 2:
            yield next(ordinary)
    yield from ordinary


def label_ends(ends: Array, stamps: Array, random: np.random.Generator) -> Iterator[int]:
    """Endless: the ends that a tick follows soonest and latest, and then ordinary ones."""
    until = _waits(ends, stamps)[1]
    yield from (int(ends[until.argmin()]), int(ends[until.argmax()]))
    yield from spread_out(ends, random)


def combs(limits: Array, random: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Starts and ends of many short stretches, to be changed in one run.

    The first four have a tooth at every row between them. Wider ones suit longer windows.
    """
    wide = [(period, int(random.integers(period))) for period in (64, 16, 256, 1024, 128, 32)]
    for period, phase in [(4, 0), (4, 1), (4, 2), (4, 3), *wide]:
        ends = limits[phase + period // 4 :: period]
        if len(ends) > 1:
            yield limits[phase::period][: len(ends)], ends


def _waits(limits: Array, clock: Array) -> tuple[Array, Array]:
    """The time since the tick before each limit and until the next; negative if there is none."""
    following = np.searchsorted(clock, limits)
    return (
        limits - clock.take(following - 1, mode="clip"),
        clock.take(following, mode="clip") - limits,
    )
