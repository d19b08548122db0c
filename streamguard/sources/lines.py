"""The lines of a text file, by number."""

from collections.abc import Iterator

import numpy as np

from streamguard.core.errors import InputError
from streamguard.core.limits import MAX_LINE_BYTES
from streamguard.sources.merge import read_ahead
from streamguard.sources.raw_file import RawFile

_COUNTED_AT_ONCE = 1 << 18  # This much stays in the processor's cache.
_WORTH_A_THREAD = 1 << 22  # Larger blocks are unpacked while the one before is parsed.


def numbered_blocks(file: RawFile, size: int) -> Iterator[tuple[int, memoryview]]:
    """Blocks of whole lines, each with the number of its first."""
    blocks = _numbered(file.blocks_of_lines(size))
    return read_ahead(blocks) if size >= _WORTH_A_THREAD else blocks


def _numbered(blocks: Iterator[memoryview]) -> Iterator[tuple[int, memoryview]]:
    line = 1
    for block in blocks:
        yield line, block
        line += _count(block, b"\n") or _count(block, b"\r")


def _count(block: memoryview, letter: bytes) -> int:
    data = np.frombuffer(block, np.uint8)
    parts = (data[at : at + _COUNTED_AT_ONCE] for at in range(0, len(data), _COUNTED_AT_ONCE))
    return sum(int(np.count_nonzero(part == ord(letter))) for part in parts)


def longest_line(block: memoryview) -> int:
    """No line is longer than this."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    return int(np.diff(ends, prepend=-1, append=len(block)).max())


def numbered_lines(block: memoryview, first_line: int) -> list[tuple[int, bytes]]:
    """The lines that are not blank."""
    lines = enumerate(bytes(block).splitlines(), first_line)
    return [(number, line) for number, line in lines if line.strip()]


def line_place(block: memoryview, first_line: int, row: int) -> str:
    lines = numbered_lines(block, first_line)
    return f"line {lines[min(row, len(lines) - 1)][0]}"


def require_short(lines: list[tuple[int, bytes]]) -> None:
    for number, line in lines:
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"line {number}: it is over the limit of {MAX_LINE_BYTES:,} bytes")
