"""Samples wait here for the spec's other inputs, and get their remaining features."""

import time

import pyarrow as pa

from streamguard.core.arrow import concat, to_arrow, to_numpy
from streamguard.core.errors import FeatureError
from streamguard.engine.grouping import Span
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.guard.stopped_symbols import StoppedSymbols
from streamguard.guard.window_features import WindowFeatures
from streamguard.spec import tree
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger, SymbolLedger
from streamguard.store.tick_windows import TickWindows
from streamguard.ticks import codes

_RETRY_SECONDS = 60.0


class Queue:
    """Samples in the order that the engine gave them."""

    def __init__(self) -> None:
        self.tables: list[pa.Table] = []
        self.earliest = FOREVER

    def add(self, samples: pa.Table) -> None:
        if len(samples):
            self.tables.append(samples)
            self.earliest = min(self.earliest, int(to_numpy(samples["t0"]).min()))


class WaitingSamples:
    def __init__(
        self, spec: Spec, calendar: Calendar, ledger: Ledger, windows: TickWindows
    ) -> None:
        self._spec, self._calendar, self._ledger, self.windows = spec, calendar, ledger, windows
        self._features = WindowFeatures(spec, calendar, windows)
        self.stopped = StoppedSymbols(spec, calendar, ledger)
        # Followers keep their own sums, so only these need their ticks again.
        reaches = [each.reach for each in tree.walk(spec.trees.values()) if each.op == "external"]
        reaches += [spec.features[name].window or 0 for name in spec.code_hashes]
        lag = spec.max_lag if spec.other_symbols or spec.series else 0
        self._kept = spec.horizon + max(reaches, default=0) + spec.label.max_gap + lag
        self._retry_at = 0.0
        self.matured, self.served = Queue(), Queue()
        self.note_store()

    def note_store(self) -> None:
        """The ticks so far are read back from the segments, if a window reaches that far."""
        self._features.restart()
        self._new_from = {
            name: max(t or NEVER for t in (s.clock, s.latest_trade, s.latest_value)) + 1
            for name, s in self._ledger.symbols.items()
        }

    def note_ticks(self, stored: pa.Table, spans: list[Span]) -> None:
        for symbol, start, stop in self._read_later(spans):
            own = stored.slice(start, stop - start)
            self.windows.extend(symbol, own, self._new_from.get(symbol, NEVER))
            counted = to_numpy(own["reason"]) != codes.BEHIND
            earliest = to_numpy(own["time"]).min(where=counted, initial=FOREVER)
            self._features.note_ticks(symbol, int(earliest))

    def _read_later(self, spans: list[Span]) -> list[Span]:
        if self._spec.code_hashes:
            return spans
        return [s for s in spans if s[0] in self._spec.other_symbols or s[0] in self._spec.series]

    def forget_ticks(self, spans: list[Span]) -> None:
        for symbol, _, _ in self._read_later(spans):
            ledger = self._ledger.symbols[symbol]
            latest = ledger.clock or ledger.latest_value or ledger.latest_trade
            if latest is not None:
                self.windows.forget(symbol, int(self._calendar.earlier(latest, self._kept)))

    def take_matured(self) -> list[pa.Table]:
        done = self.complete(self.matured)
        self._count_matured()
        return done

    def complete(self, queue: Queue) -> list[pa.Table]:
        """Take out the samples whose inputs have all passed their t0. A failure leaves them in."""
        until = self._inputs_reach(heartbeats=queue is self.served)
        if until < queue.earliest or time.monotonic() < self._retry_at:
            return []
        tables, done, rest = queue.tables, [], Queue()
        if sum(map(len, tables)) < 1 << 16:
            tables = [concat(tables).combine_chunks()] if tables else []
        for position, samples in enumerate(tables):
            ready = to_numpy(samples["t0"]) <= until
            try:
                if ready.any():
                    chosen = samples if ready.all() else samples.filter(to_arrow(ready))
                    done.append(self._features.added_to(chosen))
                    self._close_series(int(to_numpy(chosen["t0"]).max()))
                    self._ledger.waiting.failure = None
            except FeatureError as error:
                self._ledger.waiting.failure, self._retry_at = (
                    str(error),
                    time.monotonic() + _RETRY_SECONDS,
                )
                # Serving is of no use once it is late.
                for untouched in tables[position:] if queue is self.matured else []:
                    rest.add(untouched)
                break
            finally:
                self.windows.release()
            if not ready.all():
                rest.add(samples.filter(to_arrow(~ready)))
        queue.tables, queue.earliest = rest.tables, rest.earliest
        return done

    def _inputs_reach(self, heartbeats: bool) -> int:
        """The time before which every declared input is all in."""
        ledger, reached = self._ledger, [FOREVER]
        for name in self._spec.other_symbols:
            symbol = ledger.symbols.get(name, SymbolLedger())
            own = (symbol.reached if heartbeats else symbol.clock) or NEVER
            stop = ledger.waiting.stops.get(name)
            reached.append(own if stop is None else max(own, stop.until))
        for name in self._spec.series:
            series = ledger.symbols.get(name, SymbolLedger())
            latest = max(series.latest_value or NEVER, series.heartbeat or NEVER)
            # A series may rightly be quiet for hours, so once it has begun the wait has an end.
            clocks = (s.clock - self._spec.max_lag for s in ledger.symbols.values() if s.clock)
            reached.append(NEVER if latest == NEVER else max(latest, max(clocks, default=NEVER)))
        return min(reached)

    def _close_series(self, t0: int) -> None:
        if self._spec.series:
            self._ledger.waiting.values_closed = max(t0, self._ledger.waiting.values_closed or t0)

    def _count_matured(self) -> None:
        """The watermark must stay before the first of them, or a training set would lack a row."""
        tables, own = self.matured.tables, self._ledger.waiting
        own.count = sum(map(len, tables))
        own.known_from = min((int(to_numpy(t["known_time"]).min()) for t in tables), default=None)
