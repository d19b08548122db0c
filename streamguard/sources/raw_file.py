"""The bytes of a file, or of one member of a zip archive, unpacked and with text as UTF-8."""

import bz2
import io
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
from isal import igzip, isal_zlib

from streamguard.core.errors import InputError, option
from streamguard.core.limits import MAX_LINE_BYTES

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_START_BYTES = 1 << 14
_STEP_BYTES = 1 << 20
# Parquet, Arrow and DBN. An encoding that is given for a command's text files leaves these alone.
_MAGIC_NUMBERS = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"DBN\x01", b"DBN\x02", b"DBN\x03")


def _by_arrow(codec: str, packed: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(pa.CompressedInputStream(packed, codec))


_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": igzip.open,  # over twice as fast as zlib
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".bi5": lzma.open,
    ".zst": partial(_by_arrow, "zstd"),
    ".lz4": partial(_by_arrow, "lz4"),
}
_DAMAGE: tuple[Any, ...] = (
    OSError,
    EOFError,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


@dataclass
class RawFile:
    given: Path  # as the user named it
    member: str | None = None  # within a zip archive
    alone: bool = True  # The archive holds no other ticks.
    base: Path = field(default_factory=Path.cwd)  # A cluster's workers run in other folders.
    encoding: str | None = None  # of its text; None is UTF-8

    def __str__(self) -> str:
        return str(self.given) if self.alone else f"{self.given}/{self.member}"

    @property
    def path(self) -> Path:
        return self.base / self.given

    @property
    def name(self) -> str:
        """The file's own name, which within an archive is the member's."""
        return PurePosixPath(self.member).name if self.member else self.path.name

    @property
    def folders(self) -> tuple[str, ...]:
        """The folders above it, outermost first. Links are not followed: their names count."""
        inner = PurePosixPath(self.member or "").parent.parts
        return Path(os.path.abspath(self.path)).parent.parts + inner

    @cached_property
    def start(self) -> bytes:
        """The first bytes, by which a format is recognised."""
        if self.path.stat().st_size == 0:  # An unpacker would take it for a cut file.
            return b""
        with self.open() as stream:
            return stream.read(_START_BYTES).removeprefix(BYTE_ORDER_MARK)

    def in_encoding(self, encoding: str | None) -> "RawFile":
        """This file, with its text read in that encoding. A binary format stays as it is."""
        if encoding is None or self.name.lower().endswith(".bi5"):
            return self
        return self if self.start.startswith(_MAGIC_NUMBERS) else replace(self, encoding=encoding)

    def beside(self, name: str) -> "RawFile | None":
        """The file of that name in the same folder, if there is one."""
        if self.member is None:
            other = replace(self, given=self.given.with_name(name))
            return other if other.path.is_file() else None
        member = str(PurePosixPath(self.member).with_name(name))
        with zipfile.ZipFile(self.path) as archive:
            return replace(self, member=member) if member in archive.namelist() else None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(self.path.open("rb"))
            self._packed = stream
            if self.member is not None:
                try:
                    stream = stack.enter_context(zipfile.ZipFile(stream).open(self.member))
                except RuntimeError as error:  # It is encrypted, or packed in a rare way.
                    raise InputError(f"{error}. Unzip it first") from None
            stream = self._unpacker(stream) if self._unpacker else stream
            if self.encoding is not None:
                text = pa.transcoding_input_stream(
                    pa.PythonFile(stream, "r"), self.encoding, "utf-8"
                )
                stream = io.BufferedReader(text)
            yield stream

    @contextmanager
    def seekable(self) -> Iterator[pa.NativeFile]:
        """For formats that keep their index at the end. A packed file is unpacked to disk."""
        with ExitStack() as stack:
            path = self.path
            if self.member is not None or self._unpacker:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "unpacked")
                with self.open() as stream, path.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
            yield stack.enter_context(pa.OSFile(os.fsencode(path)))

    def position(self) -> int:
        """How far into the file on disk the latest stream has read."""
        packed = getattr(self, "_packed", None)
        return 0 if packed is None or packed.closed else packed.tell()

    def blocks_of_lines(self, size: int) -> Iterator[memoryview]:
        """Blocks of about `size` bytes that end where a line does. There is at least one."""
        with self.open() as stream:
            rest = stream.read(len(BYTE_ORDER_MARK)).removeprefix(BYTE_ORDER_MARK)
            while True:
                # Arrow's pool reuses memory, which is faster to fill than fresh pages are.
                block = memoryview(pa.allocate_buffer(len(rest) + max(size, 4 * _START_BYTES)))
                block = block.cast("B")
                block[: len(rest)] = rest
                if (filled := _fill(stream, block, len(rest))) < len(block):
                    yield block[:filled]
                    return
                tail = bytes(block[-MAX_LINE_BYTES - 1 :])
                # A lone CR ends a line too, unless it may be the first half of a CRLF.
                rest = tail[tail.rfind(b"\n") + 1 or tail.rfind(b"\r", 0, -1) + 1 :]
                if len(rest) > MAX_LINE_BYTES:
                    raise InputError(f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
                if len(rest) < len(block):
                    yield block[: len(block) - len(rest)]

    @property
    def _unpacker(self) -> Callable[[Any], Any] | None:
        return _UNPACKERS.get(PurePosixPath(self.name).suffix.lower())


def _fill(stream: Any, block: memoryview, filled: int) -> int:
    """Read in steps, since Python's unpackers make a copy of whatever is asked of them."""
    while filled < len(block) and (count := stream.readinto(block[filled : filled + _STEP_BYTES])):
        filled += count
    return filled


@contextmanager
def blaming(file: object) -> Iterator[None]:
    """Put the file's name before whatever goes wrong in reading it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except UnicodeError as error:
        raise InputError(
            f"{file}: its text is in another encoding: {error}. Name that with {option('encoding')}"
        ) from None
    except _DAMAGE as error:
        raise InputError(f"{file}: the file is cut short or damaged: {error}") from None
