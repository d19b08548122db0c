"""Runs any program over a block of one symbol's updates, trades and samples, a step at a time.

No bit of a result depends on where a block begins, so one may be run whenever a value is needed.
"""

import math
from collections.abc import Callable

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import SOURCES_HASH, kernel, part
from streamguard.core.times import SECOND, UNITS
from streamguard.engine import arithmetic, sums, windows
from streamguard.engine import layout as at
from streamguard.engine.layout import SAMPLE, SLACK, TRADE, UPDATE, Block, Memory, Program, Record

(
    PREVIOUS,
    AT_TRADE,
    SINCE_UPDATE,
    SIDE,
    ORDER_FLOW,
    SPLIT_TIME,
    GATHER,
    LOCATE,
    LAST,
    WINDOW,
    AGE,
    TIME_OF_DAY,
    DAY_OF_WEEK,
) = range(arithmetic.QUOTIENT_OF_SUM + 1, arithmetic.QUOTIENT_OF_SUM + 14)

_DAY = UNITS["d"]
_THURSDAY = 3  # 1970-01-01


@part
def _open_buckets(program: Program, memory: Memory, block: Block, keep_from: int) -> bool:
    """Find each tick's bucket. False, with nothing added, if the ring has no room for them."""
    every, fits = program.plan[0].every, True
    for clock in range(SAMPLE):
        stream, starts = memory.streams[clock], memory.bucket_times[clock]
        times = block.integers[clock, : block.counts[clock]]
        windows.forget(stream, starts, keep_from)
        numbers = block.integers[at.BUCKET + clock]
        fits &= windows.open_buckets(stream, starts, program.cuts, every, times, numbers)
    return fits


@part
def _order_flow(step: Record, registers: Array, count: int, carried: Array) -> None:
    """Cont, Kukanov and Stoikov's: size that joined the bid or left the ask, less the reverse."""
    bids, asks, scales = registers[step.x], registers[step.y], registers[step.w]
    bid_sizes, ask_sizes, out = registers[step.z], registers[step.v], registers[step.out]
    bid, ask, bid_size, ask_size, scale = carried[0], carried[1], carried[2], carried[3], carried[4]
    for tick in range(count):
        # Equal prices on both sides of an adjustment may differ in their last bits.
        margin = 0.0 if scales[tick] == scale else SLACK * ask
        # A level without a price has no size either, which makes this null.
        out[tick] = (
            (bids[tick] >= bid - margin) * bid_sizes[tick]
            - (bids[tick] <= bid + margin) * bid_size
            - (asks[tick] <= ask + margin) * ask_sizes[tick]
            + (asks[tick] >= ask - margin) * ask_size
        )
        bid, ask, scale = bids[tick], asks[tick], scales[tick]
        bid_size, ask_size = bid_sizes[tick], ask_sizes[tick]
    carried[0], carried[1], carried[2], carried[3], carried[4] = bid, ask, bid_size, ask_size, scale


@part
def _since_update(block: Block, traded: Array, out: Array, carried: Array) -> None:
    """For each update, the sum over the trades since the one before."""
    before, trade = block.integers[at.UPDATES_BEFORE], 0
    total, error = (0.0, 0.0) if math.isnan(carried[0]) else (carried[0], carried[1])
    for update in range(block.counts[UPDATE] + 1):
        while trade < block.counts[TRADE] and before[trade] == update:
            if not math.isnan(traded[trade]):
                total, error = sums.add(total, error, traded[trade])
            trade += 1
        if update < block.counts[UPDATE]:
            out[update], total, error = total, 0.0, 0.0
    carried[0], carried[1] = total, error


@part
def _tick_step(step: Record, memory: Memory, block: Block, count: int) -> None:
    op, registers, carried = step.op, block.registers, memory.carried[step.slot :]
    out, x = registers[step.out], registers[step.x]
    if op == GATHER:
        times, numbers = block.integers[step.clock, :count], block.integers[at.BUCKET + step.clock]
        windows.gather(step, memory, x, times, numbers)
    elif op == PREVIOUS:
        if count:
            out[0], carried[0], later = carried[0], x[count - 1], out[1:]
            for tick in range(count - 1):
                later[tick] = x[tick]
    elif op == AT_TRADE:
        before = block.integers[at.UPDATES_BEFORE]
        for tick in range(count):
            out[tick] = x[before[tick] - 1] if before[tick] else carried[0]
        if block.counts[UPDATE]:
            carried[0] = x[block.counts[UPDATE] - 1]
    elif op == SINCE_UPDATE:
        _since_update(block, x, out, carried)
    elif op == SIDE:
        prices, mids = registers[step.y], registers[step.z]
        for tick in range(count):
            above = prices[tick] / mids[tick] - 1
            inferred = 1.0 if above > SLACK else -1.0 if above < -SLACK else abs(above) * 0
            out[tick] = inferred if x[tick] == 0 else x[tick]
    elif op == ORDER_FLOW:
        _order_flow(step, registers, count, carried)
    else:  # One float cannot hold a time to the nanosecond.
        times, low = block.integers[step.kind], registers[step.out_2]
        for tick in range(count):
            out[tick], low[tick] = times[tick] >> 32, times[tick] & 0xFFFFFFFF


@part
def _local_day(days: Array, time: int) -> int:
    low, high = 0, len(days) - 1
    while low < high:
        middle = (low + high + 1) >> 1
        low, high = (middle, high) if days[middle, 0] <= time else (low, middle - 1)
    return time // _DAY + days[low, 1]


@part
def _sample_step(step: Record, program: Program, memory: Memory, block: Block, count: int) -> bool:
    op, registers, integers = step.op, block.registers, block.integers
    out, t0 = registers[step.out], integers[SAMPLE, :count]
    if op == WINDOW:
        return windows.slide(step, memory, t0, integers[step.start], integers[step.end], registers)
    if op == LOCATE:
        windows.locate(step, memory, t0, integers[step.end])
    elif op == LAST:
        windows.latest(step, memory, integers[step.end, :count], out)
    elif op == AGE:
        high, low = registers[step.x], registers[step.y]
        for row in range(count):
            out[row] = np.nan
            if not math.isnan(high[row]):
                out[row] = t0[row] - step.delay - ((int(high[row]) << 32) + int(low[row]))
    elif op == TIME_OF_DAY:
        for row in range(count):
            out[row] = (t0[row] - step.delay) % _DAY / SECOND
    else:
        for row in range(count):
            out[row] = (_local_day(program.days, t0[row] - step.delay) + _THURSDAY) % 7
    return True


def _compile(sources_hash: str) -> Callable[..., bool]:
    def evaluate(program: Program, memory: Memory, block: Block, keep_from: int) -> bool:
        """Take in the block's ticks, and leave its samples' values in the registers.

        What is older than `keep_from` may be forgotten. False if the memory needs more room, and
        the call is then to be made again.
        """
        _ = sources_hash
        if not _open_buckets(program, memory, block, keep_from):
            return False
        registers, counts, fits = block.registers, block.counts, True
        for step in program.steps:
            count = counts[step.clock]
            if step.clock == SAMPLE and count == 0:  # Those steps come last.
                break
            if step.op <= arithmetic.QUOTIENT_OF_SUM:
                x, y, z = registers[step.x], registers[step.y], registers[step.z]
                arithmetic.apply(step.op, count, registers[step.out], x, y, z)
            elif step.clock == SAMPLE:
                fits &= _sample_step(step, program, memory, block, count)
            else:
                _tick_step(step, memory, block, count)
        for clock in range(SAMPLE):
            stream = memory.streams[clock]
            stream.tail, stream.end, counts[clock] = stream.new_tail, stream.new_end, 0
        return fits

    return kernel(evaluate)


evaluate = _compile(SOURCES_HASH)
