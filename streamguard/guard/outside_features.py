"""Expressions that read other symbols or external values, finished once those have come.

The kernel gives the parts that a sample's own ticks decide, and a follower those of each other
symbol. Here they are put together.
"""

from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, rows_by_code, to_numpy
from streamguard.engine.arithmetic import calculate
from streamguard.engine.follower import Follower
from streamguard.engine.layout import Block
from streamguard.engine.program import ProgramBuilder, quote_age
from streamguard.spec import tree
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.spec.tree import Node
from streamguard.store.tick_windows import TickWindows

_BLOCK_LENGTH = 8_200
_VALUES_AT_ONCE = 1 << 24


class OutsideFeatures:
    def __init__(self, spec: Spec, calendar: Calendar, windows: TickWindows) -> None:
        self.spec, self.calendar, self.windows = spec, calendar, windows
        self.roots = {name: root for name, root in spec.trees.items() if not root.is_own}
        self.members = list(dict.fromkeys(spec.symbols))
        self.parts: dict[str, dict[Node, None]] = defaultdict(dict)  # read of each other symbol
        nodes = tree.walk(self.roots.values(), into=lambda each: not each.is_own)
        for each in (each for each in nodes if each.op in ("of", *tree.ACROSS)):
            parts = dict.fromkeys([quote_age(each.delay), *tree.own_parts(each.args)])
            for symbol in [each.name] if each.op == "of" else self.members:
                self.parts[symbol] |= parts
        self._rows_at_once = max(_VALUES_AT_ONCE // ((len(nodes) + 1) * (len(self.parts) + 1)), 64)
        # Samples mature a horizon after they are served, and some symbols lag behind others.
        slack = spec.horizon + spec.label.max_gap + spec.max_lag
        programs: dict[tuple[Node, ...], tuple[ProgramBuilder, Block]] = {}
        self.followers: dict[str, Follower] = {}
        for symbol, parts in self.parts.items():
            if (roots := tuple(parts)) not in programs:
                built = ProgramBuilder(roots, spec, calendar)
                programs[roots] = built, built.new_block(_BLOCK_LENGTH)
            ticks = partial(windows.read, symbol)
            self.followers[symbol] = Follower(*programs[roots], calendar, slack, ticks)

    def compute(self, samples: pa.Table) -> dict[str, Array]:
        """Nothing from the last `t0` on is read."""
        found = {name: np.empty(len(samples)) for name in self.roots}
        if not found or len(samples) == 0:
            return found
        positions, symbols = from_text(samples["symbol"])
        times, places = np.unique(to_numpy(samples["t0"]), return_inverse=True)
        own = {
            root: to_numpy(samples[name], null=np.nan)
            for name, root in self.spec.kernel_columns.items()
            if name in samples.column_names  # Read back, it lacks a column that is all null.
        }
        for rows in rows_by_code(places // self._rows_at_once):
            first = places[rows].min()
            moments = _Moments(self, times[first : first + self._rows_at_once])
            chosen = _Subjects(symbols, positions[rows], places[rows] - first)
            chosen.known = {root: values[rows] for root, values in own.items()}
            for name, root in self.roots.items():
                found[name][rows] = moments.value(root, chosen)
        return found


class _Subjects:
    """Pairs of a symbol and a place among some times, and the values that are known for them."""

    def __init__(self, symbols: list[str], positions: Array, places: Array) -> None:
        self.symbols, self.positions, self.places = symbols, positions, places
        self.known: dict[Node, Array] = {}


class _Moments:
    """Any symbol's values at some distinct times, in order."""

    def __init__(self, features: OutsideFeatures, t0: Array) -> None:
        self._features, self._t0 = features, t0
        self._others: dict[str, _Subjects] = {}

    def value(self, each: Node, rows: _Subjects) -> Array:
        if each not in rows.known:
            rows.known[each] = self._computed(each, rows)
        return rows.known[each]

    def _computed(self, each: Node, rows: _Subjects) -> Array:
        if each.op in tree.ARITHMETIC:
            return calculate(each.op, *(self.value(argument, rows) for argument in each.args))
        if each.op == "of":
            return self._of(each.name, each)[rows.places]
        if each.op == "external":
            return self._external(each, rows)
        if each.op in tree.ACROSS:
            return self._across(each, rows)
        return np.full(len(rows.places), each.number if each.op == "number" else np.nan)

    def _of(self, symbol: str, each: Node) -> Array:
        features, count = self._features, len(self._t0)
        if symbol not in self._others:
            rows = self._others[symbol] = _Subjects(
                [symbol], np.zeros(count, int), np.arange(count)
            )
            values = features.followers[symbol].values(self._t0, features.windows.gap_ends(symbol))
            rows.known = dict(zip(features.parts[symbol], values, strict=True))
        rows = self._others[symbol]
        is_fresh = rows.known[quote_age(each.delay)] <= int(features.spec.label.max_gap)
        return np.where(is_fresh, self.value(each.args[0], rows), np.nan)

    def _external(self, each: Node, rows: _Subjects) -> Array:
        earlier = self._features.calendar.earlier
        ends = earlier(self._t0, each.delay)
        starts = earlier(ends, each.window)
        series = self._features.windows.read(each.name, int(starts.min()), int(ends.max()))
        found = np.full(len(rows.places), np.nan)
        for own in rows_by_code(rows.positions):
            symbol, places = rows.symbols[rows.positions[own[0]]], rows.places[own]
            applies = (series["owner"] == symbol) | (series["owner"] == "")
            if len(times := series["value_time"][applies]):
                at = times.searchsorted(ends[places]) - 1
                is_there = (at >= 0) & (times[at] >= starts[places])
                found[own] = np.where(is_there, series["value"][applies][at], np.nan)
        return found

    def _across(self, each: Node, rows: _Subjects) -> Array:
        """Members are added up one by one, so that no bit depends on how many times there are."""
        names = self._features.members
        members = np.array([self._of(symbol, each) for symbol in names])
        numbers = {symbol: number for number, symbol in enumerate(names)}
        number = np.array([numbers.get(symbol, -1) for symbol in rows.symbols])[rows.positions]
        own = np.where(number >= 0, members[number, rows.places], np.nan)
        count = (members == members).sum(axis=0)
        with np.errstate(all="ignore"):
            if each.op == "rank_across":
                others = (member[rows.places] for member in members)
                halves = sum((other < own) * 1.0 + (other <= own) for other in others) - 1
                found = np.where(own == own, halves / (2 * (count[rows.places] - 1)), np.nan)
            else:
                lowest = np.fmin.reduce(members)  # Measured from it, equal values are exactly 0.
                mean = sum(map(np.nan_to_num, members - lowest)) / count
                std = np.sqrt(sum(map(np.nan_to_num, (members - lowest - mean) ** 2)) / count)
                found = (own - lowest[rows.places] - mean[rows.places]) / std[rows.places]
        return np.where(np.isfinite(found), found, np.nan)
