"""A file of ticks, in whichever format, as batches in the layout of `streamguard.ticks`."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamguard.columns import to_arrow, with_columns
from streamguard.errors import InputError, RowError
from streamguard.plain import TickReader, as_arrow
from streamguard.sources.batch import Batch, numbered
from streamguard.sources.finding import expand
from streamguard.sources.fingerprint import FileHash, Fingerprint
from streamguard.sources.formats import Format, chosen_format, detected_format
from streamguard.sources.naming import Naming
from streamguard.sources.raw import RawFile, blaming
from streamguard.sources.survey import Survey


@dataclass
class TickFile:
    raw: RawFile
    format: Format
    reader: TickReader
    naming: Naming  # shared by the files of one command
    size: int
    fingerprint: Fingerprint
    check: Callable[[pa.Table], None] = lambda ticks: None  # may raise RowError
    bytes_read: int = 0
    rival: int = 0  # Among several files of a vendor, its number from 1. See `without_echoes`.
    survey: Survey = field(default_factory=Survey)  # of the latest pass

    @property
    def path(self) -> Path:
        return Path(str(self.raw))

    @property
    def sha256(self) -> str:
        return self.fingerprint.sha256()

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
                    if self.rival and "price" in ticks.column_names:
                        ticks = with_columns(
                            ticks, rival=to_arrow(np.full(len(ticks), self.rival, np.int32))
                        )
                    yield ticks
            if survey.ticks == 0 and not self.format.may_be_empty:
                raise InputError("the file has no ticks")
        self.bytes_read = self.size

    def _converted(self, batch: Batch, reader: TickReader) -> pa.Table:
        try:
            ticks = reader.read(batch.table)
            if self.format.is_vendors:
                ticks = self.naming.apply(ticks, batch.markets, str(self.raw))
            self.check(ticks)
        except RowError as error:
            raise InputError(f"{batch.place(error.row)}: {error.problem}") from None
        return ticks


def find_files(
    names: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], reader: TickReader
) -> list[TickFile]:
    """The tick files that these files, folders and globs stand for. None is left open."""
    chosen = None if reader.format is None else chosen_format(reader.format)
    naming = Naming(reader.symbol, reader.with_market)
    hash_of = cache(FileHash)
    files, paired = [], set()
    for found in expand([names] if isinstance(names, str | os.PathLike) else names):
        with blaming(found):
            form = chosen or detected_format(found)
            if found.path.stat().st_size == 0 and not form.may_be_empty:
                raise InputError("the file is empty")
            raw, *others = form.parts(found)
            if others and str(raw) in paired:
                continue
            paired.add(str(raw))
            own_reader = _reader_for(raw, form, reader)
        is_named = not raw.alone or form.name == "dukascopy"  # Its name gives the hour.
        labels = [
            own_reader.symbol,
            own_reader.date,
            (raw.member or raw.name) if is_named else None,
        ]
        hashes = [hash_of(part.path) for part in (raw, *others)]
        fingerprint = Fingerprint(hashes, list(filter(None, labels)))
        size = max(raw.path.stat().st_size, 1)
        files.append(TickFile(replace(raw), form, own_reader, naming, size, fingerprint))
    vendors = [file for file in files if file.format.is_vendors]
    for number, file in enumerate(vendors if len(vendors) > 1 else [], 1):
        file.rival = number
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
    """The files whose digest is neither in `seen` nor an earlier file's, and the rest."""
    sizes, digests = Counter(file.size for file in files), set(seen)
    fresh: list[TickFile] = []
    known: list[TickFile] = []
    for file in files:
        if not seen and sizes[file.size] == 1:  # It can equal no other, so its digest can wait.
            fresh.append(file)
        else:
            (known if file.sha256 in digests else fresh).append(file)
            digests.add(file.sha256)
    return fresh, known
