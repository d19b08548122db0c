"""What can still be read of a damaged store."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.core.arrow import from_text, to_arrow, to_numpy, with_columns
from streamguard.core.errors import DamagedStore, InputError, option
from streamguard.core.files import HEAD
from streamguard.spec.spec import Spec
from streamguard.store.head import FORMAT, Commit, Head, Segment, born, read_head, sha256
from streamguard.store.ledger import Ledger
from streamguard.store.segments import Damage, added_by
from streamguard.ticks.batches import losses


class Hole(NamedTuple):
    """Ticks of one symbol that cannot be read. They lie between `start` and `end`."""

    symbol: str
    lost: int
    start: int
    end: int


class ReadableTicks:
    """Stored ticks in order, with a record of loss in place of those in damaged segments.

    A symbol's ticks are numbered without a break, so the numbers show just which are missing.
    """

    def __init__(
        self, head: Head, damage: Damage, after: int = -1, seen: Mapping[str, int] | None = None
    ) -> None:
        """Start after that snapshot, by which each symbol had the number of ticks in `seen`."""
        self._head, self._damage, self._after, self._seen = head, damage, after, Counter(seen)
        self._unreadable: list[Segment] = []
        self._passed: Counter[str] = Counter()  # how many of those precede a symbol's last tick
        self.holes: list[Hole] = []

    def __iter__(self) -> Iterator[pa.Table]:
        for segment in self._head.segments_of("ticks"):
            if segment.last_snapshot <= self._after:
                continue
            if (rows := self._damage.read(segment)) is None:
                self._unreadable.append(segment)
                continue
            rows = added_by(rows, self._after, self._head.commit.snapshot)
            positions, symbols = from_text(rows["symbol"])
            counts = np.bincount(positions, minlength=len(symbols)).tolist()
            if self._unreadable:
                firsts = np.full(len(symbols), np.iinfo(np.int64).max)
                np.minimum.at(firsts, positions, to_numpy(rows["seq"]))
                for at in np.flatnonzero(counts):
                    yield from self._lose_until(symbols[at], int(firsts[at]) - 1)
            self._seen.update(dict(zip(symbols, counts, strict=True)))
            yield rows
        if self._unreadable:
            for symbol, ledger in self._head.ledger().symbols.items():
                yield from self._lose_until(symbol, ledger.ticks)

    def _lose_until(self, symbol: str, number: int) -> Iterator[pa.Table]:
        since = [s for s in self._unreadable[self._passed[symbol] :] if s.may_hold({symbol})]
        self._passed[symbol] = len(self._unreadable)
        if (lost := number - self._seen[symbol]) > 0 and since:
            start, end = min(s.first_time or 0 for s in since), max(s.last_time or 0 for s in since)
            self.holes.append(Hole(symbol, lost, start, end))
            self._seen[symbol] = number
            row, zero = losses([symbol], start, lost), to_arrow(np.zeros(1, np.int64))
            yield with_columns(row, time=row["recv_time"], seq=zero, snapshot=zero)


def salvaged_head(root: Path, spec: Spec | None) -> Head:
    """The head, or if no copy of it is left, as much of one as the chain of commits gives.

    The chain lists the segments. It has neither the spec nor the guard's counts, and such a head
    has an empty `root`.
    """
    try:
        return read_head(root)
    except DamagedStore:
        if spec is None:
            raise InputError(
                f"{root / HEAD} is lost, and the store's spec with it. Give {option('spec')}"
            ) from None
    records = _records(root)
    segments: list[Segment] = []
    for number in range(max(records, default=0) + 1):
        if number not in records:
            raise DamagedStore(
                f"{root} has lost both its head and the commit of snapshot {number}. Copy it back "
                "from a backup, or ingest its files into a new store"
            )
        segments = _after(segments, msgspec.json.decode(records[number], type=Commit))
    record, ledger = records[max(records)], msgspec.Raw(msgspec.json.encode(Ledger()))
    return Head(FORMAT, spec.to_dict(), record, sha256(record), "none", "", segments, ledger)


def _records(root: Path) -> dict[int, str]:
    """Each commit's record that can be read, and matches its hash."""
    records: dict[int, str] = {}
    for path in sorted(root.glob("commits/[0-9]*-*.parquet"), key=born):
        try:
            with path.open("rb") as file:
                rows = pq.ParquetFile(file).read(use_threads=False).to_pylist()
            records |= {
                r["snapshot"]: r["record"] for r in rows if sha256(r["record"]) == r["sha256"]
            }
        except (pa.ArrowException, OSError, ValueError, KeyError):
            continue
    return records


def _after(segments: list[Segment], commit: Commit) -> list[Segment]:
    """The segments after a commit. A merged one takes the place of the run that has its rows."""
    added = [segment for segment in commit.added if segment.table != "commits"]
    merged, gone = [segment for segment in added if segment.merges], set(commit.removed)
    kept, owed = [], Counter[str]()
    for segment in segments:
        if segment.path not in gone:
            kept.append(segment)
            continue
        if not owed[segment.table] and (own := [s for s in merged if s.table == segment.table]):
            merged.remove(own[0])
            kept.append(own[0])
            owed[segment.table] = own[0].rows
        owed[segment.table] -= segment.rows
    return kept + [segment for segment in added if not segment.merges]
