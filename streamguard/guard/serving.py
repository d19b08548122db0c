"""Each sample's features for the live model, as soon as a quote or a heartbeat passes its t0.

They are read out of the engine's own rings, so they are bit for bit the ones later trained on.
"""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TIME,
    Array,
    concat,
    from_text,
    make_table,
    rows_by_code,
    to_arrow,
    to_numpy,
    to_text,
    with_columns,
)
from streamguard.core.times import SECOND
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import Span
from streamguard.engine.layout import FOREVER, NEVER, Feed
from streamguard.ticks import codes
from streamguard.ticks.prices import price_source

MARKS = ("quote_age_seconds", "in_gap")
# A few ticks of history can give millions of samples. Past this, the broker gets only the latest.
_MOST_MARKED_BYTES = 16 << 20


class FeatureServer:
    def __init__(self, engine: Engine, marks: bool = False) -> None:
        self._engine, self.marks = engine, MARKS if marks else ()
        # Since the last `collect`: the times of accepted quotes, and each ended gap's two ends.
        self._quotes = {s: [np.array([engine.clock(s, "clock") or NEVER])] for s in engine.memories}
        self._gaps: dict[str, list[int]] = defaultdict(list)
        self._served = {symbol: engine.clock(symbol) or NEVER for symbol in engine.memories}
        self._taken = {
            s: int(memory.state[0]["label_tail"]) for s, memory in engine.memories.items()
        }
        self._matured: list[pa.Table] = []

    def note_matured(self, samples: pa.Table) -> None:
        """One batch of ticks can both take a sample and mature it."""
        positions, symbols = from_text(samples["symbol"])
        served = np.array([self._served.get(symbol, NEVER) for symbol in symbols])
        fresh = to_numpy(samples["t0"]) > served[positions]
        if fresh.any():
            columns = ["symbol", "t0", *self._engine.spec.kernel_columns]
            self._matured.append(samples.select(columns).filter(to_arrow(fresh)))
        while self.marks and sum(t.nbytes for t in self._matured[1:]) > _MOST_MARKED_BYTES:
            del self._matured[0]

    def note_ticks(self, feed: Feed, spans: list[Span]) -> None:
        if self.marks:
            accepted = (feed.kind == price_source(self._engine.spec).kind) & (
                feed.reason == codes.ACCEPTED
            )
            for symbol, start, stop in spans:
                if len(times := feed.time[start:stop][accepted[start:stop]]):
                    self._quotes.setdefault(symbol, []).append(times)

    def note_gaps(self, gaps: pa.Table) -> None:
        if self.marks:
            starts, ends = (to_numpy(gaps[name]).tolist() for name in ("start_time", "end_time"))
            for symbol, *span in zip(gaps["symbol"].to_pylist(), starts, ends, strict=True):
                self._gaps[symbol] += span

    def collect(self, clocks: dict[str, int]) -> pa.Table | None:
        """The samples passed since the last call, in order of t0."""
        fresh = self._passed(clocks)
        if self.marks:
            fresh = None if fresh is None else self._marked(fresh)
            self._quotes = {
                symbol: [parts[-1][-1:].copy()] for symbol, parts in self._quotes.items()
            }
            self._gaps.clear()
        return fresh

    def _marked(self, samples: pa.Table) -> pa.Table:
        positions, symbols = from_text(samples["symbol"])
        times = to_numpy(samples["t0"])
        ages, in_gap = np.empty(len(samples)), np.empty(len(samples), bool)
        for rows in rows_by_code(positions):
            symbol, t0 = symbols[positions[rows[0]]], times[rows]
            quotes = np.concatenate(self._quotes[symbol])
            ages[rows] = (t0 - quotes[np.maximum(quotes.searchsorted(t0) - 1, 0)]) / SECOND
            edges = np.array([*self._gaps[symbol], self._engine.open_gap(symbol)])
            in_gap[rows] = edges.searchsorted(t0) % 2 == 1
        return with_columns(samples, **dict(zip(MARKS, map(to_arrow, (ages, in_gap)), strict=True)))

    def _passed(self, clocks: dict[str, int]) -> pa.Table | None:
        found: dict[str, tuple[Array, Array]] = {}
        for symbol, reached in clocks.items():
            served = self._served.get(symbol, NEVER)
            if reached > served and symbol in self._engine.memories:
                self._served[symbol] = reached
                t0, features = self._unmatured(symbol, reached)
                if len(t0) and t0[-1] > served:
                    found[symbol] = t0[t0 > served], features[t0 > served]
        tables, self._matured = self._matured, []
        if found:
            starts, rows = zip(*found.values(), strict=True)
            positions = np.repeat(np.arange(len(found)), [len(t0) for t0 in starts])
            keys = {
                "symbol": to_text(positions, list(found)),
                "t0": to_arrow(np.concatenate(starts), TIME),
            }
            tables.append(make_table(keys | self._engine.feature_columns(np.concatenate(rows).T)))
        if not tables:
            return None
        fresh = concat(tables)
        fresh = fresh.set_column(0, "symbol", fresh["symbol"].cast(pa.string()))
        return fresh.take(to_arrow(np.argsort(to_numpy(fresh["t0"]), kind="stable")))

    def _unmatured(self, symbol: str, reached: int) -> tuple[Array, Array]:
        memory = self._engine.memories[symbol]
        state = memory.state[0]
        numbers = np.arange(
            max(self._taken.get(symbol, 0), state["label_head"]), state["label_tail"]
        )
        self._taken[symbol] = int(state["label_tail"])
        slots = numbers & (len(memory.labels) - 1)
        t0, features = (
            self._engine.calendar.to_wall(memory.labels["t0"][slots]),
            memory.features[slots],
        )
        if reached > (self._engine.clock(symbol, "clock") or FOREVER):
            promised_t0, promised = self._engine.peek(symbol, reached)
            return np.concatenate([t0, promised_t0]), np.concatenate([features, promised])
        return t0, features
