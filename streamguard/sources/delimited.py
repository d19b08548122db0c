"""Plain ticks in CSV and its kin, as programs, spreadsheets and people write them.

pyarrow parses each block. Only a block that it cannot take as it stands is tidied first.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from streamguard.columns import TEXT, make_table, whole
from streamguard.errors import InputError
from streamguard.limits import MAX_LINE_BYTES
from streamguard.sources.batch import Batch
from streamguard.ticks import NUMBERS, TickReader, find_columns

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_HEAD_BYTES = 1 << 16
_BYTES_PER_ROW = 50
_NULLS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "\\N", "-"]
# A mark that cannot be grouping thousands, because of the digits around it.
_DECIMAL_MARK = re.compile(r"(?:^\D*0|\d{4})([.,])\d+\D*$|([.,])(?:\d{1,2}|\d{4,})\D*$")


def read(start: bytes, stream: IO[bytes], reader: TickReader, rows: int) -> Iterator[Batch]:
    blocks = whole_lines(start, stream, max(rows * _BYTES_PER_ROW, _HEAD_BYTES))
    first = next(blocks).removeprefix(b"\xef\xbb\xbf")
    lines = first[: _HEAD_BYTES + MAX_LINE_BYTES].splitlines(keepends=True)
    header_at, separator = _find_header(lines[:_HEADER_WITHIN_LINES], reader)
    layout = _Layout(lines[header_at], separator, reader, lines[header_at + 1 : header_at + 1000])
    line = header_at + 2
    for block in chain([first[sum(map(len, lines[: header_at + 1])) :]], blocks):
        yield Batch(layout.parse(block, line), partial(layout.place, block, line))
        line += block.count(b"\n") or block.count(b"\r")


def whole_lines(start: bytes, stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Blocks of about `size` bytes that end where a line does. There is at least one."""
    rest, data = start, stream.read(size)
    while True:
        following = stream.read(size)
        end = len(data) if not following else (data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1)
        if len(data) - end + (0 if end else len(rest)) > MAX_LINE_BYTES:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        if end or not following:
            yield b"".join((rest, memoryview(data)[:end]))
            rest = b""
        if not following:
            return
        rest, data = rest + data[end:], following


def _cells(line: bytes, separator: str) -> list[str]:
    with suppress(csv.Error):
        text = line.decode(errors="replace").strip("\r\n")
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return []


def _find_header(lines: list[bytes], reader: TickReader) -> tuple[int, str]:
    """The line and the separator that give the most known columns."""
    if b"\0" in b"".join(lines[:2]):
        raise InputError("this is neither Parquet nor UTF-8 text. Save it as CSV in UTF-8")
    best, best_count = (0, ","), 0
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            count = len(find_columns(_cells(line, separator), reader.columns))
            if count > best_count:
                best, best_count = (number, separator), count
        if best_count >= 3:
            break
    if best_count == 0:
        raise InputError(
            "no header names the columns. Ticks need time and symbol, then bid and ask or price "
            "and size; --column maps other names"
        )
    return best


class _Layout:
    def __init__(self, header: bytes, separator: str, reader: TickReader, sample: list[bytes]):
        self._header, self._separator = header.strip(), separator
        self._names = _cells(header, separator)
        self._found = reader.locate(self._names)
        self._numbers = [at for name, at in self._found.items() if name in NUMBERS]
        self._blank = separator.encode() + b' \t"'
        self._mark = reader.decimal or self._decimal_mark(sample)

    def _decimal_mark(self, sample: list[bytes]) -> str:
        rows = [_cells(line, self._separator) for line in sample]
        cells = [row[at].strip() for row in rows for at in self._numbers if at < len(row)]
        for cell in cells:
            if match := _DECIMAL_MARK.search(cell):
                return match[1] or match[2]
        if unclear := next((cell for cell in cells if "," in cell), None):
            raise InputError(
                f"the comma in {unclear!r} may mark decimals or thousands. Say which mark is the "
                "decimal one with --decimal , or --decimal ."
            )
        return "."

    def parse(self, block: bytes, first_line: int) -> pa.Table:
        self._refuse_cut_line(block, first_line)
        with suppress(pa.ArrowInvalid):
            table = self._read(block, pa.float64())
            if table.column(list(self._found).index("time")).null_count == 0:
                return table
        rows = self._rows(block, first_line)
        if not rows:
            return make_table({})
        try:
            table = self._read(b"\n".join(line for _, line in rows) + b"\n", pa.string())
        except pa.ArrowInvalid as error:
            raise self._unreadable(rows, error) from None
        for position, name in enumerate(self._found):
            if name in NUMBERS:
                tidy = self._plain_numbers(whole(table.column(position)))
                table = table.set_column(position, table.column_names[position], tidy)
        return table

    def place(self, block: bytes, first_line: int, row: int) -> str:
        rows = self._rows(block, first_line)
        return f"line {rows[min(row, len(rows) - 1)][0]}"

    def _read(self, block: bytes, number_type: pa.DataType) -> pa.Table:
        types: dict[str, Any] = {}
        for name, at in self._found.items():
            is_word = name in ("symbol", "source", "side")
            types[str(at)] = number_type if name in NUMBERS else TEXT if is_word else pa.string()
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(
                column_names=[str(at) for at in range(len(self._names))], block_size=MAX_LINE_BYTES
            ),
            arrow_csv.ParseOptions(delimiter=self._separator),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
                decimal_point=self._mark,
            ),
        )
        return table.rename_columns([self._names[at] for at in self._found.values()])

    def _rows(self, block: bytes, first_line: int) -> list[tuple[int, bytes]]:
        """The lines that hold a tick, with their numbers."""
        return [
            (number, line)
            for number, line in enumerate(block.splitlines(), first_line)
            if line.strip(self._blank) and line != self._header and not line.startswith(b"# ")
        ]

    def _plain_numbers(self, text: pa.Array) -> pa.Array:
        text = pc.utf8_trim(text, ' \t\xa0$€£¥"')
        nulls = "|".join(map(re.escape, _NULLS))
        text = pc.if_else(
            pc.match_substring_regex(text, f"^({nulls})$"), pa.nulls(len(text), text.type), text
        )
        grouping = "[.' \xa0\u202f]" if self._mark == "," else "[,' \xa0\u202f]"
        grouped = pc.match_substring_regex(
            text, rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([.,]\d*)?$"
        )
        text = pc.if_else(grouped, pc.replace_substring_regex(text, grouping, ""), text)
        if self._mark == ",":
            # A point that is left is no grouping. Doubled, it is refused and not taken as decimal.
            text = pc.replace_substring(pc.replace_substring(text, ".", ".."), ",", ".")
        return text

    def _refuse_cut_line(self, block: bytes, first_line: int) -> None:
        separator = self._separator.encode()
        if not block.endswith(separator):
            return
        *earlier, last = block.splitlines()
        if earlier and last.strip(self._blank) and not any(e.endswith(separator) for e in earlier):
            raise InputError(f"line {first_line + len(earlier)}: the file is cut short here")

    def _unreadable(self, rows: list[tuple[int, bytes]], error: Exception) -> InputError:
        for number, line in rows:
            count = len(_cells(line, self._separator))
            if len(line) > MAX_LINE_BYTES:
                return InputError(
                    f"line {number}: it is over the limit of {MAX_LINE_BYTES:,} bytes"
                )
            if count != len(self._names):
                return InputError(
                    f"line {number}: it has {count} fields where the header has {len(self._names)}"
                    + (", so the file may be cut short" if number == rows[-1][0] else "")
                )
            if "\ufffd" in line.decode(errors="replace"):
                return InputError(f"line {number}: it is not UTF-8 text. Save the file as UTF-8")
        return InputError(f"lines {rows[0][0]} to {rows[-1][0]}: {error}")
