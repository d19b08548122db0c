"""Features over `[t0 - window, t0)`, as the difference between two rows of readings.

A mark is a copy of the readings, taken just before an event that a window may start at. With
time sampling those starts are known in advance, so the marks kept follow the number of samples
in the longest window and not the number of ticks.
"""

import math

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import part
from streamguard.core.times import SECOND
from streamguard.engine import layout as at
from streamguard.engine.layout import BPS, FOREVER, MID, Memory, Record
from streamguard.engine.sums import add_at, growth_at
from streamguard.spec.spec import FEATURE_KINDS

IMBALANCE = FEATURE_KINDS.index("imbalance")
SPREAD = FEATURE_KINDS.index("spread")
MICROPRICE_OFFSET = FEATURE_KINDS.index("microprice_offset")
MOMENTUM = FEATURE_KINDS.index("momentum")
VOLATILITY = FEATURE_KINDS.index("volatility")
MICROPRICE_MOMENTUM = FEATURE_KINDS.index("microprice_momentum")
ORDER_FLOW_IMBALANCE = FEATURE_KINDS.index("order_flow_imbalance")
TRADE_FLOW = FEATURE_KINDS.index("trade_flow")
VWAP_OFFSET = FEATURE_KINDS.index("vwap_offset")
TIME_SINCE_GAP = FEATURE_KINDS.index("time_since_gap")
TICK_COUNT = FEATURE_KINDS.index("tick_count")


@part
def next_multiple(time: int, step: int) -> int:
    """The first multiple of `step` after `time`."""
    return (time // step + 1) * step


@part
def _imbalance(state: Record) -> float:
    # 0 / 0 and absent sizes both give NaN, which is stored as null.
    return (state.bid_size - state.ask_size) / (state.bid_size + state.ask_size)


@part
def _spread(state: Record, mid: float) -> float:
    return (state.ask - state.bid) / mid * 1e4


@part
def _microprice_offset(state: Record, mid: float) -> float:
    # The size-weighted price lies that share of the half spread away from the mid.
    return _imbalance(state) * _spread(state, mid) / 2


@part
def mark(rules: Record, features: Array, memory: Memory, time: int) -> bool:
    """Call before an event at `time` changes the readings. False if the ring is full."""
    state = memory.state[0]
    if time < state.next_mark:
        return True
    mask = len(memory.mark_times) - 1
    while (
        state.mark_head < state.mark_tail
        and memory.mark_times[state.mark_head & mask] < time - rules.lookback
    ):
        state.mark_head += 1
    if state.mark_tail - state.mark_head > mask:
        return False
    slot = state.mark_tail & mask
    state.mark_tail += 1
    memory.readings[at.MICROPRICE_OFFSET] = _microprice_offset(state, memory.readings[MID])
    memory.mark_times[slot] = time
    for reading in range(at.READINGS):
        memory.marks[slot, reading] = memory.readings[reading]
    if rules.every == 0:
        state.next_mark = time + 1
    else:
        state.next_mark = FOREVER
        for feature in features:
            if feature.window > 0:
                start = next_multiple(time + feature.window, rules.every) - feature.window
                state.next_mark = min(state.next_mark, start)
    return True


@part
def count_update(memory: Memory, log_return: float) -> None:
    """Add the pending quote to the sums, while the one before it still stands."""
    state = memory.state[0]
    memory.readings[at.UPDATES] += 1
    add_at(memory.readings, at.SQUARED_RETURNS, log_return * log_return)
    # Cont, Kukanov and Stoikov's order flow: size that joined the bid or left the ask, less
    # size that left the bid or joined the ask.
    # Equal prices on both sides of an adjustment may differ in their last bits.
    margin = 0.0 if state.factor == 1 and state.drift == 1 else at.SLACK * state.ask
    flow = (
        (state.pending_bid >= state.bid - margin) * state.pending_bid_size
        - (state.pending_bid <= state.bid + margin) * state.bid_size
        - (state.pending_ask <= state.ask + margin) * state.pending_ask_size
        + (state.pending_ask >= state.ask - margin) * state.ask_size
    )
    if not math.isnan(flow):
        add_at(memory.readings, at.ORDER_FLOW, flow)


@part
def count_trade(memory: Memory, trade: Record) -> None:
    side = trade.side
    if side == 0:
        above_mid = trade.price / memory.readings[MID] - 1
        side = int(above_mid > at.SLACK) - int(above_mid < -at.SLACK)
    add_at(memory.readings, at.SIGNED_VOLUME, side * trade.size)
    add_at(memory.readings, at.VOLUME, trade.size)
    add_at(memory.readings, at.NOTIONAL, trade.price * trade.size)


@part
def _first_mark(memory: Memory, feature: int, start: int) -> int:
    """The place of the first mark at or after `start`, or -1 if nothing has happened since."""
    state = memory.state[0]
    mask = len(memory.mark_times) - 1
    cursor = max(memory.cursors[feature], state.mark_head)
    while cursor < state.mark_tail and memory.mark_times[cursor & mask] < start:
        cursor += 1
    memory.cursors[feature] = cursor
    return cursor & mask if cursor < state.mark_tail else -1


@part
def _over_window(kind: int, state: Record, now: Array, then: Array) -> float:
    if kind == MOMENTUM:
        return now[MID] / then[MID] - 1
    if kind == VOLATILITY:
        return math.sqrt(max(growth_at(now, then, at.SQUARED_RETURNS), 0.0))
    if kind == MICROPRICE_MOMENTUM:
        return now[at.MICROPRICE_OFFSET] - then[at.MICROPRICE_OFFSET]
    if kind == ORDER_FLOW_IMBALANCE:
        has_sizes = not math.isnan(state.bid_size + state.ask_size)
        return growth_at(now, then, at.ORDER_FLOW) if has_sizes else np.nan
    if kind == TRADE_FLOW:
        return growth_at(now, then, at.SIGNED_VOLUME)
    if kind == VWAP_OFFSET:
        volume = growth_at(now, then, at.VOLUME)
        vwap = growth_at(now, then, at.NOTIONAL) / volume
        return (now[MID] / vwap - 1) / BPS if volume > 0 else np.nan
    return now[at.UPDATES] - then[at.UPDATES]


@part
def compute(features: Array, memory: Memory, t0: int, values: Array) -> None:
    state = memory.state[0]
    now = memory.readings
    now[at.MICROPRICE_OFFSET] = _microprice_offset(state, now[MID])
    for position in range(len(features)):
        kind, window = features[position].kind, features[position].window
        if kind == IMBALANCE:
            values[position] = _imbalance(state)
        elif kind == SPREAD:
            values[position] = _spread(state, now[MID])
        elif kind == MICROPRICE_OFFSET:
            values[position] = now[at.MICROPRICE_OFFSET]
        elif kind <= TICK_COUNT:
            slot = _first_mark(memory, position, t0 - window)
            then = memory.marks[slot] if slot >= 0 else now
            values[position] = _over_window(kind, state, now, then)
        elif kind == TIME_SINCE_GAP:
            values[position] = min(t0 - state.gap_end, window) / SECOND
        else:
            values[position] = memory.depth[1, features[position].slot]
