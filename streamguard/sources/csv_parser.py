"""CSV and its kin, as programs, spreadsheets and people write them, as typed columns.

pyarrow parses each block. Only a block that it cannot take as it stands is tidied first.
"""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from streamguard.core.arrow import Array, make_table, present, reader_of, to_numpy, whole
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, RowError, option
from streamguard.core.limits import MAX_LINE_BYTES
from streamguard.sources.batch import Batch
from streamguard.sources.lines import numbered_blocks, numbered_lines, require_short
from streamguard.sources.raw_file import RawFile

NUMBER, WHOLE, STRING = pa.float64(), pa.int64(), pa.string()
SEPARATORS = ",;\t|"
_START_WITHIN_LINES = 100
_TITLE_BYTES = 1000
_SAMPLE_LINES = 200
_BYTES_PER_ROW = 50
NULLS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "\\N", "-"]
# A mark that cannot be grouping thousands, because of the digits around it.
_DECIMAL_MARK = re.compile(r"(?:^\D*0|\d{4})([.,])\d+\D*$|([.,])(?:\d{1,2}|\d{4,})\D*$")


@dataclass
class CsvHead:
    """How a table starts."""

    skipped: int  # lines before its first row
    separator: str
    names: list[str]  # for a table with no header, the cells of its first row
    header: bytes | None
    sample: list[list[str]]  # its first rows

    @property
    def width(self) -> int:
        """Of the first row, without the empty cells that a spreadsheet may have added."""
        return max(at for at, cell in enumerate(self.names, 1) if cell.strip())


def find_head(file: RawFile, rate: Callable[[list[str]], int], enough: int) -> CsvHead | None:
    """Take for the header the first line that is rated `enough`, or else the best."""
    lines = file.start.splitlines()
    best, best_rating = (0, ","), 0
    for number, line in enumerate(lines[:_START_WITHIN_LINES]):
        for separator in SEPARATORS:
            if (rating := rate(cells(line, separator))) > best_rating:
                best, best_rating = (number, separator), rating
        if best_rating >= enough:
            break
    if best_rating == 0:
        return None
    number, separator = best
    sample = [cells(line, separator) for line in lines[number + 1 : number + _SAMPLE_LINES]]
    return CsvHead(number + 1, separator, cells(lines[number], separator), lines[number], sample)


def first_row(file: RawFile, fewest_cells: int, fewest_numbers: int = 2) -> CsvHead:
    """The start of a table whose columns are known by position. A header is skipped."""

    def is_row(row: list[str]) -> int:
        numbers = [cell for cell in row if re.fullmatch(r"[-+]?\d[-+\d.,:eE ]*", cell)]
        return len(numbers) * (len(row) >= fewest_cells and len(numbers) >= fewest_numbers)

    head = find_head(file, is_row, enough=1)
    if head is None:
        raise InputError(f"the file has no ticks: no line has {fewest_cells} fields with numbers")
    before = file.start.splitlines()[: head.skipped - 1]
    for number, line in enumerate(before, 1):
        if re.search(rb'^"?\d|\d{8} \d', line):  # A damaged tick must not pass for a title.
            raise InputError(f"line {number}: it is not a row of this format")
    return CsvHead(len(before), head.separator, head.names, None, [head.names, *head.sample])


def starts_bare(file: RawFile, row: re.Pattern[bytes]) -> bool:
    """Whether such a row is near the start. Under a header it is a row of anyone's table."""
    match = row.search(file.start[:_TITLE_BYTES])
    return match is not None and not re.search(
        rb"[,;\t|].*[,;\t|].*\w|(?i:bid)", file.start[: match.start()]
    )


def read_columns(
    file: RawFile,
    head: CsvHead,
    columns: dict[int, tuple[str, pa.DataType]],
    rows: int,
    decimal: str | None,
) -> Iterator[Batch]:
    """The columns at these positions, named and typed. No row is blank."""
    parser = _Parser(head, columns, decimal)
    blocks = numbered_blocks(file, rows * _BYTES_PER_ROW)
    _, first = next(blocks)
    skipped = bytes(first[: len(file.start) + 2]).splitlines(keepends=True)[: head.skipped]
    first = first[sum(map(len, skipped)) :]
    for line, block in chain([(head.skipped + 1, first)], blocks):
        if len(table := parser.parse(block, line)):
            yield Batch(table, partial(parser.place, block, line))


def filled(batch: Batch, name: str) -> Array:
    """A column in which the vendor never leaves a cell empty."""
    column = whole(batch.table[name])
    if column.null_count:
        place = batch.place(int(present(column).argmin()))
        raise InputError(f"{place}: column '{name}': it is empty")
    return to_numpy(column.cast(pa.uint8()) if pa.types.is_boolean(column.type) else column)


def not_utf8() -> str:
    return f"it is not UTF-8 text. Name its encoding, as in {option('encoding', 'gbk')}"


def cells(line: bytes, separator: str) -> list[str]:
    with suppress(csv.Error):
        text = line.decode(errors="replace").strip("\r\n")
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return []


class _Parser:
    def __init__(
        self, head: CsvHead, columns: dict[int, tuple[str, pa.DataType]], decimal: str | None
    ) -> None:
        self._header, self._separator, self._width = head.header, head.separator, len(head.names)
        self._names = [name for name, _ in columns.values()]
        self._types = {at: kind for at, (_, kind) in columns.items()}
        self._blank = head.separator.encode() + b' \t"'
        self._mark = decimal or self._decimal_mark(head.sample)

    def _decimal_mark(self, rows: list[list[str]]) -> str:
        numbers = [at for at, kind in self._types.items() if kind == NUMBER]
        unclear = None
        for cell in (row[at].strip() for row in rows for at in numbers if at < len(row)):
            if match := _DECIMAL_MARK.search(cell):
                return match[1] or match[2]
            unclear = unclear or (cell if "," in cell else None)
        if unclear:
            raise InputError(
                f"the comma in {unclear!r} may mark decimals or thousands. Say which mark is the "
                f"decimal one with {option('decimal', ',')} or {option('decimal', '.')}"
            )
        for at in numbers if self._separator == ";" else ():
            cells = [row[at].strip() for row in rows if at < len(row)]
            pointed = next((cell for cell in cells if "." in cell), None)
            if pointed and any(cell.isdigit() and int(cell) for cell in cells):
                raise InputError(
                    f"the point in {pointed!r} may mark decimals or thousands. Say which mark is "
                    f"the decimal one with {option('decimal', ',')} or {option('decimal', '.')}"
                )
        return "."

    def parse(self, block: memoryview, first_line: int) -> pa.Table:
        self._refuse_cut_line(block, first_line)
        with suppress(pa.ArrowInvalid):
            table = self._read(block, self._types)
            if any(column.null_count == 0 for column in table.columns):  # So no row is blank.
                return table
        rows = self._rows(block, first_line)
        if not rows:
            return make_table({})
        try:
            tidy = b"\n".join(line for _, line in rows) + b"\n"
            table = self._read(tidy, dict.fromkeys(self._types, STRING))
        except pa.ArrowInvalid as error:
            raise self._unreadable(rows, error) from None
        typed = {}
        for name, kind, text in zip(self._names, self._types.values(), table.columns, strict=True):
            try:
                typed[name] = self._typed(whole(text), kind)
            except RowError as error:
                place = f"line {rows[error.row][0]}"
                raise InputError(f"{place}: column '{name}': {error.problem}") from None
        return make_table(typed)

    def place(self, block: memoryview, first_line: int, row: int) -> str:
        rows = self._rows(block, first_line)
        return f"line {rows[min(row, len(rows) - 1)][0]}"

    def _read(self, block: bytes | memoryview, types: dict[int, pa.DataType]) -> pa.Table:
        table = arrow_csv.read_csv(
            reader_of(block),
            arrow_csv.ReadOptions(
                column_names=[str(at) for at in range(self._width)], block_size=MAX_LINE_BYTES
            ),
            arrow_csv.ParseOptions(delimiter=self._separator),
            arrow_csv.ConvertOptions(
                column_types={str(at): kind for at, kind in types.items()},
                include_columns=[str(at) for at in types],
                null_values=[""],
                strings_can_be_null=True,
                decimal_point=self._mark,
            ),
        )
        return table.rename_columns(self._names)

    def _rows(self, block: memoryview, first_line: int) -> list[tuple[int, bytes]]:
        """The lines that hold a tick, with their numbers."""
        return [
            (number, line)
            for number, line in numbered_lines(block, first_line)
            if line.strip(self._blank) and line != self._header and not line.startswith(b"# ")
        ]

    def _typed(self, text: pa.Array, kind: pa.DataType) -> pa.Array:
        """Numbers and flags as such. Words and times stay text, for their own readers."""
        if kind == NUMBER:
            return convert(self._plain_numbers(text), NUMBER, "a number")
        if kind == pa.bool_():
            return convert(pc.utf8_trim_whitespace(text), kind, "true or false")
        return text

    def _plain_numbers(self, text: pa.Array) -> pa.Array:
        text = pc.utf8_trim(text, ' \t\xa0$€£¥"')
        nulls = "|".join(map(re.escape, NULLS))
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

    def _refuse_cut_line(self, block: memoryview, first_line: int) -> None:
        separator = self._separator.encode()
        if block[-1:] != separator:
            return
        *earlier, last = bytes(block).splitlines()
        if earlier and last.strip(self._blank) and not any(e.endswith(separator) for e in earlier):
            raise InputError(f"line {first_line + len(earlier)}: the file is cut short here")

    def _unreadable(self, rows: list[tuple[int, bytes]], error: Exception) -> InputError:
        require_short(rows)
        expected = "the first row" if self._header is None else "the header"
        for number, line in rows:
            count = len(cells(line, self._separator))
            if count != self._width:
                return InputError(
                    f"line {number}: it has {count} fields where {expected} has {self._width}"
                    + (", so the file may be cut short" if number == rows[-1][0] else "")
                )
            if "\ufffd" in line.decode(errors="replace"):
                return InputError(f"line {number}: {not_utf8()}")
        return InputError(f"lines {rows[0][0]} to {rows[-1][0]}: {error}")
