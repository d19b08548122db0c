"""The engine's labels for one series of prices, opened at times that the caller chooses."""

from collections.abc import Callable

from streamguard.core.arrow import Array
from streamguard.core.jit import SOURCES_HASH, kernel, part
from streamguard.engine import labels
from streamguard.engine import layout as at
from streamguard.engine.layout import FOREVER, NEVER, Memory, Output
from streamguard.engine.memory import new_memory, with_room
from streamguard.engine.step import stands


@part
def _settle(
    memory: Memory, output: Output, t0: Array, barriers: Array, horizon: int, time: int, gap: bool
) -> bool:
    """Open, expire and mature labels up to a tick at `time`. False if the ring is full."""
    state = memory.state[0]
    while True:
        number = state.label_tail
        opening = number < len(t0) and t0[number] <= time
        until = t0[number] if opening else time
        if gap:
            labels.censor(state)
        labels.expire(memory, horizon, until)
        labels.mature(memory, output, horizon, until, time + 1)
        if not opening:
            return True
        if number - state.label_head == len(memory.labels):
            return False
        own = min(number, len(barriers) - 1)
        labels.open_label(memory, until, barriers[own, 0], barriers[own, 1])


def _compile(sources_hash: str) -> Callable[..., int]:
    def run(
        memory: Memory,
        output: Output,
        time: Array,
        price: Array,
        t0: Array,
        barriers: Array,
        horizon: int,
        max_gap: int,
        start: int,
    ) -> int:
        """Take the ticks from `start` on, and return the first that there was no room for."""
        _ = sources_hash
        state = memory.state[0]
        due = NEVER  # when the next label opens or matures
        for row in range(start, len(time)):
            now = time[row]
            # A label before the first price has no entry, which is as good as a gap.
            gap = row == 0 or now - time[row - 1] > max_gap
            if now >= due or gap:
                if not _settle(memory, output, t0, barriers, horizon, now, gap):
                    return row
                if state.label_head == len(t0):
                    break
                due = t0[state.label_tail] if state.label_tail < len(t0) else FOREVER
                due = min(due, t0[state.label_head] + horizon)
            if row + 1 == len(time) or stands(now, time[row + 1]):
                state.mid = price[row]
                labels.touch(memory, now)
        return len(time)

    return kernel(run)


_run = _compile(SOURCES_HASH)


def label_prices(
    time: Array, price: Array, t0: Array, barriers: Array, horizon: int, max_gap: int
) -> Output:
    """A column of output for each sorted `t0`. One that never matures stays zero, which is open.

    `barriers` has a row of take-profit and stop-loss returns for each label, or one for all.
    """
    output = at.new_output(len(t0), 0, 0)
    memory, row = new_memory(), 0
    while (row := _run(memory, output, time, price, t0, barriers, horizon, max_gap, row)) < len(
        time
    ):
        memory = with_room(memory)
    return output
