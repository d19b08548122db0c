"""One symbol's expressions at the times of other symbols' samples.

It runs the same program as the kernel, on ticks that are already clean. It goes on from where it
was when it can, and else starts again from one lookback earlier, which gives the same bits.
"""

from collections.abc import Callable

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.times import EARLIEST, SECOND
from streamguard.engine import layout as at
from streamguard.engine.interpreter import evaluate
from streamguard.engine.layout import FOREVER, NEVER, SAMPLE, TRADE, UPDATE, Block
from streamguard.engine.memory import new_memory, with_room
from streamguard.engine.program import QUOTE_INPUTS, ProgramBuilder
from streamguard.spec.hours import Calendar

Arrays = dict[str, Array]  # by the names of `store.tick_windows`
Ticks = Callable[[int, int], Arrays]  # from a start to before an end
_TRADE_INPUTS = {"trade_price": at.PRICE, "trade_size": at.SIZE, "trade_side": at.SIDE}


class Follower:
    def __init__(
        self, built: ProgramBuilder, block: Block, calendar: Calendar, slack: int, ticks: Ticks
    ) -> None:
        """It can go back by `slack` without starting again."""
        self._built, self._block, self._calendar = built, block, calendar
        self._slack, self._ticks = slack, ticks
        self._memory = new_memory(built.program)
        self._gap_end = NEVER
        self._knows_from = FOREVER  # on the trading clock
        self.read_until = NEVER

    def restart(self) -> None:
        self._knows_from, self.read_until = FOREVER, NEVER

    def values(self, t0: Array, gap_ends: Array) -> Array:
        """[column, time] for times in order. Nothing from the last of them on is read."""
        calendar, block, outputs = self._calendar, self._block, self._built.program.outputs
        times, end = calendar.to_trading(t0), int(t0[-1])
        start = int(times[0]) - self._built.lookback
        if start < self._knows_from or start - self._slack > calendar.to_trading(self.read_until):
            ticks = self._ticks(
                self._first_needed(max(int(calendar.to_wall(start)), EARLIEST)), end
            )
            self._memory, self._gap_end = new_memory(self._built.program), NEVER
            self._knows_from, self.read_until = start, end
            self._take(ticks, gap_ends)
        elif end > self.read_until:
            ticks = self._ticks(self.read_until, end)
            self._knows_from, self.read_until = max(self._knows_from, start - self._slack), end
            self._take(ticks, gap_ends)
        found, length = np.empty((len(outputs), len(t0))), block.integers.shape[1]
        for first in range(0, len(t0), length):
            count = block.counts[SAMPLE] = min(length, len(t0) - first)
            block.integers[SAMPLE, :count] = times[first : first + count]
            self._evaluate()
            found[:, first : first + count] = block.registers[outputs, :count]
        block.counts[SAMPLE] = 0
        return found

    def _first_needed(self, start: int) -> int:
        """Early enough for the values that stand at `start`, however old their ticks are."""
        updates, trades = self._built.steps_back
        start = self._back(start, "time", updates)
        for _ in range(trades):
            start = self._back(self._back(start, "trade_time", 1), "time", updates)
        return start

    def _back(self, time: int, clock: str, count: int) -> int:
        """The time of the tick that many before, or of the first if there are fewer."""
        end, span = time, 60 * SECOND
        while count > 0 and end > EARLIEST:
            start = max(end - span, EARLIEST)
            if len(times := self._ticks(start, end)[clock][-count:]):
                time, count = int(times[0]), count - len(times)
            end, span = start, 16 * span
        return time

    def _take(self, ticks: Arrays, gap_ends: Array) -> None:
        block, to_trading = self._block, self._calendar.to_trading
        times = to_trading(ticks["time"])
        trade_times = to_trading(ticks["trade_time"])[: None if self._built.reads_trades else 0]
        if self._gap_end == NEVER and len(times):
            # This is the symbol's first update, or else one before every window.
            self._gap_end = int(times[0])
        ends = np.maximum(np.append(NEVER, to_trading(gap_ends)), self._gap_end)
        columns = {at.BID + n: ticks[name] for n, name in enumerate((*QUOTE_INPUTS, "scale"))}
        for number, (name, level) in enumerate(self._built.levels):
            columns[at.FIRST_LEVEL + number] = ticks[name][:, level - 1]
        before = times.searchsorted(trade_times)
        places, length = before + np.arange(len(before)), block.integers.shape[1]
        for first in range(0, len(times) + len(trade_times), length):
            trades = slice(*places.searchsorted([first, first + length]))
            updates = slice(first - trades.start, first + length - trades.stop)
            count = block.counts[UPDATE] = len(times[updates])
            block.integers[UPDATE, :count] = times[updates]
            block.integers[at.GAP_END, :count] = ends[
                ends.searchsorted(times[updates], "right") - 1
            ]
            for register, values in columns.items():
                block.registers[register, :count] = values[updates]
            count = block.counts[TRADE] = trades.stop - trades.start
            block.integers[TRADE, :count] = trade_times[trades]
            block.integers[at.UPDATES_BEFORE, :count] = before[trades] - updates.start
            for name, register in _TRADE_INPUTS.items():
                block.registers[register, :count] = ticks[name][trades]
            self._evaluate()

    def _evaluate(self) -> None:
        while not evaluate(self._built.program, self._memory, self._block, self._knows_from):
            self._memory = with_room(self._memory)
