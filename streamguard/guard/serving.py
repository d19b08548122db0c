"""Each sample's features for the live model, as soon as a quote or a heartbeat passes its t0.

They are read out of the engine's own rings, so they are bit for bit the ones later trained on.
"""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TIME,
    Array,
    concat,
    from_text,
    make_table,
    to_arrow,
    to_numpy,
    to_text,
)
from streamguard.engine.driver import Engine
from streamguard.engine.layout import FOREVER, NEVER


class FeatureServer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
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
            columns = ["symbol", "t0", *self._engine.spec.kernel_features]
            self._matured.append(samples.select(columns).filter(to_arrow(fresh)))

    def collect(self, clocks: dict[str, int]) -> pa.Table | None:
        """The samples passed since the last call, in order of t0."""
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
