"""The lines of a Binance capture as columns, parsed in bulk.

pyarrow needs one type for each field, and Binance's `a` and `b` are a price, a list of levels or
an id, by stream. So the lines are first sorted into groups by how they look.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from streamguard.core.arrow import Array, to_arrow, to_numpy, whole
from streamguard.core.casting import first_failing_row, without_row
from streamguard.core.errors import RowError
from streamguard.core.limits import MAX_LINE_BYTES
from streamguard.sources.vendor_columns import TEXT_LEVELS

_TEXT, _WHOLE = pa.string(), pa.int64()
_COMMON = {"e": _TEXT, "E": _WHOLE, "s": _TEXT}
_BOOK = (
    _COMMON
    | {"symbol": _TEXT}
    | dict.fromkeys(("U", "u", "pu", "lastUpdateId"), _WHOLE)
    | dict.fromkeys(("b", "a", "bids", "asks"), TEXT_LEVELS)
)
_TICKER = _COMMON | {"u": _WHOLE} | dict.fromkeys("baBA", _TEXT)
_FLAGS = dict.fromkeys("mM", pa.bool_())
_TRADE = _COMMON | _FLAGS | dict.fromkeys("pqX", _TEXT) | dict.fromkeys("tfl", _WHOLE)
_NOT_A_MESSAGE = "it is not a receive time, a space and a whole Binance message"


class MessageGroup(NamedTuple):
    rows: Array  # among the block's lines that are not blank
    fields: dict[str, pa.Array]  # by Binance's own names, with `stream` if it is a combined one

    def field(self, name: str, kind: pa.DataType = _TEXT) -> pa.Array:
        """Null where a message lacks it."""
        found = self.fields.get(name)
        return found if found is not None and found.type == kind else pa.nulls(len(self.rows), kind)

    def levels(self, name: str) -> pa.Array:
        return self.field(name, TEXT_LEVELS)

    def where(self, wanted: Array) -> "MessageGroup":
        if wanted.all():
            return self
        mask = to_arrow(wanted)
        return MessageGroup(self.rows[wanted], {n: f.filter(mask) for n, f in self.fields.items()})


def decode(block: memoryview) -> tuple[Array, list[MessageGroup]]:
    """Each line's receive time, and the groups."""
    data = np.frombuffer(block, np.uint8)
    ends = _find(data, b"\n")
    ends = np.append((ends if len(ends) else _find(data, b"\r")) + 1, len(data))
    braces, brackets = (np.append(_find(data, opening), len(data)) for opening in (b"{", b"["))
    line_starts = np.append(0, ends[:-1])
    starts = np.minimum(*(at[np.searchsorted(at, line_starts)] for at in (braces, brackets)))
    starts, ends = starts[starts < ends], ends[starts < ends]
    # The block without a copy, cut into a stamp, a message, a stamp, and so on.
    cuts = np.concatenate([[0], np.column_stack([starts, ends]).ravel(), [len(data)]])
    buffers = [None, pa.py_buffer(cuts.astype(np.int32)), pa.py_buffer(block)]
    pieces = pa.Array.from_buffers(pa.binary(), len(cuts) - 1, buffers)
    times = _receive_times(pieces.take(to_arrow(2 * np.arange(len(starts) + 1))))

    def first_in_line(text: bytes, rarest: int = 0) -> Array:
        found = np.append(_find(data, text, rarest), len(data))
        return np.minimum(found[np.searchsorted(found, starts)], ends)

    wrapper = first_in_line(b'"data"', 1)
    bracket = np.minimum(brackets[np.searchsorted(brackets, starts)], ends)
    _require_whole_arrays(pieces, np.flatnonzero(bracket == starts))
    is_wrapped, is_book = wrapper < ends, bracket < ends
    is_ticker = (first_in_line(b'"B"', 1) < ends) & ~is_book
    is_trade = (first_in_line(b'rade"') < ends) & ~(is_book | is_ticker)
    next_brace = braces[np.searchsorted(braces, wrapper)]
    is_array = is_book & (wrapper < bracket) & (bracket < next_brace)
    groups = []
    for fields, chosen in (
        ({}, is_array),
        (_BOOK, is_book & ~is_array & (bracket > starts)),
        (_TICKER, is_ticker),
        (_TRADE, is_trade),
        (_COMMON, ~(is_book | is_ticker | is_trade)),
    ):
        for wrapped in (True, False):
            if len(rows := np.flatnonzero(chosen & (is_wrapped == wrapped))):
                texts = pieces.take(to_arrow(2 * rows + 1))
                groups.append(MessageGroup(rows, _parse(texts, rows, fields, wrapped)))
    return times, groups


def _find(data: Array, text: bytes, rarest: int = 0) -> Array:
    """Where the text starts. Only the places of its `rarest` byte are looked at further."""
    found = np.flatnonzero(
        data[rarest : max(len(data) - len(text) + rarest + 1, 0)] == text[rarest]
    )
    for offset, byte in enumerate(text if len(text) > 1 else b""):
        found = found[data[found + offset] == byte]
    return found


def _receive_times(stamps: pa.Array) -> Array:
    """The last of the stamps is whatever follows the last message."""

    def read(part: pa.Array) -> pa.Array:
        return pc.ascii_trim_whitespace(part.cast(_TEXT)).cast(_WHOLE)

    try:
        times = to_numpy(read(stamps[:-1]))
    except pa.ArrowInvalid:
        raise RowError(first_failing_row(stamps[:-1], read), _NOT_A_MESSAGE) from None
    if stamps[-1].as_py().strip():
        raise RowError(len(times), _NOT_A_MESSAGE)
    return times


def _require_whole_arrays(pieces: pa.Array, rows: Array) -> None:
    """A raw stream of arrays is not read, but a damaged line must not pass for one."""
    for row in rows.tolist():
        if not pieces[2 * row + 1].as_py().rstrip().endswith(b"]"):
            raise RowError(row, _NOT_A_MESSAGE)


def _parse(
    texts: pa.Array, rows: Array, fields: dict[str, pa.DataType], wrapped: bool
) -> dict[str, pa.Array]:
    inner = {"data": pa.struct(fields)} if fields else {}
    schema = pa.schema({"stream": _TEXT} | inner if wrapped else fields)

    def read(part: pa.Array) -> pa.Table:
        offsets = np.frombuffer(part.cast(_TEXT).buffers()[1], np.int32)
        start, stop = offsets[part.offset], offsets[part.offset + len(part)]
        table = arrow_json.read_json(
            pa.BufferReader(part.buffers()[2][start:stop]),
            arrow_json.ReadOptions(block_size=MAX_LINE_BYTES),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        if len(table) != len(part):
            raise pa.ArrowInvalid("a line must hold one whole message")
        return table.flatten()

    try:
        table = read(texts)
    except pa.ArrowException as error:
        cause = without_row(error)[:200]
        raise RowError(
            int(rows[first_failing_row(texts, read)]), f"{_NOT_A_MESSAGE}: {cause}"
        ) from None
    return {name.removeprefix("data."): whole(table[name]) for name in table.column_names}
