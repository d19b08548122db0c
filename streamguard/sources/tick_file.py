"""A file of ticks, in whichever format, as batches in the layout of `ticks.batches`."""

import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from streamguard.core.arrow import as_arrow
from streamguard.core.errors import InputError, RowError
from streamguard.sources.batch import Batch, numbered
from streamguard.sources.detection import Format, chosen_format, detected_format
from streamguard.sources.disorder import refuse_disorder
from streamguard.sources.fingerprint import FileHash, Fingerprint
from streamguard.sources.markets import MarketSymbols
from streamguard.sources.overlap import FileTag, tagged
from streamguard.sources.paths import expand
from streamguard.sources.raw_file import RawFile, blaming
from streamguard.sources.survey import Survey
from streamguard.ticks.reader import TickReader


@dataclass
class TickFile:
    raw: RawFile
    format: Format
    reader: TickReader
    naming: MarketSymbols  # shared by the files of one command
    size: int
    fingerprint: Fingerprint
    check: Callable[[pa.Table], None] = lambda ticks: None  # may raise RowError
    bytes_read: int = 0
    number: int = 0  # among several files, from 1
    survey: Survey = field(default_factory=Survey)  # of the latest pass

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
        """The ticks in the file's order, about `rows` at a time."""
        # What a reader learns holds for one pass over one file.
        raw, reader = replace(self.raw), self.reader.for_one_file()
        survey = self.survey = Survey(self.format.name, files=1)
        with blaming(raw):
            for batch in self.format.read(raw, reader, rows):
                if not isinstance(batch, Batch):
                    batch = Batch(as_arrow(batch), numbered("row", survey.ticks))
                done = raw.position() if batch.share is None else int(batch.share * self.size)
                self.bytes_read = min(done, self.size)
                if len(batch.table):
                    ticks = self._converted(batch, reader)
                    survey.add(ticks, reader, self.format.clock, self.format.unit)
                    yield tagged(ticks, self.tag())
            if survey.ticks == 0 and not self.format.may_be_empty:
                raise InputError("the file has no ticks")
        self.bytes_read = self.size

    def tag(self) -> FileTag:
        return FileTag(str(self.raw), self.number, self.reader.overlap)

    def _converted(self, batch: Batch, reader: TickReader) -> pa.Table:
        try:
            ticks = reader.read(batch.table)
            if self.format.is_vendors:
                ticks = self.naming.apply(ticks, batch.markets, str(self.raw))
            refuse_disorder(ticks)
            self.check(ticks)
        except RowError as error:
            raise InputError(f"{batch.place(error.row)}: {error.problem}") from None
        return ticks


def find_files(
    names: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], reader: TickReader
) -> list[TickFile]:
    """The tick files that these files, folders and globs stand for. None is left open."""
    chosen = None if reader.format is None else chosen_format(reader.format)
    naming = MarketSymbols(reader.symbol, reader.with_market)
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
    return files


def _reader_for(raw: RawFile, form: Format, given: TickReader) -> TickReader:
    """The user's options, completed by what the file's name says."""
    facts = form.facts(raw)
    for folder in raw.folders:  # Partitioned tables keep a column in their folders' names.
        if folder.lower().startswith(("symbol=", "ticker=")):
            facts = {"symbol": unquote(folder.partition("=")[2])} | facts
    facts = {name: value for name, value in facts.items() if getattr(given, name) is None}
    if form.is_vendors:
        facts |= {"columns": {}, "bar_stamp": None, "bar_length": None, "time_unit": None}
    return replace(given, **facts)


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
    return fresh, known
