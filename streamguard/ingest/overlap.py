"""A store's ticks merged with those of files, for a rebuild.

A file that replaces wins over the stored ticks. Any other file only adds to them, and is refused
where it contradicts them, since it may be a correction.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, to_arrow, with_columns
from streamguard.core.errors import option
from streamguard.core.times import format_time
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import NEVER
from streamguard.guard.admission import Way, prepared
from streamguard.ingest.corrections import (
    Contents,
    Drop,
    Extent,
    Stream,
    TickCorrections,
    by_stream,
    grouped,
    rows_within,
)
from streamguard.sources.merge import sorted_on_disk
from streamguard.sources.overlap import FileTag, StoreConflict, row_hashes, tagged
from streamguard.sources.tick_file import TickFile
from streamguard.spec.spec import Spec
from streamguard.store.ledger import SourceLedger
from streamguard.store.stored_ticks import as_received, release_times
from streamguard.ticks import codes
from streamguard.ticks.batches import BATCH_ROWS, values
from streamguard.ticks.prices import price_source
from streamguard.ticks.schema import NUMBERS

_ROLE = "role"  # a column that the merge alone sees
_STORED, _ADDING, _REPLACING = range(3)
_COMPARED = (*NUMBERS, "value", "factor")


class LiveStretches:
    """Where a store was receiving ticks live, with no pause of `max_gap`.

    Live quotes carry a collector's stamps, which a vendor's file does not share. So they stand
    for the whole of such a stretch, and not just for their instants.
    """

    def __init__(self, max_gap: int) -> None:
        self._max_gap = max_gap
        # For each symbol: start, end, and a bit for each kind of tick in it.
        self._stretches: dict[str, list[list[int]]] = defaultdict(list)

    def extend(self, symbol: str, times: Array, kinds: Array) -> None:
        stretches, times = self._stretches[symbol], np.maximum.accumulate(times)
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

    def at(self, stream: Stream, times: Array) -> tuple[Array, Array]:
        """Which times lie in a stretch that has this stream, and which after the last of them."""
        own = [[NEVER, NEVER, 0], *self._stretches[stream.symbol]]
        starts, ends, bits = np.array(own, np.int64).T
        at = np.searchsorted(starts, times, side="right") - 1
        was_sent = bits[at] >> stream.kind & 1 == 1
        return was_sent & (times <= ends[at]), was_sent & (times > ends[-1])


class StoreMerge:
    """One pass over the stored ticks and the files. It completes `corrections.replaced`."""

    def __init__(
        self,
        old_spec: Spec,
        spec: Spec,
        corrections: TickCorrections,
        overlap: str | None,
        still_live: bool = False,
    ) -> None:
        self._old_spec, self._spec, self._corrections = old_spec, spec, corrections
        self._overlap, self._still_live = overlap, still_live
        self._live = LiveStretches(old_spec.label.max_gap)
        self._clocks: dict[str, int] = {}
        self._adding: list[Extent] = []
        self._last_replaced: dict[Extent, int] = {}
        self._added = 0
        self._unlike_live: tuple[Stream, int] | None = None
        self.cut: Counter[Drop | None] = Counter()
        self.from_files = self.replaced = 0
        self.left_out = 0  # the ticks that went into the merge and have not come out

    def batches(
        self,
        stored: Iterable[pa.Table],
        files: list[TickFile],
        replacements: list[TickFile],
        scratch: Path | None,
    ) -> Iterator[pa.Table]:
        """The merged ticks. `stored` is first read once the files have been."""
        given = self._file_ticks(files, replacements, scratch)
        first = list(islice(given, 1))
        together = chain(filter(len, map(self._stored_ticks, stored)), first, given)
        adding = grouped(self._adding)
        for batch in sorted_on_disk(together, scratch):
            kept = batch.filter(to_arrow(~self._giving_way(batch, adding)))
            self.left_out -= len(kept)
            self._added += int(np.count_nonzero(values(kept, _ROLE)))
            yield kept.drop_columns(["release", _ROLE])
        if self._unlike_live and not self._added:
            self._refuse(*self._unlike_live)

    def extents(self) -> list[Extent]:
        return self._adding + self._corrections.replaced

    def _file_ticks(
        self, files: list[TickFile], replacements: list[TickFile], scratch: Path | None
    ) -> Iterator[pa.Table]:
        roles = [(file, _REPLACING) for file in replacements] + [(file, _ADDING) for file in files]
        for number, (file, _) in enumerate(roles, 1):
            file.number = number  # Even a lone file has the store to be compared with.
        read = chain.from_iterable(self._read(file, role) for file, role in roles)
        sources: dict[str, SourceLedger] = {}
        for batch in sorted_on_disk(read, scratch, keep_tags=True):
            ticks = self._corrections.cut(prepared(batch, Way(), self._spec, sources), self.cut)
            if len(ticks):
                self.from_files += len(ticks)
                # A loss that was found just now has no role, and nothing may take it out.
                role = to_arrow(values(ticks, _ROLE, _REPLACING).astype(np.int8))
                yield self._entering(ticks, values(ticks, "recv_time"), role)

    def _read(self, file: TickFile, role: int) -> Iterator[pa.Table]:
        spans: dict[Stream, tuple[int, int]] = {}
        extents = self._adding if role == _ADDING else self._corrections.replaced
        latest_credible = time.time_ns() + self._spec.max_skew
        for ticks in file.batches(BATCH_ROWS):
            for stream, rows in by_stream(ticks):
                times = values(ticks, "recv_time")[rows]
                if stream.kind == codes.ADJUSTMENT:  # It says nothing of the time between two.
                    extents += [Extent(stream, at, at) for at in times.tolist()]
                    continue
                times = times[times <= latest_credible]  # One mistyped date must not widen it.
                if len(times) and stream.kind != codes.LOSS:
                    ends = int(times.min()), int(times.max()), *spans.get(stream, ())
                    spans[stream] = min(ends), max(ends)
            yield with_columns(ticks, **{_ROLE: to_arrow(np.full(len(ticks), role, np.int8))})
        extents += [Extent(stream, *span) for stream, span in spans.items()]
        for symbol, (first, last) in file.survey.shares.items():  # It gives all that lie between.
            extents.append(Extent(Stream(symbol, codes.ADJUSTMENT), first.time + 1, last.time))

    def _stored_ticks(self, stored: pa.Table) -> pa.Table:
        decided = {
            "stored_time": stored["time"],
            "stored_reason": to_arrow(values(stored, "reason")),
        }
        ticks = self._corrections.cut(with_columns(as_received(stored), **decided), self.cut)
        if len(ticks) == 0:
            return ticks
        ticks, spans = by_symbol(ticks)
        releases = [self._releases(symbol, ticks[start:stop]) for symbol, start, stop in spans]
        kept, times = np.ones(len(ticks), bool), values(ticks, "recv_time")
        for extent, rows in rows_within(ticks, grouped(self._corrections.replaced)):
            kept[rows] = False
            latest = max(int(times[rows].max()), self._last_replaced.get(extent, NEVER))
            self._last_replaced[extent] = latest
        self.replaced += int((~kept).sum())
        ticks = ticks.drop_columns(list(decided)).filter(to_arrow(kept))
        role = to_arrow(np.full(len(ticks), _STORED, np.int8))
        ticks = self._entering(ticks, np.concatenate(releases)[kept], role)
        return tagged(ticks, FileTag("the store", -1, self._overlap))

    def _releases(self, symbol: str, ticks: pa.Table) -> Array:
        rows = with_columns(ticks, time=ticks["stored_time"], reason=ticks["stored_reason"])
        releases, self._clocks[symbol] = release_times(
            rows, self._clocks.get(symbol, NEVER), self._old_spec
        )
        kinds = values(rows, "kind")
        live = (values(rows, "arrival_time") != 0) & (values(rows, "reason") == codes.ACCEPTED)
        if (live := live & (kinds != codes.ADJUSTMENT)).any():
            self._live.extend(symbol, releases[live], kinds[live])
        return releases

    def _entering(self, ticks: pa.Table, releases: Array, role: pa.Array) -> pa.Table:
        """An adjustment takes its place by its own time, whenever it arrived."""
        self.left_out += len(ticks)
        is_adjustment = values(ticks, "kind") == codes.ADJUSTMENT
        releases = np.where(is_adjustment, values(ticks, "recv_time"), releases)
        return with_columns(ticks, release=to_arrow(releases, TIME), **{_ROLE: role})

    def _giving_way(self, batch: pa.Table, adding: dict[Stream, list[Extent]]) -> Array:
        """Takes a batch that holds all the ticks of its instants."""
        dropped, roles = np.zeros(len(batch), bool), values(batch, _ROLE)
        releases, times = values(batch, "release"), values(batch, "recv_time")
        is_live = values(batch, "arrival_time") != 0
        comparable = (releases == times) & (values(batch, "reason") != codes.FUTURE)
        for stream, rows in by_stream(batch):
            old, new = rows[roles[rows] == _STORED], rows[roles[rows] == _ADDING]
            if stream.kind == codes.LOSS:
                dropped[old] = self._is_mended(stream.symbol, releases[old])
            elif stream.kind == codes.ADJUSTMENT:
                dropped[rows] = self._repeated_adjustments(stream, batch.take(to_arrow(rows)))
            elif stream in adding:
                live, after_live = self._live.at(stream, times[new])
                coming = after_live & self._still_live  # The running guard is yet to bring these.
                if stream.kind == codes.TRADE:  # The sort has compared them.
                    dropped[new] = coming & (self._overlap != "add")
                    continue
                old = old[comparable[old] & (~is_live[old] | np.isin(times[old], times[new]))]
                given, stored = _StreamTicks(batch, new), _StreamTicks(batch, old)
                self._require_agreement(stream, adding[stream], given, stored)
                superseded = given.superseded_by(stored)
                dropped[new] = superseded | live | coming
                if self._overlap is None and (unlike := live & ~superseded).any():
                    self._unlike_live = self._unlike_live or (stream, times[new][unlike][0])
        return dropped

    def _is_mended(self, symbol: str, releases: Array) -> Array:
        """A loss goes if a file replaces the prices on both sides of it."""
        mended = np.zeros(len(releases), bool)
        for (stream, first, _), last in self._last_replaced.items():
            if stream == Stream(symbol, price_source(self._spec).kind):
                held = Contents({symbol}, {stream.kind}, first, last)
                if not self._corrections.drops_from(held):
                    mended |= (first <= releases) & (releases < last)
        return mended

    def _repeated_adjustments(self, stream: Stream, rows: pa.Table) -> Array:
        """Equal rows count once. Another factor at a stored one's time needs the user's word."""
        times, hashes = values(rows, "recv_time"), row_hashes(rows, ["factor"])
        repeated = np.ones(len(rows), bool)
        repeated[np.unique(hashes, return_index=True)[1]] = False
        roles = values(rows, _ROLE)
        rival = ~repeated & (roles == _ADDING) & np.isin(times, times[roles == _STORED])
        if self._overlap is None and rival.any():
            self._refuse(stream, times[rival][0])
        return repeated | (rival & (self._overlap == "skip"))

    def _require_agreement(
        self, stream: Stream, extents: list[Extent], given: "_StreamTicks", stored: "_StreamTicks"
    ) -> None:
        """Within a file's span, it must have every stored tick."""
        if self._overlap is not None:
            return
        differing = np.unique(stored.times[~stored.have_twins_in(given)])
        for extent in extents:
            for instant in differing[extent.holds(differing)]:
                ours, theirs = (set(rows.hashes[rows.times == instant]) for rows in (given, stored))
                # A file, or the store, may have been cut within an instant.
                is_cut = instant in (extent.first, extent.last) and extent.first < extent.last
                if not (is_cut and (ours < theirs or theirs < ours)):
                    self._refuse(stream, instant)

    def _refuse(self, stream: Stream, instant: int) -> None:
        kind = codes.KINDS[stream.kind]
        both = f", or {option('overlap', 'add')} to apply both" * (kind == "adjustment")
        raise StoreConflict(
            f"the files and the store have different {kind}s of {stream.symbol!r} at "
            f"{format_time(instant)}. Name the files under {option('replace')} if they are to "
            f"win over the stored {kind}s from their first to their last. Otherwise give "
            f"{option('overlap', 'skip')} to keep the stored ones and only add to them{both}"
        )


class _StreamTicks:
    """Some ticks of one stream, in time order."""

    def __init__(self, batch: pa.Table, rows: Array) -> None:
        names = [name for name in ("recv_time", *_COMPARED) if name in batch.column_names]
        own = batch.select(names).take(to_arrow(rows))
        self.times, self.hashes = values(own, "recv_time"), row_hashes(own, _COMPARED)

    def _partners(self, other: "_StreamTicks") -> tuple[Array, Array]:
        """Whether the other has a tick in the same place within each one's instant, and which."""
        place = np.arange(len(self.times)) - np.searchsorted(self.times, self.times)
        partner = np.searchsorted(other.times, self.times) + place
        return partner < np.searchsorted(other.times, self.times, "right"), partner

    def have_twins_in(self, other: "_StreamTicks") -> Array:
        found, partner = self._partners(other)
        found[found] = self.hashes[found] == other.hashes[partner[found]]
        return found

    def superseded_by(self, stored: "_StreamTicks") -> Array:
        """Stored ticks settle their instant, unless these have them all and go on."""
        has_partner, _ = self._partners(stored)
        contested = self.times[has_partner & ~self.have_twins_in(stored)]
        return np.asarray(has_partner | np.isin(self.times, contested))
