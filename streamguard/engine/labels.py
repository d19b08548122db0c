"""A label's life: it opens, closes at a barrier or its horizon, and matures.

Three integrals run for each symbol: of 1 / c over time, of the time with c = 1, and of the log
change of mid / c. A label's weights are their growth between its t0 and its t1.
"""

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import part
from streamguard.engine import heap, sums
from streamguard.engine import layout as at
from streamguard.engine.layout import SLACK, Memory, Output, Record
from streamguard.ticks.codes import CENSORED, HORIZON, LOWER, OPEN, UPPER


@part
def numbered(memory: Memory, number: int) -> Record:
    return memory.labels[number & (len(memory.labels) - 1)]


@part
def _integrate(state: Record, time: int) -> None:
    elapsed = time - state.integrated_to
    state.integrated_to = time
    if state.concurrency > 0:
        state.share, state.share_error = sums.add(
            state.share, state.share_error, elapsed / state.concurrency
        )
        if state.concurrency == 1:
            state.alone += elapsed


@part
def attribute(state: Record, log_return: float) -> None:
    if state.concurrency > 0:
        state.attribution, state.attribution_error = sums.add(
            state.attribution, state.attribution_error, log_return / state.concurrency
        )


@part
def _is_open(memory: Memory, number: int) -> bool:
    return number >= memory.state[0].label_expiry and numbered(memory, number).outcome == OPEN


@part
def _watch(memory: Memory, barriers: Array, size: int, key: float, number: int) -> int:
    # Closed labels leave a heap lazily. It is twice as long as the ring of labels, so this
    # sweep frees at least half of it.
    if size == len(barriers):
        size = 0
        for entry in range(len(barriers)):
            if _is_open(memory, barriers[entry].label):
                size = heap.push(barriers, size, barriers[entry].key, barriers[entry].label)
    return heap.push(barriers, size, key, number)


@part
def open_label(memory: Memory, t0: int, take_profit: float, stop_loss: float) -> None:
    """Open a label at the standing price."""
    start_label(memory, t0, take_profit, stop_loss)
    enter(memory, 0, t0)


@part
def start_label(memory: Memory, t0: int, take_profit: float, stop_loss: float) -> None:
    """Start a label whose position `enter` opens. A barrier of 0 is no barrier."""
    state = memory.state[0]
    _integrate(state, t0)
    state.concurrency += 1
    number = state.label_tail
    state.label_tail += 1
    label = numbered(memory, number)
    label.t0 = t0
    label.outcome = OPEN
    label.concurrency = state.concurrency
    label.take_profit, label.stop_loss = take_profit, stop_loss
    label.alone = state.alone
    label.share, label.share_error = state.share, state.share_error
    label.attribution, label.attribution_error = state.attribution, state.attribution_error


@part
def enter(memory: Memory, delay: int, time: int) -> None:
    """Open the positions that are due by `time`, at the standing price."""
    state = memory.state[0]
    while state.label_entry < state.label_tail:
        number = state.label_entry
        label = numbered(memory, number)
        if label.t0 + delay > time:
            break
        state.label_entry += 1
        label.entry = state.mid
        _set_barriers(memory, number, label.take_profit, label.stop_loss)


@part
def _set_barriers(memory: Memory, number: int, take_profit: float, stop_loss: float) -> None:
    state, entry = memory.state[0], numbered(memory, number).entry
    if take_profit > 0:
        price = entry * (1 + (take_profit - SLACK))
        state.upper_size = _watch(memory, memory.upper, state.upper_size, price, number)
    if stop_loss > 0:
        # Negated, so that the highest of the lower barriers is on top.
        price = entry * (1 - (stop_loss - SLACK))
        state.lower_size = _watch(memory, memory.lower, state.lower_size, -price, number)


@part
def arm(rules: Record, memory: Memory) -> bool:
    """Set the barriers that are multiples of a feature. False if that is still to be computed.

    It is put off until the mid is about to move, so that features are computed in longer blocks.
    """
    state = memory.state[0]
    for number in range(max(state.label_armed, state.label_expiry), state.label_entry):
        if state.label_featured < state.label_entry:
            return False
        volatility = memory.features[number & (len(memory.labels) - 1), rules.volatility_feature]
        volatility = 0.0 if np.isnan(volatility) else volatility
        take_profit = max(rules.take_profit_vol * volatility, rules.floor)
        stop_loss = max(rules.stop_loss_vol * volatility, rules.floor)
        has_upper, has_lower = rules.take_profit_vol > 0, rules.stop_loss_vol > 0
        _set_barriers(memory, number, take_profit * has_upper, stop_loss * has_lower)
    state.label_armed = state.label_entry
    return True


@part
def _close(memory: Memory, label: Record, t1: int, outcome: int) -> None:
    state = memory.state[0]
    _integrate(state, t1)
    state.concurrency -= 1
    label.t1 = t1
    label.outcome = outcome
    label.ret = state.mid / label.entry - 1
    label.alone = state.alone - label.alone
    label.share = sums.growth(state.share, state.share_error, label.share, label.share_error)
    label.attribution = sums.growth(
        state.attribution, state.attribution_error, label.attribution, label.attribution_error
    )


@part
def _close_reached(
    memory: Memory, barriers: Array, size: int, key: float, t1: int, side: int
) -> int:
    while size > 0 and barriers[0].key <= key:
        number = barriers[0].label
        size = heap.pop(barriers, size)
        if _is_open(memory, number):
            _close(memory, numbered(memory, number), t1, side)
    return size


@part
def touch(memory: Memory, time: int) -> None:
    """Close the labels whose barrier the update at `time` reaches."""
    state = memory.state[0]
    mid = state.mid
    state.upper_size = _close_reached(memory, memory.upper, state.upper_size, mid, time + 1, UPPER)
    state.lower_size = _close_reached(memory, memory.lower, state.lower_size, -mid, time + 1, LOWER)


@part
def expire(memory: Memory, horizon: int, time: int) -> None:
    """Close the labels whose horizon ends at or before `time`."""
    state = memory.state[0]
    while state.label_expiry < state.label_tail:
        label = numbered(memory, state.label_expiry)
        if label.t0 + horizon > time:
            break
        if label.outcome == OPEN:
            _close(memory, label, label.t0 + horizon, HORIZON)
        state.label_expiry += 1


@part
def censor(state: Record) -> None:
    """A gap censors every label that has not matured, closed or not."""
    state.censored_before = state.label_entry = state.label_expiry = state.label_tail
    state.concurrency = state.upper_size = state.lower_size = 0


@part
def mature(memory: Memory, output: Output, horizon: int, time: int, known_time: int) -> bool:
    """Hand out the labels whose horizon ended by `time`. False if the output is full."""
    state = memory.state[0]
    integers, floats = output.integers, output.floats
    while state.label_head < state.label_tail:
        label = numbered(memory, state.label_head)
        if label.t0 + horizon > time:
            break
        row = output.written[at.SAMPLES_WRITTEN]
        if row == integers.shape[1]:
            return False
        integers[at.T0, row] = label.t0
        integers[at.KNOWN_TIME, row] = known_time
        if state.label_head < state.censored_before:
            integers[at.OUTCOME, row] = CENSORED
            for column in range(at.FIRST_FEATURE):
                floats[column, row] = np.nan
        else:
            length = label.t1 - label.t0
            integers[at.T1, row] = label.t1
            integers[at.OUTCOME, row] = label.outcome
            integers[at.CONCURRENCY, row] = label.concurrency
            integers[at.LABEL_SIGN, row] = int(label.ret > SLACK) - int(label.ret < -SLACK)
            floats[at.RET, row] = label.ret
            floats[at.UNIQUENESS, row] = min(label.share / length, 1.0)
            floats[at.EXCLUSIVE_SHARE, row] = label.alone / length
            floats[at.ATTRIBUTION, row] = abs(label.attribution)
        if state.label_head < state.label_featured:  # Else they follow, straight from their block.
            slot = state.label_head & (len(memory.labels) - 1)
            for feature in range(memory.features.shape[1]):
                floats[at.FIRST_FEATURE + feature, row] = memory.features[slot, feature]
        output.written[at.SAMPLES_WRITTEN] += 1
        state.label_head += 1
    return True
