"""The accepted ticks of one symbol over a stretch of time, as arrays.

Recent ones are kept in memory. Older ones, such as those of a symbol that was loaded long before
the one that reads it, come from the segments.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, rows_by_code, to_numpy
from streamguard.engine.layout import DEPTH_COLUMNS
from streamguard.engine.levels import read_levels
from streamguard.spec import tree
from streamguard.spec.spec import Spec
from streamguard.store import corrections
from streamguard.store.corrections import Arrays, Corrections
from streamguard.store.head import Segment
from streamguard.store.segments import Damage, of_symbol
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.prices import price_source, stands

# Arrays of equal length, each group led by its times.
_GROUPS = (
    ("time", "bid", "ask", "mid", "bid_size", "ask_size", *DEPTH_COLUMNS),
    ("trade_time", "trade_price", "trade_size", "trade_side"),
    ("value_time", "value", "owner"),
)


class TickWindows:
    def __init__(
        self,
        root: Path,
        spec: Spec,
        segments: Callable[[], list[Segment]],
        damage: Damage | None = None,
        replayed: Corrections | None = None,
    ) -> None:
        """`replayed` stands in for stored corrections that are damaged."""
        self._spec, self._segments = spec, segments
        self._damage = Damage(root) if damage is None else damage
        self._recent: dict[str, tuple[int, Arrays]] = {}  # all that there is from that time on
        self._fetched: dict[str, tuple[int, int, Arrays]] = {}
        outside = (each for each in tree.walk(spec.trees.values()) if each.op in tree.OUTSIDE)
        read = tree.walk(outside)
        customs = (spec.features[name].levels or 0 for name in spec.code_hashes)
        self._levels = max([0, *customs, *(each.level for each in read)])
        self._reads_gaps = any(each.op == "since_gap" for each in read)
        self.corrections = replayed or self.read_corrections()
        self.read_gaps()

    def read_gaps(self) -> None:
        self._gap_ends: dict[str, Array] = {}
        for segment in self._segments() if self._reads_gaps else ():
            # Ticks go on, though no other table can stand in for damaged gaps.
            if segment.table == "gaps" and (gaps := self._damage.read(segment)) is not None:
                self.add_gaps(gaps)

    def add_gaps(self, gaps: pa.Table) -> None:
        if self._reads_gaps:
            (positions, symbols), ends = from_text(gaps["symbol"]), to_numpy(gaps["end_time"])
            for rows in rows_by_code(positions):
                symbol = symbols[positions[rows[0]]]
                self._gap_ends[symbol] = np.union1d(self.gap_ends(symbol), ends[rows])

    def gap_ends(self, symbol: str) -> Array:
        """In order. They are kept only if a feature reads them."""
        return self._gap_ends.get(symbol, np.empty(0, np.int64))

    def read_corrections(self) -> Corrections:
        self.corrections = Corrections()
        for segment in self._segments():
            if segment.table in corrections.TABLES:
                self.corrections.add(segment.table, self._damage.require(segment))
        return self.corrections

    def extend(self, symbol: str, stored: pa.Table, complete_from: int) -> None:
        """Add a symbol's new rows. Before the first, it had none from `complete_from` on."""
        self._fetched.pop(symbol, None)
        fresh = self._arrays(stored)
        if symbol in self._recent:
            complete_from, earlier = self._recent[symbol]
            fresh = _joined([earlier, fresh])
        self._recent[symbol] = complete_from, _between(_in_order(fresh), complete_from, None)

    def forget(self, symbol: str, before: int) -> None:
        start, arrays = self._recent[symbol]
        if before > start:
            self._recent[symbol] = before, _between(arrays, before, None)

    def read(self, symbol: str, start: int, end: int) -> Arrays:
        """Updates, trades and values with `start <= time < end`, as features see them.

        It raises `DamagedStore` if a damaged segment may hold some.
        """
        return self.corrections.applied(symbol, self._stored(symbol, start, end))

    def _stored(self, symbol: str, start: int, end: int) -> Arrays:
        if symbol in self._recent:
            complete_from, arrays = self._recent[symbol]
            if start < complete_from < end:
                arrays = _joined([self._fetch(symbol, start, complete_from), arrays])
                self._recent[symbol] = start, arrays
            if end > complete_from or start >= complete_from:
                return _between(arrays, start, end)
        first, last, arrays = self._fetched.get(symbol, (start, end, {}))
        if not arrays or start < first or last < end:
            # Not widened past damage, which may lie between two stretches that can be read.
            first, last = (start, end) if self._damage else (min(first, start), max(last, end))
            self._fetched[symbol] = first, last, self._fetch(symbol, first, last)
        return _between(self._fetched[symbol][2], start, end)

    def release(self) -> None:
        """Drop what was fetched for one batch of samples."""
        self._fetched.clear()

    def _fetch(self, symbol: str, start: int, end: int) -> Arrays:
        near = [
            segment
            for segment in self._segments()
            if segment.table == "ticks"
            and segment.may_hold({symbol})
            and (segment.last_time or 0) >= start
            and (segment.first_time or 0) < end
        ]
        for segment in (segment for segment in near if segment.path in self._damage):
            self._damage.require(segment)  # It fails before the others are read in vain.
        parts = [self._arrays(of_symbol(self._damage.require(s), symbol)) for s in near]
        return _between(_in_order(_joined([self._arrays(None), *parts])), start, end)

    def _arrays(self, stored: pa.Table | None) -> Arrays:
        stored = pa.Table.from_arrays([], []) if stored is None else stored
        names = set(stored.column_names)

        def numbers(name: str | None, rows: Array) -> Array:
            if name not in names:
                return np.full(len(rows), np.nan)
            return to_numpy(stored[name], null=np.nan)[rows]

        kinds = np.where(values(stored, "reason") == codes.ACCEPTED, values(stored, "kind"), -1)
        source = price_source(self._spec)
        quotes, trades, series = (
            np.flatnonzero(kinds == kind) for kind in (source.kind, codes.TRADE, codes.VALUE)
        )
        times = values(stored, "time")
        arrays = {name: numbers(own, quotes) for name, own in source.columns.items()}
        for name in DEPTH_COLUMNS:
            arrays[name] = np.empty((len(quotes), 0))
            if self._levels:
                wanted = [(name, level + 1) for level in range(self._levels)]
                arrays[name] = read_levels(stored, wanted)[quotes]
        owners = np.full(len(series), "", object)
        if "owner" in names and len(series):
            positions, words = from_text(stored["owner"])
            owners = np.array([*words, ""], object)[positions[series]]
        return arrays | {
            "time": times[quotes],
            "mid": (arrays["bid"] + arrays["ask"]) / 2,
            "trade_time": times[trades],
            "trade_price": numbers("price", trades),
            "trade_size": np.nan_to_num(numbers("size", trades)),
            "trade_side": values(stored, "side")[trades].astype(np.int64),
            "value_time": times[series],
            "value": numbers("value", series),
            "owner": owners,
        }


def _joined(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _in_order(arrays: Arrays) -> Arrays:
    """Each group sorted stably by time, and only the last of the quotes that share one."""
    for group in _GROUPS:
        times, rows = arrays[group[0]], None
        if group[0] == "time" and not (standing := stands(times[:-1], times[1:])).all():
            rows = np.flatnonzero(np.append(standing, True))
        elif (times[1:] < times[:-1]).any():
            rows = np.argsort(times, kind="stable")
        if rows is not None:
            arrays = arrays | {name: arrays[name][rows] for name in group}
    return arrays


def _between(arrays: Arrays, start: int, end: int | None) -> Arrays:
    chosen: Arrays = {}
    for group in _GROUPS:
        times = arrays[group[0]]
        rows = slice(times.searchsorted(start), None if end is None else times.searchsorted(end))
        chosen |= {name: arrays[name][rows] for name in group}
    return chosen
