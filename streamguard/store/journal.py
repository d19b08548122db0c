"""Messages that have been acknowledged, kept on disk until a commit holds their ticks.

A file is a series of frames, one for each group of messages that shared an fsync: the length and
CRC-32 of the body, then the body in MessagePack. Groups are numbered from 1, and a file is named
after its first.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import msgspec

from streamguard.core.errors import DamagedStore
from streamguard.core.files import sync_folder
from streamguard.ticks.messages import Message

FOLDER = "journal"
_FILE_BYTES = 16 << 20
_FRAME = struct.Struct("<II")
# An array whose first item is a message: five fields, of which the first is a 64-bit time.
_BODY_START = re.compile(rb"(?:[\x91-\x9f]|\xdc..|\xdd....)\x95\xcf", re.DOTALL)
_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(list[Message])


def _files(root: Path) -> list[Path]:
    return sorted((root / FOLDER).glob("[0-9]*.log"))


def read(root: Path) -> Iterator[tuple[int, list[Message]]]:
    """Every group that is still on disk, with its number. Only the store's writer may call this."""
    files = _files(root)
    for path in files:
        contents = memoryview(path.read_bytes())
        number, start = int(path.stem), 0
        while start < len(contents):
            body, end = _frame_at(contents, start)
            if body is None:
                # A crash can tear only the last write, which was never acknowledged.
                if path != files[-1] or _holds_frame(contents, start):
                    raise DamagedStore(f"{path} is damaged at byte {start}")
                os.truncate(path, start)
                break
            yield number, _DECODER.decode(body)
            number, start = number + 1, end


def _frame_at(contents: memoryview, start: int) -> tuple[memoryview | None, int]:
    if start + _FRAME.size > len(contents):
        return None, len(contents)
    length, checksum = _FRAME.unpack_from(contents, start)
    end = start + _FRAME.size + length
    body = contents[start + _FRAME.size : end]
    return body if 0 < length == len(body) and zlib.crc32(body) == checksum else None, end


def _holds_frame(contents: memoryview, start: int) -> bool:
    """Whether a whole frame follows. Its length may be what was damaged, so one is searched for."""
    bodies = _BODY_START.finditer(contents, start + _FRAME.size + 1)
    return any(_frame_at(contents, body.start() - _FRAME.size)[0] for body in bodies)


class Journal:
    def __init__(self, root: Path, last_group: int) -> None:
        """Go on after `last_group`, once all the groups on disk have been committed."""
        self._root, self._last_group = root, last_group
        self._file: int | None = None
        self._size = 0
        (root / FOLDER).mkdir(exist_ok=True)
        sync_folder(root)

    def append(self, messages: list[Message]) -> int:
        """Put a group on disk, and return its number."""
        if self._file is None or self._size >= _FILE_BYTES:
            self.close()
            path = self._root / FOLDER / f"{self._last_group + 1:016}.log"
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            self._size = 0
            sync_folder(path.parent)
        frame = bytearray(_FRAME.size)
        _ENCODER.encode_into(messages, frame, _FRAME.size)
        unwritten = memoryview(frame)
        body = unwritten[_FRAME.size :]
        _FRAME.pack_into(frame, 0, len(body), zlib.crc32(body))
        while unwritten:
            unwritten = unwritten[os.write(self._file, unwritten) :]
        os.fsync(self._file)
        self._size += len(frame)
        self._last_group += 1
        return self._last_group

    def trim(self, committed_group: int) -> None:
        """Delete committed files. The last two stay, for recognising redelivered messages."""
        files = _files(self._root)
        for path, following in pairwise(files[:-1]):
            if int(following.stem) <= committed_group + 1:
                path.unlink()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
