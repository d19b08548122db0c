"""A file of ticks, in whichever format, as batches in the layout of `streamguard.ticks`."""

import bz2
import gzip
import hashlib
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from streamguard.errors import InputError, RowError
from streamguard.sources import delimited, parquet
from streamguard.sources.batch import Batch
from streamguard.ticks import TickReader

_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda raw: pa.CompressedInputStream(raw, "zstd"),
    ".lz4": lambda raw: pa.CompressedInputStream(raw, "lz4"),
}
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException)


@dataclass
class TickFile:
    path: Path
    reader: TickReader
    size: int
    sha256: str
    check: Callable[[pa.Table], None] = lambda ticks: None  # may raise RowError
    bytes_read: int = 0

    def record(self) -> dict[str, str]:
        """The row by which a store remembers the file."""
        return {"name": self.path.name.encode(errors="replace").decode(), "sha256": self.sha256}

    def batches(self, rows: int) -> Iterator[pa.Table]:
        """The ticks in the file's order, about `rows` at a time."""
        reader = replace(self.reader)  # What a reader learns holds for one pass over one file.
        empty = True
        try:
            with self.path.open("rb") as raw:
                for batch in self._raw_batches(raw, reader, rows):
                    self.bytes_read = (
                        raw.tell() if batch.share is None else int(batch.share * self.size)
                    )
                    if len(batch.table):
                        empty = False
                        yield self._converted(batch, reader)
            if empty:
                raise InputError("the file has no ticks")
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except _READ_ERRORS as error:
            raise InputError(f"{self.path}: the file is cut short or damaged: {error}") from None

    def _raw_batches(self, raw: IO[bytes], reader: TickReader, rows: int) -> Iterator[Batch]:
        unpack = _UNPACKERS.get(self.path.suffix.lower())
        stream = unpack(raw) if unpack else raw
        start = stream.read(len(parquet.MAGIC))
        if start != parquet.MAGIC:
            return delimited.read(start, stream, reader, rows)
        source = (
            pa.BufferReader(start + stream.read()) if unpack else pa.OSFile(os.fsencode(self.path))
        )
        return parquet.read(source, reader, rows)

    def _converted(self, batch: Batch, reader: TickReader) -> pa.Table:
        try:
            ticks = reader.read(batch.table)
            self.check(ticks)
        except RowError as error:
            raise InputError(f"{batch.place(error.row)}: {error.problem}") from None
        return ticks


def find_files(
    names: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], reader: TickReader
) -> list[TickFile]:
    files = []
    for path in map(Path, [names] if isinstance(names, str | os.PathLike) else names):
        if not path.is_file():
            raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        if reader.symbol is not None:  # The same prices may be loaded under two symbols.
            digest.update(reader.symbol.encode(errors="replace"))
        files.append(TickFile(path, reader, path.stat().st_size, digest.hexdigest()))
    return files
