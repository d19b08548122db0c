"""Rare events, planted in the ticks so that a pipeline's rare branches run.

A filter that asks the next bar whether this one was a spike reads ahead only at a spike. So each
event is tried with two sequels, and no row up to the start of the sequel may tell them apart.
"""

from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.audit.altered_ticks import Ticks
from streamguard.audit.lookback import differing
from streamguard.audit.outputs import Comparison
from streamguard.core.arrow import Array, to_arrow
from streamguard.core.times import UNITS

_MOST_PLANTS, _FEWEST_ROWS_APART = 48, 16
_ROUND_TIMES = [seconds * UNITS["s"] for seconds in (1, 5, 10, 30, 60, 300, 900, 3600)]
_LONG = 10**9  # rows: as many as there is room for
_LINGERING = 0.1  # the weight of a suspect that an earlier sequel may explain


class Effect(NamedTuple):
    """The factors of prices and sizes, the share by which each side moves out, and removal."""

    price: float = 1.0
    size: float = 1.0
    widening: float = 0.0
    dropped: bool = False


class Event(NamedTuple):
    name: str
    effect: Effect
    rows: int  # how long it lasts; 0 for the ticks of one stamp
    sequel: Effect | None = None  # None if it goes on
    delay: int = 0  # rows between its end and the sequel
    one_kind: bool = False  # It strikes only the quotes, say, and not the trades too.


def _spikes() -> list[Event]:
    events = []
    for turn, rows in enumerate([1, 0, 1, 0, 3, 1, 1]):
        for at, factor in enumerate([1.2, 1.03, 10.0, 1.006, 1.001]):
            effect = Effect(price=factor if (turn // 2 + at + turn) % 2 == 0 else 1 / factor)
            events.append(Event("a spike", effect, rows, delay=turn == 5, one_kind=turn == 6))
        wide, large = Effect(widening=(0.05, 0.003)[turn % 2]), Effect(size=(1e3, 30)[turn % 2])
        events += [Event("a wide spread", wide, rows), Event("a huge size", large, rows)]
    return events


class Group(NamedTuple):
    """Planted together. A pipeline may fail on one group, and still be tried on the others."""

    name: str
    events: list[Event]
    share: float  # of the runs, for suspects that prove honest


_MOVED = Effect(price=1.03, size=2.0)
_GAPS = [
    Event("a gap", Effect(dropped=True), rows, sequel, one_kind=one_kind)
    for one_kind in (False, True)
    for rows in (_LONG, 1, 3)
    for sequel in (_MOVED, None)
]
_BAD_VALUES = [
    Event(name, effect, rows, _MOVED)
    for rows in (1, 0, 3)
    for name, effect in [
        ("a missing price", Effect(price=np.nan)),
        ("a price of 0", Effect(price=0.0)),
        ("a crossed quote", Effect(widening=-0.01)),
        ("a missing size", Effect(size=np.nan)),
    ]
]
GROUPS = [
    Group("spikes and outliers", _spikes(), 0.06),
    Group("gaps", _GAPS, 0.02),
    Group("missing, zero and crossed prices", _BAD_VALUES, 0.02),
]


@dataclass(frozen=True)
class Plant:
    """The event takes `[start, end)`, and its sequel `[cutoff, until)`."""

    event: Event
    rank: int  # The lower, the likelier it is to set a filter off.
    start: int
    end: int
    cutoff: int
    until: int

    @property
    def sequel(self) -> Effect:
        return self.event.sequel or self.event.effect


def place(
    events: list[Event], limits: Array, stamps: Array, random: np.random.Generator
) -> list[Plant]:
    """One in each equal share of the rows."""
    if len(limits) < _FEWEST_ROWS_APART:
        return []
    count = min(len(limits) // _FEWEST_ROWS_APART, _MOST_PLANTS)
    # The small ones first, or the large would widen a band that is measured from the past.
    ranked = sorted(enumerate(islice(cycle(events), count)), key=lambda pair: _size(pair[1].effect))
    before = np.searchsorted(stamps, limits)
    ticking = np.diff(before, prepend=0) > 0
    # Best is a row with ticks on both sides, at a time at which longer bars end too.
    merit = 100 * ticking + 10 * np.roll(ticking, -1) + random.random(len(limits))
    merit += sum(limits % step <= 1 for step in _ROUND_TIMES)
    plants, share = [], len(limits) // count
    for slot, (rank, event) in enumerate(ranked):
        first, last = slot * share + share * 2 // 5, slot * share + share * 2 // 3
        at = first + int(merit[first:last].argmax())
        start = limits[at - min(event.rows, share // 3)] if event.rows else stamps[before[at] - 1]
        times = start, limits[at], limits[at + event.delay], limits[at + share // 3]
        plants.append(Plant(event, rank, *map(int, times)))
    return plants


def _size(effect: Effect) -> float:
    return max(effect.price, 1 / effect.price) if effect.price > 0 else 1.0


def planted(
    ticks: dict[str, Ticks], tables: dict[str, pa.Table], plants: list[Plant], sequels: list[Plant]
) -> dict[str, pa.Table]:
    """`tables` with every event, and with the sequels of some."""
    kinds = [(name, kind) for name, own in ticks.items() for kind in np.unique(own.kinds)]
    stretches = [(p, p.start, p.end, p.event.effect) for p in plants]
    stretches += [(p, p.cutoff, p.until, p.sequel) for p in sequels]
    effects = np.array([Effect(), *(effect for *_, effect in stretches)], float)
    altered = {}
    for name, own in ticks.items():
        struck, order = np.zeros(len(own.times), np.int64), np.argsort(own.times, kind="stable")
        times = own.times[order]
        for number, (plant, start, end, _) in enumerate(stretches, 1):
            rows = order[slice(*np.searchsorted(times, [start, end]))]
            if plant.event.one_kind:
                table, kind = kinds[plant.rank % len(kinds)]
                rows = rows[(own.kinds[rows] == kind) & (table == name)]
            struck[rows] = number
        prices, sizes, widening, _ = effects[struck[struck > 0]].T
        table = own.scaled(tables[name], struck > 0, prices, sizes, widening)
        dropped = (effects[struck, -1] > 0) & own.removable
        altered[name] = table.filter(to_arrow(~dropped)) if dropped.any() else table
    return altered


class Suspects:
    """Where a run with every sequel differs from one with none. That can only point, since the
    earlier sequels are in the past of the later events."""

    def __init__(self, plants: list[Plant], both: Comparison, noise: dict[str, float]) -> None:
        self._plants, base = plants, both.base
        starts, cutoffs = np.array([(plant.start, plant.cutoff) for plant in plants]).T
        limits = np.unique(base.limits)
        calm = limits.take(np.searchsorted(limits, starts, "right") - 2, mode="clip")
        found = [base.limits[differing(both, name, noise[name])] for name in noise]
        found.append(np.append(base.limits[both.lost], both.trial.limits[both.gained]))
        self._weights = np.zeros((len(found), len(plants)))
        for weights, changed in zip(self._weights, map(np.sort, found), strict=True):
            early, before, until = np.searchsorted(changed, [calm - 1, starts, cutoffs], "right")
            weights[:] = (until > before) * np.where(before > early, _LINGERING, 1)

    def next(self) -> Plant | None:
        """The plant at which most columns are in doubt. Each is given once."""
        scores = self._weights.sum(axis=0) / [1 + plant.rank / 100 for plant in self._plants]
        if not scores.any():
            return None
        best = int(scores.argmax())
        self._weights[self._weights[:, best] > 0] *= 2 * _LINGERING
        self._weights[:, best] = 0
        return self._plants[best]
