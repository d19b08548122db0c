"""Where files repeat the ticks that a store already has, the stored ticks win."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from streamguard import codes
from streamguard.columns import Array, to_arrow, with_columns
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import NEVER
from streamguard.errors import InputError
from streamguard.sources.likeness import Likeness, Prints, likeness
from streamguard.spec import Spec
from streamguard.store.history import as_received, release_times
from streamguard.ticks import NUMBERS, values
from streamguard.times import format_time


class History:
    """A file's tick is dropped where the store has it already.

    Live ticks carry a collector's stamps, which a vendor's file does not share. So they cover whole
    stretches: for as long as they came without a pause of `max_gap`.
    """

    def __init__(self, spec: Spec, still_live: bool, overlap: str | None) -> None:
        self._overlap = overlap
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
        dropped = np.zeros(len(merged), bool)
        for symbol, start, stop in spans:
            own = slice(start, stop)
            ticks, (live, coming) = merged[own], self._live_at(symbol, times[own], kinds[own])
            dropped[own] = from_file[own] & (live | coming)
            for kind in (codes.QUOTE, codes.TRADE, codes.VALUE):
                new, old = (
                    np.flatnonzero((kinds[own] == kind) & (from_file[own] == side))
                    for side in (True, False)
                )
                if len(new) and kind == codes.TRADE:
                    repeats = self._repeated_trades(symbol, ticks, new, old, live[new])
                    dropped[start + new] = repeats | (coming[new] & (self._overlap != "add"))
                elif len(new) and len(old):
                    dropped[start + new] |= _superseded(ticks, new, old)
        self.from_files += int(from_file.sum())
        self.dropped += int(dropped.sum())
        return merged.drop_columns(["release", "from_file"]).filter(to_arrow(~dropped))

    def _repeated_trades(
        self, symbol: str, ticks: pa.Table, new: Array, old: Array, live: Array
    ) -> Array:
        given, stored = Prints.of(ticks, new), Prints.of(ticks, old)
        if self._overlap == "add":
            return np.zeros(len(new), bool)
        if self._overlap == "skip":
            return np.asarray(live | given.among(stored))
        found = likeness(given, stored)
        if found is Likeness.SAME:
            return given.matched_in(stored)
        if found is Likeness.APART or (found is Likeness.RESTAMPED and live.any()):
            return np.asarray(live | given.matched_in(stored))
        how = "are not the same" if found is Likeness.DIFFERENT else "have other stamps"
        raise InputError(
            f"the store and the files both have trades of {symbol!r} around "
            f"{format_time(given.times[given.among(stored)][0])}, but they {how}. Give --overlap "
            "add if they are other trades, such as a second venue's, or --overlap skip to keep "
            "only the store's where it has some"
        )

    def _live_at(self, symbol: str, times: Array, kinds: Array) -> tuple[Array, Array]:
        """Which ticks lie in a live stretch, and which the running guard is still to bring."""
        starts, ends, bits = np.array([[NEVER, NEVER, 0], *self._stretches[symbol]], np.int64).T
        at = np.searchsorted(starts, times, side="right") - 1
        was_sent = bits[at] >> kinds & 1 == 1
        return was_sent & (times <= ends[at]), was_sent & (times > ends[-1]) & self._still_live


def _superseded(ticks: pa.Table, new: Array, old: Array) -> Array:
    """Stored quotes and values settle their instant, unless the file has them all and goes on."""
    given, stored = (Prints.of(ticks, rows, (*NUMBERS, "value")) for rows in (new, old))
    contested = stored.times[~stored.matched_in(given)]
    return np.asarray(given.matched_in(stored) | np.isin(given.times, contested))
