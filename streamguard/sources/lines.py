"""The lines of a text file, by number."""

from collections.abc import Iterator

import numpy as np

from streamguard.errors import InputError
from streamguard.limits import MAX_LINE_BYTES
from streamguard.sources.raw import RawFile

_COUNTED_AT_ONCE = 1 << 18  # This much stays in the processor's cache.


def numbered_blocks(file: RawFile, size: int) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines, each with the number of its first."""
    line = 1
    for block in file.blocks_of_lines(size):
        yield line, block
        data = np.frombuffer(block, np.uint8)
        parts = (data[at : at + _COUNTED_AT_ONCE] for at in range(0, len(data), _COUNTED_AT_ONCE))
        line += sum(int(np.count_nonzero(part == 10)) for part in parts) or block.count(b"\r")


def numbered_lines(block: bytes, first_line: int) -> list[tuple[int, bytes]]:
    """The lines that are not blank."""
    return [pair for pair in enumerate(block.splitlines(), first_line) if pair[1].strip()]


def line_place(block: bytes, first_line: int, row: int) -> str:
    lines = numbered_lines(block, first_line)
    return f"line {lines[min(row, len(lines) - 1)][0]}"


def require_short(lines: list[tuple[int, bytes]]) -> None:
    for number, line in lines:
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"line {number}: it is over the limit of {MAX_LINE_BYTES:,} bytes")
