"""Adjustments, which keep prices and sizes in the units of a symbol's first tick.

A price is divided by `factor`, the product of the adjustments so far, before cleaning compares it.
For labels and features it is also divided by `drift`, the product of the unexplained moves.
"""

from streamguard.core.arrow import Array
from streamguard.core.jit import part
from streamguard.engine.layout import FINDINGS_WRITTEN, NEVER, NEW_UNITS, Memory, Output, Record


@part
def has_room(output: Output, findings: int) -> bool:
    return output.written[FINDINGS_WRITTEN] + findings <= len(output.findings)


@part
def report(output: Output, kind: int, time: int, number: float, size: float) -> None:
    finding = output.findings[output.written[FINDINGS_WRITTEN]]
    output.written[FINDINGS_WRITTEN] += 1
    finding.kind, finding.time, finding.number, finding.size = kind, time, number, size


@part
def insert(ring: Array, head: int, tail: int, time: int) -> Record:
    """Make a place for an entry at `time`, after all that are not later."""
    mask = len(ring) - 1
    while tail > head and ring[(tail - 1) & mask].time > time:
        ring[tail & mask] = ring[(tail - 1) & mask]
        tail -= 1
    ring[tail & mask].time = time
    return ring[tail & mask]


@part
def queue_adjustment(memory: Memory, time: int, factor: float) -> bool:
    state = memory.state[0]
    if state.adjustment_tail - state.adjustment_head == len(memory.adjustments):
        return False
    insert(memory.adjustments, state.adjustment_head, state.adjustment_tail, time).factor = factor
    state.adjustment_tail += 1
    return True


@part
def adjust_until(memory: Memory, output: Output, time: int) -> bool:
    """Apply the adjustments up to a tick at `time`. False if the output is full."""
    state = memory.state[0]
    while state.adjustment_head < state.adjustment_tail:
        adjustment = memory.adjustments[state.adjustment_head & (len(memory.adjustments) - 1)]
        if adjustment.time > time:
            break
        if state.trade_judged > 0 or state.latest != NEVER:  # Else it is before the first tick.
            if not has_room(output, 1):
                return False
            state.factor *= adjustment.factor
            if adjustment.factor == 1:
                state.confirmed_at = adjustment.time
            report(output, NEW_UNITS, adjustment.time, state.factor * state.drift, 0.0)
        state.adjustment_head += 1
    return True
