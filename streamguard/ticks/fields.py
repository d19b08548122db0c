"""The columns of plain ticks that are neither times nor prices: names, sides and counts."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TEXT,
    Array,
    from_text,
    to_arrow,
    to_numpy,
    to_text,
)
from streamguard.core.casting import convert
from streamguard.core.errors import RowError
from streamguard.core.limits import MAX_NAME_LENGTH

_SIDES = {"buy": 1, "b": 1, "1": 1, "+1": 1, "1.0": 1, "-1.0": -1, "sell": -1, "s": -1, "-1": -1}
_NO_SIDE = ("", "0", "n", "none", "unknown", "nan")


def _words(column: pa.Array) -> tuple[Array, list[str]]:
    """Codes (-1 for null) and words without outer spaces, from a column of any type."""
    if not pa.types.is_dictionary(column.type):
        column = convert(column, pa.string(), "text")
    elif column.type != TEXT:
        column = convert(column.dictionary_decode(), pa.string(), "text")
    positions, words = from_text(column)
    return positions, [(word or "").strip() for word in words]


def read_names(column: pa.Array) -> pa.Array:
    positions, words = _words(column)
    if all(map(is_name, words)) and len(set(words)) == len(words):
        return to_text(positions, words, positions >= 0 if column.null_count else None)
    distinct = {word: code for code, word in enumerate(dict.fromkeys(filter(is_name, words)))}
    recoded = np.array([distinct.get(word, -2 if word else -1) for word in words] + [-1])[positions]
    if (recoded == -2).any():
        row = int((recoded == -2).argmax())
        raise RowError(
            row,
            f"{words[positions[row]][:40]!r} is not a name of up to {MAX_NAME_LENGTH} printable "
            "characters",
        )
    return to_text(recoded, list(distinct), recoded >= 0)


def is_name(word: str) -> bool:
    return 0 < len(word) <= MAX_NAME_LENGTH and word.isprintable()


def side_of(word: str) -> int | None:
    """1 for a buy, -1 for a sale, 0 for unknown, and None for a word that is none of them."""
    return _SIDES.get(word.lower(), 0 if word.lower() in _NO_SIDE else None)


def read_sides(column: pa.Array) -> pa.Array:
    if column.type == pa.int8() and len(column):
        numbers = to_numpy(column)
        if numbers.min() >= -1 and numbers.max() <= 1:
            return to_arrow(numbers, valid=numbers != 0)
    positions, words = _words(column)
    meanings = [2 if (side := side_of(word)) is None else side for word in words]
    sides = np.array([*meanings, 0], np.int8)[positions]
    if (sides == 2).any():
        row = int((sides == 2).argmax())
        raise RowError(row, f"{words[positions[row]][:40]!r} is not buy, sell, 1, -1 or empty")
    return to_arrow(sides, valid=sides != 0)


def read_sequence_numbers(column: pa.Array) -> pa.Array:
    column = convert(column, pa.int64(), "a whole number")
    numbers = to_numpy(column)
    wrong = (numbers < 0) | (numbers >= 1 << 62)
    if wrong.any():
        raise RowError(int(wrong.argmax()), "it must be between 0 and 2^62")
    return column
