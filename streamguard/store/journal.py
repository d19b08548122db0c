"""Messages that have been acknowledged, kept on disk until a commit holds their ticks.

A file is a series of frames, one for each group of messages that shared an fsync: the length and
CRC-32 of the body, then the body in MessagePack. Groups are numbered from 1, and a file is named
after its first.
"""

import logging
import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec

from streamguard.core.files import replace_durably, sync_folder
from streamguard.ticks.messages import CONNECTION_LOST, JOURNAL_DAMAGED, Message

log = logging.getLogger("streamguard")
FOLDER = "journal"
UNKNOWN_GROUP = -1
_CHECKSUMS = "checksums"
_FILE_BYTES = 16 << 20
_FRAME = struct.Struct("<II")
# An array whose first item is a message: five fields, of which the first is a 64-bit time.
_BODY_START = re.compile(rb"(?:[\x91-\x9f]|\xdc..|\xdd....)\x95\xcf", re.DOTALL)
_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(list[Message])


def files(root: Path) -> list[Path]:
    return sorted((root / FOLDER).glob("[0-9]*.log"))


def read(root: Path) -> Iterator[tuple[int, list[Message]]]:
    """Every group that is still on disk, with its number. Only the store's writer may call this.

    A group that cannot be read is one message which says so. Where damage hides the numbers, the
    rest of the file is passed over, and at the journal's end that is the UNKNOWN_GROUP.
    """
    paths = files(root)
    for path in paths:
        contents = memoryview(path.read_bytes())
        number, start = int(path.stem), 0
        while start < len(contents):
            body, end = _frame_at(contents, start)
            if body is None:
                following = _next_frame(contents, start)
                between = contents[start + _FRAME.size : following]
                if between and zlib.crc32(between) == _FRAME.unpack_from(contents, start)[1]:
                    body, end = between, following  # Only its length was damaged.
            if body is not None:
                yield number, _DECODER.decode(body)
            elif path == paths[-1] and end != following == len(contents):
                # A crash can tear only the last write, which was never acknowledged. But a file
                # that was cut short looks the same, so ticks without numbers get a gap.
                yield number, [Message(0, "", b"", 0, CONNECTION_LOST)]
                break
            else:
                log.warning("%s is damaged at byte %d", path, start)
                lost = [Message(0, "", b"", 0, JOURNAL_DAMAGED)]
                if end != following:
                    yield from [(UNKNOWN_GROUP, lost)] if path == paths[-1] else []
                    break
                yield number, lost
            number, start = number + 1, end


def _frame_at(contents: memoryview, start: int) -> tuple[memoryview | None, int]:
    if start + _FRAME.size > len(contents):
        return None, start + _FRAME.size
    length, checksum = _FRAME.unpack_from(contents, start)
    end = start + _FRAME.size + length
    body = contents[start + _FRAME.size : end]
    return body if 0 < length == len(body) and zlib.crc32(body) == checksum else None, end


def _next_frame(contents: memoryview, start: int) -> int:
    """Where a whole frame next starts, or the end. A damaged length cannot say, so it is sought."""
    bodies = _BODY_START.finditer(contents, start + _FRAME.size + 1)
    starts = (body.start() - _FRAME.size for body in bodies)
    return next((at for at in starts if _frame_at(contents, at)[0]), len(contents))


def checksums(root: Path) -> dict[int, int]:
    """The CRC-32 of the last message under each packet id, by which a redelivery is known."""
    found = {}
    # The file matters only if the broker missed the last acknowledgements of a clean stop.
    with suppress(FileNotFoundError, msgspec.DecodeError):
        saved = (root / FOLDER / _CHECKSUMS).read_bytes()
        found = msgspec.msgpack.decode(saved, type=dict[int, int])
    return found | {m.packet_id: zlib.crc32(m.payload) for _, group in read(root) for m in group}


def clear(root: Path, checksums: dict[int, int]) -> None:
    """Once every group is committed and none is being added, keep only their `checksums`."""
    if paths := files(root):
        replace_durably(root / FOLDER / _CHECKSUMS, msgspec.msgpack.encode(checksums))
    for path in paths:
        path.unlink()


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
        try:
            while unwritten:
                unwritten = unwritten[os.write(self._file, unwritten) :]
        except OSError:
            os.ftruncate(self._file, self._size)  # Or a full disk would look like damage.
            raise
        os.fsync(self._file)
        self._size += len(frame)
        self._last_group += 1
        return self._last_group

    def trim(self, committed_group: int) -> None:
        """Delete committed files. The last two stay, for recognising redelivered messages."""
        for path, following in pairwise(files(self._root)[:-1]):
            if int(following.stem) <= committed_group + 1:
                path.unlink()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
