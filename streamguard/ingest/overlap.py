"""Where files repeat the ticks that a store already has, the stored ticks win."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, to_arrow, with_columns
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import NEVER
from streamguard.sources.overlap import FileTag, row_hashes, tagged
from streamguard.spec.spec import Spec
from streamguard.store.stored_ticks import as_received, release_times
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.schema import NUMBERS


class History:
    """A file's tick is dropped where the store has it already.

    Live quotes carry a collector's stamps, which a vendor's file does not share. So they cover
    whole stretches, in which ticks came without a pause of `max_gap`. Trades are tagged, so that
    the sort compares the store's with each file's.
    """

    def __init__(self, spec: Spec, still_live: bool, overlap: str | None) -> None:
        self._overlap = overlap
        self._max_gap, self._still_live = spec.label.max_gap, still_live
        self._spec = spec
        self._clocks: dict[str, int] = {}
        # For each symbol: start, end, and a bit for each kind of tick in it.
        self._stretches: dict[str, list[list[int]]] = defaultdict(list)
        self.from_files = 0
        self.dropped = 0  # the ticks that were noted and have not been passed on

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
        self.dropped += len(stored)
        ticks = with_columns(as_received(stored), release=to_arrow(np.concatenate(releases)))
        return tagged(ticks, FileTag("the store", -1, self._overlap))

    def note_file(self, ticks: pa.Table) -> pa.Table:
        self.from_files += len(ticks)
        self.dropped += len(ticks)
        return ticks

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

    def without_overlap(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Takes batches that each hold all the ticks of their instants."""
        for batch in batches:
            kept = self._without_stored(batch) if "from_file" in batch.column_names else batch
            self.dropped -= len(kept)
            yield kept.drop_columns("release")

    def _without_stored(self, merged: pa.Table) -> pa.Table:
        merged, spans = by_symbol(merged)
        times, kinds = values(merged, "release"), values(merged, "kind")
        from_file, hashes = (
            values(merged, "from_file") == 1,
            row_hashes(merged, (*NUMBERS, "value")),
        )
        dropped = np.zeros(len(merged), bool)
        for symbol, start, stop in spans:
            own = slice(start, stop)
            live, coming = self._live_at(symbol, times[own], kinds[own])
            covered = np.where(
                kinds[own] == codes.TRADE, coming & (self._overlap != "add"), live | coming
            )
            dropped[own] = from_file[own] & covered
            for kind in (codes.QUOTE, codes.VALUE):
                new, old = (
                    start + np.flatnonzero((kinds[own] == kind) & (from_file[own] == side))
                    for side in (True, False)
                )
                if len(new) and len(old):
                    dropped[new] |= _superseded(times[new], hashes[new], times[old], hashes[old])
        return merged.drop_columns("from_file").filter(to_arrow(~dropped))

    def _live_at(self, symbol: str, times: Array, kinds: Array) -> tuple[Array, Array]:
        """Which ticks lie in a live stretch, and which the running guard is still to bring."""
        starts, ends, bits = np.array([[NEVER, NEVER, 0], *self._stretches[symbol]], np.int64).T
        at = np.searchsorted(starts, times, side="right") - 1
        was_sent = bits[at] >> kinds & 1 == 1
        return was_sent & (times <= ends[at]), was_sent & (times > ends[-1]) & self._still_live


def _superseded(times: Array, hashes: Array, stored_times: Array, stored_hashes: Array) -> Array:
    """Stored quotes and values settle their instant, unless the file has them all and goes on."""
    place = np.arange(len(times)) - np.searchsorted(times, times)
    twin = np.searchsorted(stored_times, times) + place
    has_twin = twin < np.searchsorted(stored_times, times, "right")
    contested = times[has_twin][hashes[has_twin] != stored_hashes[twin[has_twin]]]
    return np.asarray(has_twin | np.isin(times, contested))
