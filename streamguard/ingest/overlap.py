"""Where files repeat the ticks that a store already has, the stored ticks win."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, to_arrow, with_columns
from streamguard.core.errors import InputError
from streamguard.core.times import format_time
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import NEVER
from streamguard.sources.likeness import Likeness, Prints, likeness, repeats, skipped
from streamguard.sources.margins import IS_MARGIN, with_margins
from streamguard.spec.spec import Spec
from streamguard.store.stored_ticks import as_received, release_times
from streamguard.ticks import codes
from streamguard.ticks.batches import NUMBERS, values


class History:
    """A file's tick is dropped where the store has it already.

    Live quotes carry a collector's stamps, which a vendor's file does not share. So they cover
    whole stretches, in which ticks came without a pause of `max_gap`. Trades are paired one by one.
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

    def without_overlap(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Takes batches that each hold all the ticks of their instants."""
        for batch in with_margins(batches, lambda batch: "from_file" in batch.column_names):
            has_files = IS_MARGIN in batch.column_names
            yield (self._without_repeats(batch) if has_files else batch).drop_columns("release")

    def _without_repeats(self, merged: pa.Table) -> pa.Table:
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
                    known = self._repeated_trades(symbol, ticks, new, old)
                    dropped[start + new] = known | (coming[new] & (self._overlap != "add"))
                elif len(new) and len(old):
                    dropped[start + new] |= _superseded(ticks, new, old)
        is_own = values(merged, IS_MARGIN) == 0
        self.from_files += int((from_file & is_own).sum())
        self.dropped += int((dropped & is_own).sum())
        return merged.drop_columns([IS_MARGIN, "from_file"]).filter(to_arrow(is_own & ~dropped))

    def _repeated_trades(self, symbol: str, ticks: pa.Table, new: Array, old: Array) -> Array:
        if self._overlap == "add":
            return np.zeros(len(new), bool)
        given, stored = Prints.of(ticks, new), Prints.of(ticks, old)
        found, is_live = likeness(given, stored), values(ticks, "arrival_time")[old].any()
        if self._overlap == "skip" or (found is Likeness.RESTAMPED and is_live):
            return skipped(given, stored, found)
        if found is Likeness.APART and not is_live:  # A file that borders on it is on its clock.
            return given.paired_in(stored)
        if (told := repeats(given, stored, found)) is not None:
            return told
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
    contested = stored.times[~stored.paired_in(given)]
    return np.asarray(given.paired_in(stored) | np.isin(given.times, contested))
