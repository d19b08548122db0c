"""Plain order-book messages, checked and brought into the layout of `ticks.batches`.

A message is one row. `bids` and `asks` are lists of [price, size], where a size of 0 removes the
level. `snapshot` is true if they are the whole book. `last_update` optionally numbers the message,
with `first_update` if it covers a range, or `previous_update` if numbers are not consecutive.
"""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, present, to_arrow, to_mask, to_numpy
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, RowError
from streamguard.core.limits import LARGEST_NUMBER, MAX_BOOK_LEVELS, SMALLEST_PRICE

SIDES = ("bids", "asks")
UPDATE_IDS = ("first_update", "last_update", "previous_update")
COLUMNS = (*SIDES, "snapshot", *UPDATE_IDS)
# Inside streamguard a side is one flat list: price, size, price, size.
LEVELS = pa.list_(pa.float64())


def levels(offsets: Array, prices: Array, sizes: Array, valid: Array | None = None) -> pa.Array:
    """A `bids` or `asks` column in which row n has the levels `offsets[n]` to `offsets[n + 1]`."""
    numbers = np.empty((*prices.shape, 2))
    numbers[..., 0], numbers[..., 1] = prices, sizes
    pairs = pa.FixedSizeListArray.from_arrays(to_arrow(numbers.reshape(-1)), 2)
    absent = None if valid is None else to_arrow(~valid)
    return pa.ListArray.from_arrays(to_arrow(offsets.astype(np.int32)), pairs, mask=absent)


def as_pairs(flat: pa.Array) -> pa.Array:
    """A side in streamguard's own layout, as the plain list of [price, size] again."""
    numbers = to_numpy(flat.flatten())
    offsets = np.concatenate([[0], np.cumsum(to_numpy(flat.value_lengths()) // 2)])
    return levels(offsets, numbers[::2], numbers[1::2], present(flat))


def read_column(name: str, column: pa.Array) -> pa.Array:
    if name in SIDES:
        return _flat_levels(column)
    if name == "snapshot":
        return convert(column, pa.bool_(), "true or false")
    return convert(column, pa.int64(), "a whole number")


def _flat_levels(column: pa.Array) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(len(column), LEVELS)
    pairs = convert(column, pa.list_(pa.list_(pa.float64(), 2)), "a list of [price, size]")
    counts = to_numpy(pairs.value_lengths())
    offsets = np.concatenate([[0], np.cumsum(counts)])
    each = pairs.flatten()
    flat = to_numpy(each.values.slice(2 * each.offset, 2 * len(each)), null=np.nan)
    if each.null_count:
        flat = np.where(present(each).repeat(2), flat, np.nan)
    return checked_side(flat, offsets, present(pairs))


def checked_side(flat: Array, offsets: Array, valid: Array | None = None) -> pa.Array:
    """A side in streamguard's own layout, from prices and sizes in turn and each row's first."""
    counts, prices, sizes = np.diff(offsets), flat[::2], flat[1::2]
    if counts.max() > MAX_BOOK_LEVELS:
        raise RowError(int(counts.argmax()), f"it is over the limit of {MAX_BOOK_LEVELS:,} levels")
    # The extremes settle nearly every batch, and cost far less than a test of each level.
    least, most = flat.min(initial=1), flat.max(initial=1)
    is_sound = least >= SMALLEST_PRICE or (least == 0 and prices.min() >= SMALLEST_PRICE)
    if not (is_sound and most <= LARGEST_NUMBER):
        sound = (prices >= SMALLEST_PRICE) & (sizes >= 0)
        sound &= np.maximum(prices, sizes) <= LARGEST_NUMBER
        if not sound.all():
            row = int(np.searchsorted(offsets, sound.argmin(), side="right")) - 1
            raise RowError(row, "a level needs a price above 0 and a size of 0 or more")
    starts = to_arrow((2 * offsets).astype(np.int32))
    absent = None if valid is None else to_arrow(~valid)
    return pa.ListArray.from_arrays(starts, to_arrow(flat), mask=absent)


def mark_messages(ticks: dict[str, pa.Array]) -> None:
    """Replace `snapshot` by `is_snapshot`, which is null in the rows that are not book messages."""
    flags = ticks.pop("snapshot", None)
    sides = [present(ticks[side]) for side in SIDES if side in ticks]
    if not sides:
        return
    is_message = np.logical_or.reduce(sides)
    if flags is None and is_message.any():
        raise InputError("book messages need 'snapshot': true for a whole book, false for changes")
    is_snapshot = np.zeros(len(is_message), bool) if flags is None else to_mask(flags)
    ticks["is_snapshot"] = to_arrow(is_snapshot.astype(np.int8), valid=is_message)
