"""Sliding windows, at a cost for each tick that does not depend on their length.

Ticks are gathered into *buckets*, which end wherever a window may. With time sampling those places
are known in advance, so the buckets follow the number of samples and not the number of ticks.

Time is cut into *epochs* of one window. A window is then a suffix of one epoch and a prefix of the
next, so nothing is ever subtracted: a spike leaves no trace once it has passed, and the bits of a
value depend only on the ticks in its window.

A *summary* is three numbers, and two of them merge into one:

    TOTAL              the sum, its rounding error, the count
    MOMENTS, DECAYED   the weight, the mean, the sum of squared deviations
    HIGHEST            the highest value, unused, the count
"""

import math

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import part
from streamguard.engine.layout import DECAYED, HIGHEST, LATEST, TOTAL, Memory, Record

Summary = tuple[float, float, float]
_EMPTY = (0.0, 0.0, 0.0)


@part
def _merged(kind: int, one: Summary, other: Summary) -> Summary:
    if kind == TOTAL:
        total = one[0] + other[0]
        kept = total - one[0]
        error = (one[0] - (total - kept)) + (other[0] - kept)
        return total, one[1] + (other[1] + error), one[2] + other[2]
    if kind == HIGHEST:
        is_higher = one[2] == 0 or (other[2] > 0 and other[0] > one[0])
        return other[0] if is_higher else one[0], 0.0, one[2] + other[2]
    if other[0] == 0:
        return one
    if one[0] == 0:
        return other
    weight, apart = one[0] + other[0], other[1] - one[1]
    shift = apart * (other[0] / weight)
    return weight, one[1] + shift, one[2] + other[2] + shift * apart * one[0]


@part
def forget(stream: Record, starts: Array, before: int) -> None:
    """The last bucket before that time stays, since its values still stand."""
    head, mask = stream.head, np.uint64(len(starts) - 1)
    while head + 1 < stream.tail and starts[np.uint64(head + 1) & mask] < before:
        head += 1
    stream.head = head


@part
def open_buckets(
    stream: Record, starts: Array, cuts: Array, every: int, times: Array, numbers: Array
) -> bool:
    """Give each tick the number of its bucket. False if the ring has no room for them all."""
    number, end, limit = stream.tail - 1, stream.end, stream.head + len(starts)
    for at in range(len(times)):
        if times[at] >= end:
            number += 1
            end = _next_cut(cuts, every, times[at], end) if every > 0 else times[at] + 1
            if number < limit:
                starts[np.uint64(number & (len(starts) - 1))] = times[at]
        numbers[at] = number
    stream.new_tail, stream.new_end = number + 1, end
    return number < limit


@part
def _next_cut(cuts: Array, every: int, time: int, last_cut: int) -> int:
    """`cuts` are the places within one step of sampling, in order, and the first again."""
    if len(cuts) == 2 and time < last_cut + every:  # This spares the usual case a division.
        return last_cut + every
    within = time % every
    low, high = 0, len(cuts) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if cuts[middle] > within else (middle + 1, high)
    return time - within + cuts[low]


@part
def gather(step: Record, memory: Memory, values: Array, times: Array, numbers: Array) -> None:
    """Add ticks to their buckets. The first may go on with the last bucket of an earlier block."""
    buckets, row, kind = memory.buckets, step.bucket, step.kind
    mask, first = np.uint64(buckets.shape[1] - 1), buckets[row]
    if kind == LATEST:
        for at in range(len(times)):
            first[np.uint64(numbers[at]) & mask] = values[at]
        return
    second, third, starts = buckets[row + 1], buckets[row + 2], memory.bucket_times[step.clock]
    number = memory.streams[step.clock].tail - 1
    slot = np.uint64(number) & mask
    summary = first[slot], second[slot], third[slot]
    for at in range(len(times)):
        if numbers[at] != number:
            number, summary = numbers[at], _EMPTY
            slot = np.uint64(number) & mask
        value = values[at]
        if math.isnan(value):
            pass
        elif kind <= HIGHEST:
            summary = _merged(kind, summary, (value, 0.0, 1.0))
        else:
            weight = _growth(step, times[at] - starts[slot])
            summary = _merged(kind, summary, (weight, value, 0.0))
        first[slot], second[slot], third[slot] = summary


@part
def _growth(step: Record, later_by: int) -> float:
    """How much more a tick weighs than one that much earlier."""
    return np.exp2(later_by / step.half_life) if step.kind == DECAYED and later_by else 1.0


@part
def locate(step: Record, memory: Memory, t0: Array, places: Array) -> None:
    """For each sample, the first bucket from `t0 - delay` on."""
    stream, starts = memory.streams[step.stream], memory.bucket_times[step.stream]
    head, tail, mask, delay = stream.head, stream.new_tail, np.uint64(len(starts) - 1), step.delay
    cursor = max(memory.cursors[step.slot], head)
    while cursor > head and starts[np.uint64(cursor - 1) & mask] >= t0[0] - delay:
        cursor -= 1
    for at in range(len(t0)):
        while cursor < tail and starts[np.uint64(cursor) & mask] < t0[at] - delay:
            cursor += 1
        places[at] = cursor
    memory.cursors[step.slot] = cursor


@part
def latest(step: Record, memory: Memory, places: Array, out: Array) -> None:
    values = memory.buckets[step.bucket]
    mask = np.uint64(len(values) - 1)
    for at in range(len(places)):
        out[at] = values[np.uint64(places[at] - 1) & mask] if places[at] > 0 else np.nan


@part
def _bucket(step: Record, memory: Memory, number: int, epoch: int) -> Summary:
    buckets, row = memory.buckets, np.uint64(step.bucket)
    slot = np.uint64(number & (buckets.shape[1] - 1))
    first = buckets[row, slot]
    if step.kind == DECAYED:
        first *= _growth(step, memory.bucket_times[step.stream, slot] - epoch)
    return first, buckets[row + np.uint64(1), slot], buckets[row + np.uint64(2), slot]


@part
def _start_epoch(step: Record, memory: Memory, end: int, first: int, last: int) -> None:
    """Summarise each suffix of the buckets from `first` up to the epoch that `end` is in."""
    window, starts = memory.windows[step.slot], memory.bucket_times[step.stream]
    epoch, split = (end - 1) // step.window * step.window, last
    while split > first and starts[(split - 1) & (len(starts) - 1)] >= epoch:
        split -= 1
    suffixes, summary, kind = memory.suffixes[window.offset :], _EMPTY, step.kind
    for back in range(split - first):
        summary = _merged(kind, _bucket(step, memory, split - 1 - back, epoch), summary)
        suffixes[back, 0], suffixes[back, 1], suffixes[back, 2] = summary
    window.epoch, window.first, window.split = epoch, first, split


@part
def slide(
    step: Record, memory: Memory, t0: Array, firsts: Array, lasts: Array, registers: Array
) -> bool:
    """The summary of each sample's window. False if its suffixes need more room."""
    window, kind = memory.windows[step.slot], step.kind
    outs = registers[step.out], registers[step.out_2], registers[step.out_3]
    suffixes = memory.suffixes[window.offset :]
    prefix, reached = (window.prefix_1, window.prefix_2, window.prefix_3), window.reached
    for at in range(len(t0)):
        first, last, end = firsts[at], lasts[at], t0[at] - step.delay
        if last - first <= 1:
            summary = _EMPTY if first == last else _bucket(step, memory, first, end)
        else:
            is_in_epoch = window.epoch < end <= window.epoch + step.window
            if not is_in_epoch or first < window.first or last < reached:
                if last - first > window.room:
                    window.wanted = last - first
                    return False
                _start_epoch(step, memory, end, first, last)
                prefix, reached = _EMPTY, window.split
            while reached < last:
                prefix = _merged(kind, prefix, _bucket(step, memory, reached, window.epoch))
                reached += 1
            summary = prefix
            if first < window.split:
                back = np.uint64(window.split - 1 - first)
                suffix = suffixes[back, 0], suffixes[back, 1], suffixes[back, 2]
                summary = _merged(kind, suffix, prefix)
        outs[0][at], outs[1][at], outs[2][at] = summary
    window.prefix_1, window.prefix_2, window.prefix_3 = prefix
    window.reached = reached
    return True
