"""Level-2 books as kernels: messages in, the best levels after each message out.

A side is an array of keys and one of sizes, sorted so that the best level is last, where most
changes happen and least has to move. The key is the price for bids, and minus the price for asks.
"""

import math
from typing import NamedTuple

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import kernel, part
from streamguard.core.limits import MAX_BOOK_LEVELS
from streamguard.core.times import SECOND
from streamguard.engine.layout import NEVER, SLACK, Record
from streamguard.ticks import codes

REMEMBERED_DELTAS = 256  # Only these can be known as repeats.
SNAPSHOT_LEAD = 3 * SECOND  # how long after a snapshot the deltas that it includes may still come
# What a book knows of the venue's count. `seen` is the highest number that a delta has had, and
# `lead_ends` is NEVER once a delta has followed the snapshot. The last two are rings.
COUNT_FIELDS = ("update", "time", "seen", "lead_ends", "deltas", "numbers", "checksums")
BOOK_STATE = np.dtype(
    [(name, "i8") for name in ("is_whole", "waiting_from", "top_update", *COUNT_FIELDS[:-2])]
    + [(name, "i8", REMEMBERED_DELTAS) for name in COUNT_FIELDS[-2:]]
    + [("levels", "i8", 2), ("top", "f8", 4)]
)
NOT_A_MESSAGE, DELTA, SNAPSHOT = -1, 0, 1
# What becomes of a row.
DROPPED, KEPT, QUOTED, BROKEN = range(4)


class OrderBook(NamedTuple):
    state: Array  # one BOOK_STATE; `top` is the latest direct quote that had a number
    sides: Array  # [side, key or size, level]


class BookMessages(NamedTuple):
    """Rows of ticks. An absent update number is NEVER."""

    kind: Array
    reason: Array
    time: Array
    form: Array
    offsets: Array  # [side, row]: where the row's levels start in `levels`
    levels: tuple[Array, Array]  # for each side: price, size, price, size
    updates: Array  # [first, last or previous, row]
    checksums: Array  # of each row's levels


class Tops(NamedTuple):
    fate: Array
    quotes: Array  # [bid, ask, bid size or ask size, row]; it comes in with the direct quotes
    updates: Array
    counts: Array  # [side, row]: how many levels the row has, or -1 for none
    depth: Array  # [bid prices, ask prices, bid sizes or ask sizes, position], row after row
    written: Array  # [side]


def new_book() -> OrderBook:
    state = np.zeros(1, BOOK_STATE)
    state["update"] = state["top_update"] = state["seen"] = state["lead_ends"] = NEVER
    return OrderBook(state, np.zeros((2, 2, 64)))


@part
def _close_up(values: Array, places: int) -> None:
    """Drop the first entries. Counting from 0 over slices lets the loop compile to a block move."""
    rest = values[places:]
    for at in range(len(rest)):
        values[at] = rest[at]


@part
def _insert_first(values: Array, first: float) -> None:
    for at in range(len(values) - 1, 0, -1):
        values[np.uint64(at)] = values[np.uint64(at - 1)]
    values[0] = first


@part
def _set_level(keys: Array, sizes: Array, count: int, key: float, size: float) -> int:
    # Two spellings of one price may differ in their last bits.
    margin = abs(key) * SLACK
    if count == 0 or keys[np.uint64(count - 1)] < key - margin:
        keys[np.uint64(count)], sizes[np.uint64(count)] = key, size
        return count + (size > 0)
    # A search without branches, which a book's changes would keep mispredicting.
    place, length = 0, count
    while length > 1:
        half = length >> 1
        place += half * (keys[np.uint64(place + half - 1)] < key - margin)
        length -= half
    if keys[place] <= key + margin:
        if size > 0:
            sizes[place] = size
            return count
        _close_up(keys[place:count], 1)
        _close_up(sizes[place:count], 1)
        return count - 1
    if size == 0:
        return count
    _insert_first(keys[place : count + 1], key)
    _insert_first(sizes[place : count + 1], size)
    return count + 1


@part
def _apply(book: OrderBook, messages: BookMessages, row: int) -> None:
    state = book.state[0]
    for side in range(2):
        keys, sizes, count = book.sides[side, 0], book.sides[side, 1], state.levels[side]
        given = messages.levels[side][messages.offsets[side, row] : messages.offsets[side, row + 1]]
        sign = 1 - 2 * side
        # Worst level first, so that a snapshot in either order is appended.
        backwards = len(given) > 0 and sign * (given[0] - given[-2]) > 0
        backwards &= messages.form[row] == SNAPSHOT
        for step in range(0, len(given), 2):
            at = len(given) - 2 - step if backwards else step
            count = _set_level(keys, sizes, count, sign * given[at], given[at + 1])
        if count > MAX_BOOK_LEVELS:
            _close_up(keys[:count], count - MAX_BOOK_LEVELS)
            _close_up(sizes[:count], count - MAX_BOOK_LEVELS)
            count = MAX_BOOK_LEVELS
        state.levels[side] = count
    if messages.form[row] == SNAPSHOT or messages.updates[1, row] != NEVER:
        state.update = messages.updates[1, row]


@part
def _is_left_out(messages: BookMessages, row: int) -> bool:
    return messages.reason[row] in (codes.FUTURE, codes.STANDBY)


@part
def _is_numbered_delta(messages: BookMessages, row: int) -> bool:
    is_numbered = messages.form[row] == DELTA and messages.updates[1, row] != NEVER
    return is_numbered and not _is_left_out(messages, row)


@part
def _number_before(messages: BookMessages, row: int) -> int:
    """The number that a book must have reached for this delta to follow."""
    if messages.updates[2, row] != NEVER:
        return messages.updates[2, row]
    return messages.updates[1 if messages.updates[0, row] == NEVER else 0, row] - 1


@part
def _is_repeat(state: Record, number: int, checksum: int) -> bool:
    for at in range(min(state.deltas, REMEMBERED_DELTAS)):
        if state.numbers[at] == number and state.checksums[at] == checksum:
            return True
    return False


@part
def _follow(book: OrderBook, messages: BookMessages, row: int) -> int:
    """Apply a delta if it is the next one, and skip it only if the book surely has it."""
    state, last = book.state[0], messages.updates[1, row]
    fate = QUOTED
    if last != NEVER and state.update != NEVER:
        if last > state.update:
            fate = BROKEN if _number_before(messages, row) > state.update else QUOTED
        elif last > state.seen:
            fate = DROPPED if messages.time[row] <= state.lead_ends else BROKEN
        elif _is_repeat(state, last, messages.checksums[row]):
            return DROPPED
        else:
            fate = BROKEN
    if fate == BROKEN:
        state.is_whole, state.waiting_from = False, row
        return BROKEN
    if last != NEVER:
        at = state.deltas % REMEMBERED_DELTAS
        state.numbers[at], state.checksums[at] = last, messages.checksums[row]
        state.seen, state.deltas = last, state.deltas + 1
    if fate == QUOTED:
        state.lead_ends = NEVER
        _apply(book, messages, row)
    return fate


@part
def _start_of_last_count(messages: BookMessages, start: int, stop: int) -> int:
    """Among waiting deltas, the last that steps back without being a repeat."""
    highest = NEVER
    for row in range(start, stop):
        if _is_numbered_delta(messages, row):
            number, earlier = messages.updates[1, row], row - 1
            if number <= highest:
                while earlier >= start and not (
                    messages.updates[1, earlier] == number
                    and messages.checksums[earlier] == messages.checksums[row]
                    and _is_numbered_delta(messages, earlier)
                ):
                    earlier -= 1
                if earlier >= start:
                    continue
                start = row
            highest = number
    return start


@part
def _restart(book: OrderBook, messages: BookMessages, row: int) -> int:
    """Replace the book, and bring it up to date with the deltas that came ahead of the snapshot."""
    state, number = book.state[0], messages.updates[1, row]
    oldest = state.deltas % REMEMBERED_DELTAS if state.deltas > REMEMBERED_DELTAS else 0
    # If this is a new count after all, its first delta is no repeat, and breaks the book.
    is_late = state.deltas > 0 and max(state.numbers[oldest], 2) <= number < state.seen
    if state.is_whole and is_late:
        return DROPPED
    waiting_from = row
    if not state.is_whole and number != NEVER:
        waiting_from = ahead = _start_of_last_count(messages, state.waiting_from, row)
        while ahead < row and not (
            _is_numbered_delta(messages, ahead) and messages.updates[1, ahead] > number
        ):
            ahead += 1
        if ahead < row and _number_before(messages, ahead) > number:
            is_of_old_count = number < state.update < messages.updates[1, ahead] and not is_late
            if number > 1 and not is_of_old_count:
                return DROPPED  # The snapshot is too old to join them.
            waiting_from, state.top_update = row, NEVER
    if number < state.update:
        state.top_update = NEVER  # The venue has started to count again.
        state.seen, state.deltas = NEVER, 0
    state.is_whole, state.lead_ends = True, messages.time[row] + SNAPSHOT_LEAD
    state.levels[0] = state.levels[1] = 0
    _apply(book, messages, row)
    for earlier in range(waiting_from, row):
        is_new = messages.updates[1, earlier] > state.seen  # Else it is a repeat.
        if is_new and _is_numbered_delta(messages, earlier):  # noqa: SIM102
            if _follow(book, messages, earlier) == BROKEN:
                return DROPPED
    return QUOTED


@part
def _write_depth(book: OrderBook, tops: Tops, row: int, depth: int, follow_quote: bool) -> None:
    """With `follow_quote`, level 1 is the row's own quote, and the levels that it crossed go."""
    for side in range(2):
        keys, sizes = book.sides[side, 0], book.sides[side, 1]
        count, at = book.state[0].levels[side], tops.written[side]
        price, size = tops.quotes[side, row], tops.quotes[2 + side, row]
        if follow_quote and price > 0:
            key, margin = (1 - 2 * side) * price, price * SLACK
            while count > 0 and keys[count - 1] >= key - margin:
                count -= 1
                if math.isnan(size) and keys[count] <= key + margin:
                    size = sizes[count]
            tops.depth[side, at], tops.depth[2 + side, at] = price, size
            at += 1
        for level in range(min(count, tops.written[side] + depth - at)):
            tops.depth[side, at] = abs(keys[count - 1 - level])
            tops.depth[2 + side, at] = sizes[count - 1 - level]
            at += 1
        tops.counts[side, row], tops.written[side] = at - tops.written[side], at


@part
def _write_top(book: OrderBook, state: Record, tops: Tops, row: int) -> None:
    tops.updates[row] = state.update
    if NEVER < state.update < state.top_update:  # A direct quote has already said more.
        for field in range(4):
            tops.quotes[field, row] = state.top[field]
        return
    for side in range(2):
        best = state.levels[side] - 1
        tops.quotes[side, row] = abs(book.sides[side, 0, best]) if best >= 0 else math.nan
        tops.quotes[2 + side, row] = book.sides[side, 1, best] if best >= 0 else math.nan


@kernel
def assemble(
    book: OrderBook,
    messages: BookMessages,
    tops: Tops,
    start: int,
    stop: int,
    depth: int,
    max_age: int,
    cleans: bool,
) -> int:
    """Take one symbol's rows, and return the first that the book may have no room for."""
    state = book.state[0]
    for row in range(start, stop):
        form, fate = messages.form[row], KEPT
        if _is_left_out(messages, row):
            pass
        elif form != NOT_A_MESSAGE:
            first = state.waiting_from if form == SNAPSHOT and not state.is_whole else row
            for side in range(2):
                adding = (messages.offsets[side, row + 1] - messages.offsets[side, first]) // 2
                if state.levels[side] + adding > book.sides.shape[2]:
                    return row
            if form == SNAPSHOT:
                fate = _restart(book, messages, row)
            else:
                fate = _follow(book, messages, row) if state.is_whole else DROPPED
            if fate == QUOTED:
                state.time = messages.time[row]
                _write_top(book, state, tops, row)
                _write_depth(book, tops, row, depth, cleans)
        elif messages.kind[row] == codes.LOSS and state.is_whole and state.update == NEVER:
            # Without numbers, nothing shows whether a change was among what was lost.
            state.is_whole, state.waiting_from = False, row
        elif messages.kind[row] == codes.QUOTE:
            if messages.updates[1, row] != NEVER:
                state.top_update = messages.updates[1, row]
                for field in range(4):
                    state.top[field] = tops.quotes[field, row]
            if state.is_whole and 0 <= messages.time[row] - state.time <= max_age:
                _write_depth(book, tops, row, depth, cleans)
        tops.fate[row] = fate
    return stop
