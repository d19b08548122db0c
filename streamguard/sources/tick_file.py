"""A file of ticks, in whichever format, as batches in the layout of `ticks.batches`."""

import hashlib
import os
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import as_arrow
from streamguard.core.errors import InputError, RowError, option
from streamguard.core.times import UNITS
from streamguard.sources.agreement import Agreement
from streamguard.sources.batch import Batch, numbered
from streamguard.sources.detection import Format, chosen_format, detected_format
from streamguard.sources.disorder import DisorderWatch
from streamguard.sources.fingerprint import FileHash, Fingerprint
from streamguard.sources.formats import TABLES
from streamguard.sources.markets import MarketSymbols
from streamguard.sources.merge import sorted_on_disk
from streamguard.sources.overlap import FileTag, tagged
from streamguard.sources.paths import expand
from streamguard.sources.raw_file import RawFile, blaming
from streamguard.sources.survey import Survey
from streamguard.sources.unused_options import FOR_TABLES, WatchedReader, given_options, no_effect
from streamguard.ticks.batches import BATCH_ROWS, values
from streamguard.ticks.reader import TickReader
from streamguard.ticks.venues import BestQuotes

_FIRST_ROWS = 1000
_NO_TICKS = "the file has no ticks"
_DAYS_START_APART = 12 * UNITS["h"]


@dataclass
class TickFile:
    raw: RawFile
    format: Format
    reader: TickReader
    naming: Agreement  # shared by the files of one command
    size: int
    fingerprint: Fingerprint
    check: Callable[[pa.Table], None] = lambda ticks: None  # may raise RowError
    bytes_read: int = 0
    number: int = 0  # among several files, from 1
    survey: Survey = field(default_factory=Survey)  # of the latest pass
    # The best bid and offer run across files, so one file gives the ticks of all that have venues.
    joined: list["TickFile"] = field(default_factory=list)
    is_joined: bool = False
    start: int | None = None  # of a joined file that has only quotes and is taken to be in order

    @property
    def path(self) -> Path:
        return Path(str(self.raw))

    @property
    def sha256(self) -> str:
        return self.fingerprint.sha256()

    def unpacked_sha256(self) -> str:
        """The same however the file is packed."""
        digest = hashlib.sha256(repr(self.fingerprint.labels).encode(errors="replace"))
        with blaming(self.raw):
            for part in self.format.parts(replace(self.raw)):
                with part.open() as stream:
                    while part.start and (block := stream.read(1 << 20)):
                        digest.update(block)
        return digest.hexdigest()

    def record(self) -> dict[str, str]:
        """The row by which a store remembers the file."""
        return {"name": self.path.name.encode(errors="replace").decode(), "sha256": self.sha256}

    def batches(self, rows: int) -> Iterator[pa.Table]:
        """The ticks, about `rows` at a time, in the file's order unless reading them sorts them."""
        survey = self.survey = Survey(self.format.name, files=1 + len(self.joined))
        if self.is_joined:
            self.bytes_read = self.size
            return
        best, batches = BestQuotes(), self._read(rows, self)
        if self.joined:
            batches = self._read_joined(rows)
        for ticks in batches:
            if "venue" in ticks.column_names:
                with blaming(self.raw):
                    ticks = best.apply(ticks)
            survey.add(ticks)
            yield tagged(ticks, self.tag())

    def tag(self) -> FileTag:
        return FileTag(str(self.raw), self.number, self.reader.overlap)

    def _read_joined(self, rows: int) -> Iterator[pa.Table]:
        files = [self, *self.joined]
        starts = [file.start for file in files if file.start is not None]
        # Quotes by day need no sorting. Should they overlap after all, `BestQuotes` refuses them.
        if len(starts) == len(files) and np.diff(sorted(starts)).min() >= _DAYS_START_APART:
            files.sort(key=lambda file: file.start or 0)
            return (ticks for file in files for ticks in file._read(rows, self))
        return sorted_on_disk(tagged(t, f.tag()) for f in files for t in f._read(BATCH_ROWS, self))

    def first_look(self, whole_file: bool = False) -> tuple[TickReader, pa.Table | None]:
        """The first ticks, and a reader that has learned from them what the file is like."""
        raw, reader = replace(self.raw), self._new_reader()
        lent = reader if self.format.name in TABLES else WatchedReader.like(reader)
        rows = BATCH_ROWS if whole_file else _FIRST_ROWS
        with blaming(raw):
            batches = reader.in_order(self._converted(raw, reader, lent, rows))
            first = next(batches, None)
            if first is None and not self.format.may_be_empty:
                raise InputError(_NO_TICKS)
            deque(batches if whole_file else (), maxlen=0)
        return reader, first

    def _new_reader(self) -> TickReader:
        """What a reader learns holds for one pass over one file."""
        venue = _from_folders(self.raw, "exchange", "venue", "ex")
        return self.reader.for_one_file(self.format.is_vendors, venue)

    def _read(self, rows: int, leader: "TickFile") -> Iterator[pa.Table]:
        raw, reader = replace(self.raw), self._new_reader()
        is_empty = True
        with blaming(raw):
            batches = self._converted(raw, reader, reader, rows, leader)
            for ticks in reader.in_order(_sorted(batches, reader) if reader.sort else batches):
                if len(ticks):
                    is_empty = False
                    leader.survey.describe(reader, self.format.clock, self.format.unit)
                    yield ticks
            if is_empty and not self.format.may_be_empty:
                raise InputError(_NO_TICKS)

    def _converted(
        self,
        raw: RawFile,
        reader: TickReader,
        lent: TickReader,
        rows: int,
        leader: "TickFile | None" = None,
    ) -> Iterator[pa.Table]:
        """Each batch while its rows can still be named. With no leader, nothing is kept of it."""
        disorder, count = DisorderWatch(reader.sort), 0
        for batch in self.format.read(raw, lent, rows):
            if not isinstance(batch, Batch):
                batch = Batch(as_arrow(batch), numbered("row", count))
            count += len(batch.table)
            if leader:
                done = raw.position() if batch.share is None else int(batch.share * self.size)
                self.bytes_read = min(done, self.size)
            if len(batch.table) == 0:
                continue
            try:
                ticks = reader.convert(batch.table)
                if self.format.is_vendors:
                    reader.note_used("symbol", *["with_market"] * (batch.markets is not None))
                if leader:
                    if self.format.is_vendors:
                        ticks = self.naming.markets.apply(ticks, batch.markets, str(raw))
                    self.naming.see(ticks, reader, self.format.is_vendors, str(raw))
                    disorder.see(ticks, batch.place)
                    leader.check(ticks)
            except RowError as error:
                raise InputError(f"{batch.place(error.row)}: {error.problem}") from None
            yield ticks
        disorder.finish()
        if leader:
            self.bytes_read = self.size


def _sorted(batches: Iterator[pa.Table], reader: TickReader) -> Iterator[pa.Table]:
    """Sorted here only if reading needs that. Whoever takes the ticks sorts them otherwise."""
    for first in batches:
        every = chain([first], batches)
        is_needed = reader.steps.are_needed(first) or "venue" in first.column_names
        yield from sorted_on_disk(every) if is_needed else every


def find_files(
    names: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], reader: TickReader
) -> list[TickFile]:
    """The tick files that these files, folders and globs stand for. None is left open."""
    chosen = None if reader.format is None else chosen_format(reader.format)
    naming = Agreement(MarketSymbols(reader.symbol, reader.with_market))
    hash_of = cache(FileHash)
    files, paired = [], set()
    for found in expand([names] if isinstance(names, str | os.PathLike) else names):
        with blaming(found):
            found = found.in_encoding(reader.encoding)
            form = chosen or detected_format(found)
            if found.path.stat().st_size == 0 and not form.may_be_empty:
                raise InputError("the file is empty")
            raw, *others = form.parts(found)
            if others and str(raw) in paired:
                continue
            paired.add(str(raw))
            own_reader, opening = _reader_for(raw, form, reader), zlib.crc32(raw.start)
        is_named = not raw.alone or form.name == "dukascopy"  # Its name gives the hour.
        labels = [
            own_reader.symbol,
            own_reader.date,
            (raw.member or raw.name) if is_named else None,
        ]
        hashes = [hash_of(part.path) for part in (raw, *others)]
        fingerprint = Fingerprint(hashes, list(filter(None, labels)), opening)
        size = max(raw.path.stat().st_size, 1)
        files.append(TickFile(replace(raw), form, own_reader, naming, size, fingerprint))
    for number, file in enumerate(files if len(files) > 1 else [], 1):
        file.number = number
    refuse_unused(files, reader)
    _refuse_overridden_zone(files, reader)
    return files


def refuse_unused(files: list[TickFile], given: TickReader) -> None:
    unused = given_options(given) - {"encoding" for file in files if file.raw.encoding}
    unsure = []
    for file in files:
        if unused:
            reader, _ = file.first_look()
            unused -= reader.used & given_options(file.reader)
            if not (file.format.is_vendors or reader.stamps.spelling.startswith("epoch")):
                unsure += [file] * (file.format.name not in ("parquet", "arrow"))
    for file in unsure:  # Times in text may be written in another way further on.
        if unused and unused <= {"timezone", "date_order"}:
            unused -= file.first_look(whole_file=True)[0].used
    if unused and files:
        raise no_effect(unused, given, [f.format.name for f in files if f.format.is_vendors])
    if unused:
        raise InputError(f"{option(min(unused).partition(':')[0])} is for files, and none is given")


def _refuse_overridden_zone(files: list[TickFile], given: TickReader) -> None:
    """A zone that is given for someone's own table must not move a vendor's clock as well."""
    if given.timezone is None or all(file.format.is_vendors for file in files):
        return
    for file in files:
        own = file.format.facts(file.raw).get("timezone") if file.format.is_vendors else None
        if own not in (None, given.timezone):
            raise InputError(
                f"{option('timezone', given.timezone)} would also apply to {file.raw}, whose "
                f"vendor keeps to {own}. Load it in a command of its own, or write the other "
                "files' times with their offset and leave the option out"
            )


def _reader_for(raw: RawFile, form: Format, given: TickReader) -> TickReader:
    """The user's options, completed by what the file's name says."""
    facts = form.facts(raw)
    if (symbol := _from_folders(raw, "symbol", "ticker")) is not None:
        facts = {"symbol": symbol} | facts
    facts = {name: value for name, value in facts.items() if getattr(given, name) is None}
    if form.is_vendors:
        facts |= FOR_TABLES
    return replace(given, **facts)


def _from_folders(raw: RawFile, *names: str) -> str | None:
    """Partitioned tables keep a column in their folders' names."""
    pairs = (folder.split("=", 1) for folder in raw.folders if "=" in folder)
    return next((unquote(value) for name, value in pairs if name.lower() in names), None)


def unseen(files: list[TickFile], seen: set[str]) -> tuple[list[TickFile], list[TickFile]]:
    """The new files, and those that copy an earlier one or one whose digest is in `seen`."""
    starts = [(file.fingerprint.opening, *file.fingerprint.labels) for file in files]
    alike = Counter(starts)
    # Only a file that starts like another can be its copy, so no other is unpacked for this.
    contents = [
        file.unpacked_sha256() if alike[start] > 1 else start
        for file, start in zip(files, starts, strict=True)
    ]
    met = {c for file, c in zip(files, contents, strict=True) if seen and file.sha256 in seen}
    fresh: list[TickFile] = []
    known: list[TickFile] = []
    for file, content in zip(files, contents, strict=True):
        (known if content in met else fresh).append(file)
        met.add(content)
    return _joined(fresh), known


def _joined(files: list[TickFile]) -> list[TickFile]:
    """The files, with those whose venues make one best bid and offer read by the first of them."""
    if sum(file.reader.venues == "best" for file in files) < 2:
        return files
    result, leader = [], None
    for file in files:
        reader, ticks = file.first_look() if file.reader.venues == "best" else (file.reader, None)
        if ticks is not None and "venue" in reader.found:
            is_plain = not reader.sort and "price" not in ticks.column_names
            file = replace(file, start=int(values(ticks, "recv_time").min()) if is_plain else None)
            if leader is None:
                leader = file = replace(file, joined=[])
            else:
                leader.joined.append(file)
                file = replace(file, is_joined=True)
        result.append(file)
    return result
