"""One symbol's trades in two places, where they would count twice in every feature.

Each trade is tagged with its file. Where the spans of two files meet, their trades in that stretch
are compared: equal ones count once, and any others need the user's word. The comparison adds up
row by row, so neither the order of the ticks nor the size of their batches can change it.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    Array,
    concat,
    from_text,
    rows_by_code,
    to_arrow,
    to_numpy,
    to_text,
    with_columns,
)
from streamguard.core.errors import InputError, option
from streamguard.core.times import format_time
from streamguard.ticks import codes
from streamguard.ticks.batches import values

TAG = "file"
# For a symbol and a tag, the stretches in which its trades are left out, ends included.
Repeats: TypeAlias = dict[tuple[str, str], list[tuple[int, int]]]


class StoreConflict(InputError):
    """A file contradicts the stored ticks, and may be a correction of them."""


class FileTag(NamedTuple):
    name: str
    number: int  # among several files, from 1; 0 for a lone file; below 0 for a store
    overlap: str | None
    source: str | None = None  # of trades that have a `source_seq`


class Span(NamedTuple):
    """From the first to the last of one symbol's trades under one tag."""

    symbol: str
    first: int
    last: int
    tag: str


def tagged(ticks: pa.Table, tag: FileTag) -> pa.Table:
    """Ticks whose trades say where they are from, if there is anything to compare them with."""
    if "price" not in ticks.column_names or not tag.number or tag.overlap == "add":
        return ticks
    positions, tags = np.zeros(len(ticks), np.int32), [tag]
    if tag.number > 0 and {"source", "source_seq"} <= set(ticks.column_names):
        sources, names = from_text(ticks["source"])
        positions = np.where(values(ticks, "source_seq", -1) < 0, 0, sources + 1)
        tags += [tag._replace(source=name) for name in names]
    # A store's trade with a mistyped date must not stretch its span.
    is_trade = (values(ticks, "kind") == codes.TRADE) & (values(ticks, "reason") != codes.FUTURE)
    return with_columns(ticks, **{TAG: to_text(positions, list(map(json.dumps, tags)), is_trade)})


def untagged(ticks: pa.Table) -> pa.Table:
    return ticks.drop_columns(TAG) if TAG in ticks.column_names else ticks


def spans_of(ticks: pa.Table) -> list[pa.Table]:
    """The spans in these ticks, as one small table or none."""
    if TAG not in ticks.column_names or len(ticks) == 0:
        return []
    if ticks[TAG].null_count == 0 and all(
        len(from_text(ticks[name])[1]) == 1 for name in ("symbol", TAG)
    ):
        times = to_numpy(ticks["recv_time"])
        ticks = ticks.take(to_arrow(np.array([times.argmin(), times.argmax()])))
    times = ticks["recv_time"]
    return [_joined([with_columns(ticks.select(["symbol", TAG]), first=times, last=times)])]


def _joined(spans: Sequence[pa.Table]) -> pa.Table:
    table = concat(spans)
    rows, streams = _streams(table)
    count = int(streams.max(initial=-1)) + 1
    some_row, times = np.empty(count, np.int64), {}
    some_row[streams] = rows
    for name, extreme in (("first", np.minimum), ("last", np.maximum)):
        given = to_numpy(table[name])
        found = given[some_row]
        extreme.at(found, streams, given[rows])
        times[name] = to_arrow(found)
    return with_columns(table.select(["symbol", TAG]).take(to_arrow(some_row)), **times)


def _streams(ticks: pa.Table) -> tuple[Array, Array]:
    """The tagged rows, and for each a code from 0 that stands for its symbol and tag."""
    tags, words = from_text(ticks[TAG])
    rows = np.flatnonzero(tags >= 0)
    keys = from_text(ticks["symbol"])[0][rows].astype(np.int64) * len(words) + tags[rows]
    return rows, to_numpy(to_arrow(keys).dictionary_encode())


def _in_order(spans: Sequence[pa.Table]) -> Iterator[list[Span]]:
    """Each symbol's spans, by their start."""
    if not spans:
        return
    table = _joined(spans)
    (positions, symbols), (tags, words) = from_text(table["symbol"]), from_text(table[TAG])
    firsts, lasts = to_numpy(table["first"]), to_numpy(table["last"])
    for position, rows in groupby(np.lexsort((firsts, positions)), positions.__getitem__):
        yield [Span(symbols[position], int(firsts[n]), int(lasts[n]), words[tags[n]]) for n in rows]


class OverlapWatch:
    """Sees, in batches that come in time order, when the spans of two files may have met."""

    def __init__(self) -> None:
        self._opened: dict[str, int] = {}  # each tag's first trade, of any symbol
        self._latest: dict[str, Span] = {}

    def may_overlap(self, ticks: pa.Table) -> bool:
        for spans in _in_order(spans_of(ticks)):
            for span in spans:
                opened = self._opened[span.tag] = min(
                    span.first, self._opened.get(span.tag, span.first)
                )
                latest = self._latest.get(span.symbol, span)
                if latest.tag != span.tag and opened <= latest.last:
                    return True
                self._latest[span.symbol] = span
        return False


@dataclass
class _Stretch:
    """What one file has from `start` to `end`, where its span meets another's."""

    span: Span
    start: int
    end: int
    inner_count: int = 0
    inner_hash: int = 0
    # The first and last instants are kept apart, since a file may have been cut within them.
    edges: dict[int, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, times: Array, hashes: Array) -> None:
        inner = hashes[(self.start < times) & (times < self.end)]
        self.inner_count += len(inner)
        self.inner_hash = (self.inner_hash + int(inner.sum())) % 2**64
        for time in {self.start, self.end}:
            self.edges[time].update(hashes[times == time].tolist())

    @property
    def is_empty(self) -> bool:
        return not (self.inner_count or any(self.edges.values()))

    def is_cut_at(self, time: int, other: "_Stretch") -> bool:
        return time in (self.span.first, self.span.last) and self.edges[time] < other.edges[time]

    def equals(self, other: "_Stretch", allow_cuts: bool) -> bool:
        return (self.inner_count, self.inner_hash) == (other.inner_count, other.inner_hash) and all(
            self.edges[time] == other.edges[time]
            or (allow_cuts and (self.is_cut_at(time, other) or other.is_cut_at(time, self)))
            for time in (self.start, self.end)
        )


def find_repeats(spans: Sequence[pa.Table], batches: Iterable[pa.Table]) -> Repeats:
    """Which trades to leave out. The batches are read only if some of their spans meet."""
    pairs = list(_meeting(spans))
    stretches = defaultdict(list)
    for pair in pairs:
        for stretch in pair:
            stretches[stretch.span.symbol, stretch.span.tag].append(stretch)
    for ticks in batches if pairs else ():
        times, hashes = values(ticks, "recv_time"), row_hashes(ticks, ("price", "size"))
        for key, rows in _rows_by_stream(ticks):
            for stretch in stretches.get(key, ()):
                stretch.add(times[rows], hashes[rows])
    repeats: Repeats = defaultdict(list)
    for earlier, later in pairs:
        for span, start, end in _left_out(earlier, later):
            repeats[span.symbol, span.tag].append((start, end))
    return repeats


def without_repeats(ticks: pa.Table, repeats: Repeats) -> pa.Table:
    if not repeats:
        return untagged(ticks)
    times, kept = values(ticks, "recv_time"), np.ones(len(ticks), bool)
    for key, rows in _rows_by_stream(ticks):
        for start, end in repeats.get(key, ()):
            kept[rows] &= (times[rows] < start) | (end < times[rows])
    return untagged(ticks).filter(to_arrow(kept))


def row_hashes(ticks: pa.Table, names: Iterable[str]) -> Array:
    """64 bits that stand for each tick's time and these numbers. An absent column is null."""
    hashes = _mixed(values(ticks, "recv_time").view(np.uint64))
    for name in names:
        is_given = name in ticks.column_names
        numbers = to_numpy(ticks[name], null=np.nan) if is_given else np.full(1, np.nan)
        hashes = _mixed(hashes ^ np.where(numbers == numbers, numbers, np.nan).view(np.uint64))
    return hashes


def _mixed(bits: Array) -> Array:
    for _ in range(3):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E37_79B9_7F4A_7C15)
    return np.asarray(bits ^ (bits >> np.uint64(32)))


def _rows_by_stream(ticks: pa.Table) -> Iterator[tuple[tuple[str, str], Array]]:
    if TAG in ticks.column_names:
        rows, streams = _streams(ticks)
        for at in rows_by_code(streams):
            row = int(rows[at[0]])
            yield (ticks["symbol"][row].as_py(), ticks[TAG][row].as_py()), rows[at]


def _file(span: Span) -> FileTag:
    return FileTag(*json.loads(span.tag))


def _precedence(span: Span) -> tuple[bool, bool, int]:
    """Numbered trades go before others, since leaving them out makes holes in their numbers."""
    file = _file(span)
    return file.number > 0, file.source is None, file.number


def _meeting(spans: Sequence[pa.Table]) -> Iterator[tuple[_Stretch, _Stretch]]:
    for own in _in_order(spans):
        still_open: list[Span] = []
        for span in own:
            still_open = [other for other in still_open if other.last >= span.first]
            for other in still_open:
                one, two = _file(span), _file(other)
                # A source's numbers reveal its repeats later on.
                if one.number != two.number and (one.source is None or one.source != two.source):
                    shared = span.first, min(span.last, other.last)
                    earlier, later = sorted((span, other), key=_precedence)
                    yield _Stretch(earlier, *shared), _Stretch(later, *shared)
            still_open.append(span)


def _left_out(earlier: _Stretch, later: _Stretch) -> list[tuple[Span, int, int]]:
    start, end = earlier.start, earlier.end
    only_touch = earlier.span.last == later.span.first or later.span.last == earlier.span.first
    if earlier.equals(later, allow_cuts=not only_touch):
        # An instant is taken whole from the one that has all of it, which keeps its order.
        cuts = {time for time in (start, end) if earlier.is_cut_at(time, later)}
        rest = later.span, start + (start in cuts), end - (end in cuts)
        return [rest, *((earlier.span, time, time) for time in cuts)]
    if only_touch or earlier.is_empty or later.is_empty:
        return []
    one, other = _file(earlier.span), _file(later.span)
    if other.overlap == "skip":
        return [(later.span, start, end)]
    problem = (
        f"{one.name} and {other.name} both have trades of {later.span.symbol!r} from "
        f"{format_time(start)} to {format_time(end)}, and they are not equal row for row."
    )
    if one.number < 0:
        replace = option("replace")
        problem += f" If the file is right, or has what the store lacks, name it under {replace}."
    raise (StoreConflict if one.number < 0 else InputError)(
        f"{problem} If they are different trades, such as two venues', give "
        f"{option('overlap', 'add')}. To keep only those of {one.name} in that time, whatever it "
        f"lacks there, give {option('overlap', 'skip')}"
    )
