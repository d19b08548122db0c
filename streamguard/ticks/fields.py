"""The columns of plain ticks that are not times: names, sides, numbers and counts."""

from collections.abc import Mapping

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
from streamguard.core.errors import RowError, option
from streamguard.core.limits import MAX_NAME_LENGTH

_SIDES = {"buy": 1, "b": 1, "1": 1, "+1": 1, "1.0": 1, "-1.0": -1, "sell": -1, "s": -1, "-1": -1}
_NO_SIDE = ("", "0", "n", "none", "unknown", "nan")
BOOK_SIDES = {"bid": 1, "bids": 1, "a": -1, "ask": -1, "asks": -1, "offer": -1}
_BUYER_IS_MAKER = {"": 0} | dict.fromkeys(("true", "t", "1", "1.0"), -1)
_BUYER_IS_MAKER |= dict.fromkeys(("false", "f", "0", "0.0"), 1)
_UNKNOWN = 127
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_MANY_ROWS = 4096


def words_of(column: pa.Array) -> tuple[Array, list[str]]:
    """Codes (-1 for null) and words without outer spaces, from a column of any type."""
    if not pa.types.is_dictionary(column.type):
        if _is_one_word(column):
            return np.zeros(len(column), np.int32), words_of(column[:1])[1]
        column = convert(column, pa.string(), "text")
    elif column.type != TEXT and column.type.value_type in _TEXTS:  # a data frame's categories
        indices, words = column.indices.cast(pa.int32()), column.dictionary.cast(pa.string())
        column = pa.DictionaryArray.from_arrays(indices, words, safe=False)
    elif column.type != TEXT:
        # The words first, since Arrow cannot decode a dictionary of string views.
        column = convert(column.dictionary, pa.string(), "text").take(column.indices)
    positions, words = from_text(column)
    return positions, [(word or "").strip() for word in words]


def _is_one_word(column: pa.Array) -> bool:
    """Comparing the bytes is many times faster than looking each row up."""
    if len(column) < _MANY_ROWS or column.null_count or column.type not in _TEXTS:
        return False
    _, places, *contents = column.buffers()
    rows = slice(column.offset, column.offset + len(column))
    if column.type == pa.string_view():  # Each row has 16 bytes, which hold a short word itself.
        return _repeats(places[16 * rows.start : 16 * rows.stop], 16)
    ends = np.frombuffer(
        places, np.int32 if column.type == pa.string() else np.int64, rows.stop + 1
    )
    start, width = int(ends[rows.start]), int(ends[rows.start + 1] - ends[rows.start])
    return (
        width > 0
        and _repeats(contents[0][start : int(ends[-1])], width)
        and bool((np.diff(ends[rows.start :]) == width).all())
    )


def _repeats(data: pa.Buffer, width: int) -> bool:
    return bool(data[width:].equals(data[: len(data) - width]))


def read_names(column: pa.Array) -> pa.Array:
    positions, words = words_of(column)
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
    positions, words = words_of(column)
    meanings = [2 if (side := side_of(word)) is None else side for word in words]
    sides = np.array([*meanings, 0], np.int8)[positions]
    if (sides == 2).any():
        row = int((sides == 2).argmax())
        word = words[positions[row]]
        advice = (
            f". If these rows are levels of a book, give {option('levels', 'snapshots')} where the "
            f"rows of each time are the whole book, or else {option('levels', 'changes')}. If they "
            "are trades, write who took liquidity, or leave the column out with "
            f"{option('without')}"
        )
        problem = f"{word[:40]!r} is not buy, sell, 1, -1 or empty"
        raise RowError(row, problem + advice * (word.lower() in BOOK_SIDES))
    return to_arrow(sides, valid=sides != 0)


def read_maker_flags(column: pa.Array) -> pa.Array:
    """Sides, from whether the buyer was the maker, which makes a trade a sale."""
    sides = read_choices(column, _BUYER_IS_MAKER, "is not true, false or empty")
    return to_arrow(sides, valid=sides != 0)


def read_choices(column: pa.Array, meanings: Mapping[str, int], problem: str) -> Array:
    """The meaning of each row's word, in any case. An empty cell is the word ""."""
    positions, words = words_of(column)
    words.append("")
    found = np.array([meanings.get(word.lower(), _UNKNOWN) for word in words], np.int8)[positions]
    if (found == _UNKNOWN).any():
        row = int((found == _UNKNOWN).argmax())
        raise RowError(row, f"{words[positions[row]][:40]!r} {problem}")
    return found


def read_numbers(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type):
        return column.cast(pa.float64(), safe=False)
    if pa.types.is_decimal(column.type) or pa.types.is_float32(column.type):
        # Through text, so that 13.91 stays the 13.91 that a CSV file would give.
        return column.cast(pa.string()).cast(pa.float64())
    return convert(column, pa.float64(), "a number")


def paired(firsts: pa.Array, seconds: pa.Array, between: str) -> pa.Array:
    """Names made of two. Where the second is empty, the first stands alone."""
    (left, left_words), (right, right_words) = from_text(firsts), from_text(seconds)
    width = len(right_words) + 1
    positions, pairs = from_text(to_arrow(left.astype(np.int64) * width + right + 1))
    endings = ["", *(between + word for word in right_words)]
    words = [left_words[int(pair) // width] + endings[int(pair) % width] for pair in pairs]
    return read_names(to_text(positions, words))


def read_sequence_numbers(column: pa.Array) -> pa.Array:
    column = convert(column, pa.int64(), "a whole number")
    numbers = to_numpy(column)
    wrong = (numbers < 0) | (numbers >= 1 << 62)
    if wrong.any():
        raise RowError(int(wrong.argmax()), "it must be between 0 and 2^62")
    return column
