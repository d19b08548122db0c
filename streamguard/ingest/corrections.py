"""What a rebuild leaves out: ticks beyond its start and end, dropped ones and replaced ones."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamguard.core.arrow import Array, concat, from_text, rows_by_code, to_arrow, with_columns
from streamguard.core.errors import InputError, option
from streamguard.core.times import format_time, parse_time
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.ticks import codes
from streamguard.ticks.adjustments import Share
from streamguard.ticks.batches import values

# Times hold colons too, so the symbol ends at the last colon that a date follows.
_DROP = re.compile(r"(.+):(\d{4}-\d\d-\d\d.*?)\.\.(.+)")


class Stream(NamedTuple):
    """One symbol's ticks of one kind. External values are kept under their name, by `owner`."""

    symbol: str
    kind: int
    owner: str | None = None


class Extent(NamedTuple):
    """From a file's first tick of a stream to its last."""

    stream: Stream
    first: int
    last: int

    def holds(self, times: Array) -> Array:
        return (self.first <= times) & (times <= self.last)


class Drop(NamedTuple):
    symbol: str
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.symbol}:{format_time(self.start)}..{format_time(self.end)}"


class Contents(Struct):
    """The bounds of what a file, or a store, holds."""

    symbols: set[str]
    kinds: set[int]
    first: int
    last: int
    has_zone: bool | None = None  # False if its times were taken for UTC with nothing to say so
    shares: dict[str, tuple[Share, Share]] = {}  # at the ends of bars with an adjusted close


def by_stream(ticks: pa.Table) -> Iterator[tuple[Stream, Array]]:
    """The rows of each stream, in order."""
    (positions, symbols), kinds = from_text(ticks["symbol"]), values(ticks, "kind")
    has_owners = "owner" in ticks.column_names
    owners, names = from_text(ticks["owner"]) if has_owners else (np.full(len(ticks), -1), [])
    keys = (positions.astype(np.int64) * len(codes.KINDS) + kinds) * (len(names) + 1) + owners
    for rows in rows_by_code(keys):
        row = rows[0]
        owner = names[owners[row]] if owners[row] >= 0 else None
        yield Stream(symbols[positions[row]], int(kinds[row]), owner), rows


def grouped(extents: Iterable[Extent]) -> dict[Stream, list[Extent]]:
    groups: dict[Stream, list[Extent]] = {}
    for extent in extents:
        groups.setdefault(extent.stream, []).append(extent)
    return groups


def rows_within(
    ticks: pa.Table, extents: dict[Stream, list[Extent]]
) -> Iterator[tuple[Extent, Array]]:
    """Each extent that holds some of these ticks, with their rows."""
    times = values(ticks, "recv_time")
    for stream, rows in by_stream(ticks) if extents else ():
        for extent in extents.get(stream, ()):
            if len(inside := rows[extent.holds(times[rows])]):
                yield extent, inside


class TickCorrections(Struct, omit_defaults=True):
    """A rebuilt store keeps these, so that they hold for what it later catches up on."""

    start: int = NEVER
    end: int = FOREVER
    drops: list[Drop] = []
    replaced: list[Extent] = []
    # The digests of the files that were given, by which the same command is known again.
    files: set[str] = set()
    replacements: set[str] = set()

    @classmethod
    def parse(cls, start: Any, end: Any, drop: str | Iterable[Any]) -> "TickCorrections":
        given = [drop] if isinstance(drop, str) else drop
        made = cls(
            NEVER if start is None else parse_time(start),
            FOREVER if end is None else parse_time(end),
            list(dict.fromkeys(map(_parse_drop, given))),
        )
        if made.start >= made.end:
            raise InputError(f"{option('start')} must be before {option('end')}")
        return made

    @property
    def is_bounded(self) -> bool:
        return (self.start, self.end) != (NEVER, FOREVER)

    def includes(self, other: "TickCorrections") -> bool:
        return (
            other.start in (NEVER, self.start)
            and other.end in (FOREVER, self.end)
            and set(other.drops) <= set(self.drops)
            and other.replacements <= self.replacements
        )

    def cut(self, ticks: pa.Table, counts: Counter[Drop | None]) -> pa.Table:
        """Apply the bounds and the drops. `counts` gets what each took, the bounds under None.

        Adjustments stay, since the prices that are left would be wrong without them.
        """
        if not (self.is_bounded or self.drops):
            return ticks
        times, kinds = values(ticks, "recv_time"), values(ticks, "kind")
        may_go = (kinds != codes.LOSS) & (kinds != codes.ADJUSTMENT)
        beyond = may_go & ((times < self.start) | (self.end <= times))
        counts[None] += int(beyond.sum())
        kept, holes = ~beyond, []
        positions, symbols = from_text(ticks["symbol"])
        for symbol in {drop.symbol for drop in self.drops}.intersection(symbols):
            rows = np.flatnonzero((positions == symbols.index(symbol)) & may_go & ~beyond)
            for drop in (drop for drop in self.drops if drop.symbol == symbol):
                inside = rows[(drop.start <= times[rows]) & (times[rows] < drop.end)]
                counts[drop] += len(inside)
                kept[inside] = False
            # Each run of dropped ticks becomes a loss where it stood, which the engine makes a gap.
            gone = ~kept[rows] & (kinds[rows] != codes.VALUE)
            edges = np.flatnonzero(np.diff(gone, prepend=False, append=False))
            holes += [(rows[first], stop - first) for first, stop in edges.reshape(-1, 2)]
        if not holes:
            return ticks if kept.all() else ticks.filter(to_arrow(kept))
        at, lost = np.array(holes, np.int64).T
        losses = with_columns(
            ticks.select(["symbol", "recv_time"]).take(to_arrow(at)),
            kind=to_arrow(np.full(len(at), codes.LOSS, np.int8)),
            lost=to_arrow(lost),
        )
        order = np.arange(len(ticks))
        order[at], kept[at] = len(ticks) + np.arange(len(at)), True
        return concat([ticks, losses]).take(to_arrow(order[kept]))

    def without_replaced(self, stored: pa.Table) -> pa.Table:
        kept = np.ones(len(stored), bool)
        for _, rows in rows_within(stored, grouped(self.replaced)):
            kept[rows] = False
        return stored if kept.all() else stored.filter(to_arrow(kept))

    def cuts(self, held: Contents) -> bool:
        """Whether the bounds or the drops may take some of these ticks."""
        return held.first < self.start or self.end <= held.last or self.drops_from(held)

    def drops_from(self, held: Contents) -> bool:
        return any(
            drop.symbol in held.symbols and drop.start <= held.last and held.first < drop.end
            for drop in self.drops
        )

    def touches(self, held: Contents | None) -> bool:
        """Whether any of these ticks may be left out. None stands for ticks that are not known."""
        if held is None:
            return self.is_bounded or bool(self.drops or self.replaced)
        return self.cuts(held) or any(
            stream.symbol in held.symbols
            and stream.kind in held.kinds
            and first <= held.last
            and held.first <= last
            for stream, first, last in self.replaced
        )

    def require_effect(self, counts: Counter[Drop | None]) -> None:
        if self.is_bounded and not counts[None]:
            bounds = (("start", self.start != NEVER), ("end", self.end != FOREVER))
            names = " and ".join(option(name) for name, is_given in bounds if is_given)
            raise InputError(f"no tick lies beyond {names}. Check the time, or do without it")
        for drop in self.drops:
            if not counts[drop]:
                raise InputError(
                    f"{option('drop', str(drop))} matches no tick. Check the symbol against "
                    "`streamguard status`. A time with no offset is UTC"
                )


def _parse_drop(given: Any) -> Drop:
    found = _DROP.fullmatch(given) if isinstance(given, str) else None
    parts = found.groups() if found else given
    if isinstance(parts, str) or not isinstance(parts, Sequence) or len(parts) != 3:
        example = option("drop", "BAC:2024-05-01T14:00..2024-05-01T14:05")
        raise InputError(f"{given!r} is not SYMBOL:FROM..TO. Write it like {example}")
    drop = Drop(str(parts[0]), parse_time(parts[1]), parse_time(parts[2]))
    if drop.start >= drop.end:
        raise InputError(
            f"{option('drop', str(drop))} is empty, since it stops short of its second time. "
            "For a whole day, end it at the next day"
        )
    return drop
