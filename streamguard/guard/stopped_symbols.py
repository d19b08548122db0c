"""When samples stop waiting for another symbol, and what then becomes of its ticks.

A symbol that is silent while the others go on has stopped. One that is only missing from a load may
yet be loaded, and is waited for.
"""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text
from streamguard.core.errors import RowError
from streamguard.core.times import format_time
from streamguard.engine.grouping import Span
from streamguard.engine.layout import NEVER, Feed
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger, Stop
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.prices import price_source


class StoppedSymbols:
    def __init__(self, spec: Spec, calendar: Calendar, ledger: Ledger) -> None:
        self._spec, self._calendar, self._ledger = spec, calendar, ledger
        self._sessions = calendar.for_kernel()
        self._ticks_at_start = {name: own.ticks for name, own in ledger.symbols.items()}
        self.is_live = False  # A live stream holds every symbol that it ever had.

    def mark_behind(self, feed: Feed, received: Array, spans: list[Span]) -> None:
        """Ignore the ticks that samples have gone without."""
        for symbol, start, end in spans if self._ledger.waiting.stops else ():
            if stop := self._ledger.waiting.stops.get(symbol):
                kinds, reasons, times = (a[start:end] for a in (feed.kind, feed.reason, received))
                behind = (times < stop.until) & (kinds <= codes.TRADE) & (reasons == codes.ACCEPTED)
                reasons[behind] = codes.BEHIND
                # It is back, so it is waited for again. Else a slow feed could never catch up.
                prices = behind & (kinds == price_source(self._spec).kind)
                stop.heard = int(times.max(where=prices, initial=stop.heard))

    def give_up(self) -> dict[str, int]:
        """Stop waiting for the silent ones. Returns the old `until` of those where it moved."""
        symbols, stops = self._ledger.symbols, self._ledger.waiting.stops
        moved: dict[str, int] = {}
        if not self._spec.other_symbols:
            return moved
        held = {
            name: (own.clock, own.reached or own.clock)
            for name, own in symbols.items()
            if own.clock is not None and own.ticks > self._ticks_at_start.get(name, 0)
        }
        if not held:
            return moved
        newest, reached = map(max, zip(*held.values(), strict=True))
        silent_before = self._open_time(newest) - self._spec.label.max_gap - self._spec.max_lag
        for name in self._spec.other_symbols:
            if (clock := self._ledger.clock_of(name)) is None:
                continue
            if name in stops and clock >= stops[name].until:
                del stops[name]
            stop = stops.get(name, Stop(NEVER, NEVER, NEVER))
            last = max(clock, stop.heard)
            is_known = self.is_live or name in held or stop.since == last
            # A collector that still sends heartbeats says itself how far its ticks have come.
            heartbeat = symbols[name].heartbeat or NEVER
            until = heartbeat if heartbeat > newest - self._spec.max_lag else reached
            if (
                is_known
                and until > max(stop.until, clock)
                and self._open_time(last) < silent_before
            ):
                moved[name], stops[name] = stop.until, Stop(last, until, stop.heard)
        return moved

    def _open_time(self, time: int) -> int:
        time = self._calendar.to_trading(time)
        return int(time - self._sessions[self._sessions[:, 0].searchsorted(time, "right"), 1])


def refuse_behind(ticks: pa.Table, ledger: Ledger, advice: str, allowance: int = 0) -> None:
    """For history, which was loaded in the wrong order if samples have gone without it."""
    if not ledger.waiting.stops:
        return
    positions, symbols = from_text(ticks["symbol"])
    stops = ledger.waiting.stops
    floors = np.array(
        [stops[name].until - allowance if name in stops else NEVER for name in symbols]
    )
    times = values(ticks, "recv_time")
    if (behind := (times < floors[positions]) & (values(ticks, "kind") <= codes.TRADE)).any():
        row = int(behind.argmax())
        symbol = symbols[positions[row]]
        raise RowError(
            row,
            f"{symbol!r} fell silent at {format_time(stops[symbol].since)} while other symbols "
            f"went on, so samples up to {format_time(stops[symbol].until)} were made without it. "
            f"{advice}",
        )
