"""Where files overlap the ticks that a store already has, the stored ticks win."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from streamguard import codes
from streamguard.columns import Array, to_arrow, with_columns
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.spec import Spec
from streamguard.store.history import as_received, release_times
from streamguard.ticks import values


class History:
    """A file's tick is dropped where the store has one of its symbol and kind at that instant.

    Live ticks carry a collector's stamps, which no file shares. So they cover whole stretches:
    for as long as they came without a pause of `max_gap`.
    """

    def __init__(self, spec: Spec, still_live: bool) -> None:
        self._max_gap, self._still_live = spec.label.max_gap, still_live
        self._spec = spec
        self._clocks: dict[str, int] = {}
        # For each symbol: start, end, and a bit for each kind of tick in it.
        self._stretches: dict[str, list[list[int]]] = defaultdict(list)
        self.from_files = self.dropped = 0

    def note(self, stored: pa.Table) -> pa.Table:
        """Learn from stored rows, and return them as ticks that can be merged with files."""
        stored, spans = by_symbol(stored)
        releases = []
        for symbol, start, stop in spans:
            rows = stored.slice(start, stop - start)
            release, self._clocks[symbol] = release_times(
                rows, self._clocks.get(symbol, NEVER), self._spec
            )
            releases.append(release)
            live = (values(rows, "arrival_time") != 0) & (values(rows, "reason") == codes.ACCEPTED)
            if live.any():
                self._extend(self._stretches[symbol], release[live], values(rows, "kind")[live])
        return with_columns(as_received(stored), release=to_arrow(np.concatenate(releases)))

    def _extend(self, stretches: list[list[int]], times: Array, kinds: Array) -> None:
        times = np.maximum.accumulate(times)
        starts = np.flatnonzero(
            np.diff(times, prepend=times[0] - self._max_gap - 1) > self._max_gap
        )
        ends = np.append(starts[1:], len(times)) - 1
        bits = np.bitwise_or.reduceat(1 << kinds, starts)
        for start, end, seen in zip(times[starts], times[ends], bits, strict=True):
            if stretches and start - stretches[-1][1] <= self._max_gap:
                stretches[-1][1:] = max(stretches[-1][1], end), stretches[-1][2] | seen
            else:
                stretches.append([start, end, seen])

    def without_overlap(self, merged: pa.Table) -> pa.Table:
        """Takes a batch that holds all the ticks of each instant in it."""
        if "from_file" not in merged.column_names:
            return merged.drop_columns("release")
        merged, spans = by_symbol(merged)
        times, kinds = values(merged, "recv_time"), values(merged, "kind")
        from_file = values(merged, "from_file") == 1
        covered = np.zeros(len(merged), bool)
        for symbol, start, stop in spans:
            own = slice(start, stop)
            covered[own] = self._live_at(symbol, times[own], kinds[own])
            for kind in (codes.QUOTE, codes.TRADE, codes.VALUE):
                alike = kinds[own] == kind
                covered[own] |= alike & np.isin(times[own], times[own][alike & ~from_file[own]])
        dropped = from_file & covered
        self.from_files += int(from_file.sum())
        self.dropped += int(dropped.sum())
        return merged.drop_columns(["release", "from_file"]).filter(to_arrow(~dropped))

    def _live_at(self, symbol: str, times: Array, kinds: Array) -> Array:
        starts, ends, bits = np.array([[NEVER, NEVER, 0], *self._stretches[symbol]], np.int64).T
        if self._still_live:  # The running guard will bring what follows.
            ends[-1] = FOREVER
        at = np.searchsorted(starts, times, side="right") - 1
        return (times <= ends[at]) & (bits[at] >> kinds & 1 == 1)
