"""The cells of vendors' tables, checked, with errors that say where in the file they are."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import Array, from_text, present, whole
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, RowError
from streamguard.sources.batch import Batch, Place
from streamguard.sources.csv_parser import WHOLE, CsvHead, find_head
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.column_names import key_of
from streamguard.ticks.fields import read_names
from streamguard.ticks.incomplete_times import refuse_shortened

_UNKNOWN = -128


def header_with(file: RawFile, names: list[str]) -> CsvHead | None:
    """The start of a text table, if its header has all these names."""
    keys, text = set(map(key_of, names)), file.start.lower()
    if b"\0" in text or any(part.encode() not in text for n in names for part in n.split("_")):
        return None
    return find_head(file, lambda header: keys <= set(map(key_of, header)), enough=1)


def require_columns(header: list[str], names: Iterable[str]) -> None:
    keys = list(map(key_of, header))
    for name in names:
        if (count := keys.count(key_of(name))) != 1:
            raise InputError(
                f"it has {count or 'no'} columns named '{name}', and this format has one. Use the "
                "file as the vendor gave it"
            )


def columns_named(
    head: CsvHead, types: Mapping[str, pa.DataType]
) -> dict[int, tuple[str, pa.DataType]]:
    """These columns by their positions, for `read_columns`."""
    require_columns(head.names, types)
    keys = list(map(key_of, head.names))
    return {keys.index(key_of(name)): (name, kind) for name, kind in types.items()}


@contextmanager
def placing(place: Place, column: str | None = None) -> Iterator[None]:
    """Turn the number of a wrong row into its place in the file."""
    try:
        yield
    except RowError as error:
        within = "" if column is None else f"column '{column}': "
        raise InputError(f"{place(error.row)}: {within}{error.problem}") from None


def complete(batch: Batch, name: str) -> pa.Array:
    """A column in which the vendor never leaves a cell empty."""
    column = whole(batch.table[name])
    with placing(batch.place, name):
        if column.null_count:
            raise RowError(int(present(column).argmin()), "it is empty")
    return column


def whole_numbers(batch: Batch, name: str) -> pa.Array:
    """They are still text if their block had to be tidied."""
    column = complete(batch, name)
    with placing(batch.place, name):
        if pa.types.is_string(column.type):
            refuse_shortened(column)
            column = pc.replace_substring_regex(column, r"^\s+|([.,]0)?\s*$", "")
        return convert(column, WHOLE, "a whole number")


def symbols_of(batch: Batch, name: str) -> pa.Array:
    with placing(batch.place, name):
        return read_names(complete(batch, name))


def meanings(batch: Batch, name: str, known: Mapping[str, int]) -> Array:
    """A column of words as small numbers. `known` has them in lower case, with "" for no word."""
    codes, words = from_text(batch.table[name])
    words = [*("" if word is None else str(word).strip() for word in words), ""]
    found = np.array([known.get(word.lower(), _UNKNOWN) for word in words], np.int8)[codes]
    if found.min() == _UNKNOWN:
        row, choices = int(found.argmin()), ", ".join(filter(None, known))
        raise InputError(
            f"{batch.place(row)}: its {name} {words[codes[row]][:40]!r} is not one of {choices}"
        )
    return np.asarray(found)


def nearest_folder(file: RawFile, names: Collection[str]) -> str | None:
    """The innermost folder above a file that has one of these names, in lower case."""
    return next((name for name in map(str.lower, file.folders[::-1]) if name in names), None)
