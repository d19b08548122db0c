"""The third check: a fresh engine that is given only the past must give the same rows."""

import glob
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.core.arrow import (
    TIME,
    Array,
    concat,
    from_text,
    make_table,
    nan_as_null,
    to_arrow,
    to_numpy,
    to_text,
)
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.guard.window_features import WindowFeatures
from streamguard.store.segments import read_table
from streamguard.store.snapshot import Snapshot
from streamguard.store.sql import literal
from streamguard.store.stored_ticks import as_received, release_times
from streamguard.store.tick_windows import TickWindows
from streamguard.ticks.batches import values
from streamguard.verify.rules import Checker

# Another machine's logarithm may differ in the last bit.
_TOLERANCE = 1e-9
_QUICKLY = {
    "compression": "lz4",
    "use_dictionary": ["symbol", "outcome"],
    "write_statistics": False,
}
Seen = list[tuple[str, int, Array]]  # the symbol, t0 and features at each stop


def replay_faults(
    checker: Checker, symbols: list[str], stops: int | None, seed: int, scratch: Path
) -> Iterator[str]:
    """Replay up to the cutoff, stopping at `stops` rows (None for all) to ask for features."""
    connection, pinned = checker.connection, checker.snapshot
    finished = f"coalesce(epoch_ns(known_time) < {checker.values['waiting_from']}, true)"
    checked = {"checked": f"(FROM {checker.values['checked']} WHERE {finished})"}
    chosen = checker.query("stops", checked | {"seed": literal(seed), "stops": literal(stops)})
    ours = f"symbol IN ({', '.join(map(literal, symbols))})"
    connection.execute(f"CREATE TEMP TABLE stops AS FROM ({chosen}) WHERE {ours}")
    checked = {"checked": f"(FROM {checked['checked']} WHERE {ours})"}
    times = connection.execute("SELECT symbol, list(DISTINCT epoch_ns(t0)) FROM stops GROUP BY 1")
    stop_times = {symbol: sorted(t0) for symbol, t0 in times.fetchall()}
    numbers, windows = count(), _WindowReplay(pinned, stop_times)
    engine = Engine(
        pinned.spec,
        lambda rows: pq.write_table(
            windows.complete(rows), scratch / f"{next(numbers)}.pq", **_QUICKLY
        ),
        calendar=pinned.calendar,
    )
    cutoff = FOREVER if checker.cutoff is None else checker.cutoff
    replay = _Replay(engine, {symbol: t0[::-1] for symbol, t0 in stop_times.items()}, cutoff)
    for stored in read_table(
        pinned.root, pinned.head, "ticks", until=pinned.commit.snapshot, symbols=set(symbols)
    ):
        replay.feed(stored, set(symbols))

    replayed = f"(FROM {checker.values['stored_samples']} LIMIT 0)"
    if next(numbers):
        replayed = f"read_parquet({literal(glob.escape(str(scratch)) + '/*.pq')})"
    yield from checker.differences(replayed, "a replay", _TOLERANCE, values=checked)
    for seen, names in ((replay.seen, pinned.spec.kernel_features), (windows.seen, windows.names)):
        if names:
            connection.register("seen_at_stops", _as_table(seen, list(names)))
            yield from checker.differences(
                "(SELECT *, NULL::VARCHAR AS outcome, t0 AS known_time FROM seen_at_stops)",
                "a replay that stopped at t0",
                _TOLERANCE,
                only=list(names),
                values={"checked": "stops", "cutoff": literal(None)},
            )


class _WindowReplay:
    """Computes again the features that read windows of ticks, other symbols or external values."""

    def __init__(self, pinned: Snapshot, stops: dict[str, list[int]]) -> None:
        self._windows = TickWindows(pinned.root, pinned.spec, lambda: pinned.head.segments)
        self._stops, self._features = (
            stops,
            WindowFeatures(pinned.spec, pinned.calendar, self._windows),
        )
        self._waiting_from = pinned.commit.waiting_from
        self.names = self._features.names
        self.seen: Seen = []

    def complete(self, samples: pa.Table) -> pa.Table:
        if not self.names:
            return samples
        if self._waiting_from is not None:  # The store has not finished these, and claims nothing.
            samples = samples.filter(to_arrow(to_numpy(samples["known_time"]) < self._waiting_from))
        completed = self._features.added_to(samples)
        positions, symbols = from_text(samples["symbol"])
        t0 = to_numpy(samples["t0"])
        for position, symbol in enumerate(symbols):
            is_stop = (positions == position) & np.isin(t0, self._stops.get(symbol, []))
            for row in np.flatnonzero(is_stop).tolist():
                # Asked afresh for one sample, the windows hand over nothing from its t0 on.
                self._features.restart()
                alone = self._features.added_to(samples.slice(row, 1))
                found = [to_numpy(alone[name], null=np.nan) for name in self.names]
                self.seen.append((symbol, t0[row], np.concatenate(found)))
        self._windows.release()
        return completed


class _Replay:
    def __init__(self, engine: Engine, stops: dict[str, list[int]], cutoff: int) -> None:
        self._engine, self._stops, self._cutoff = engine, stops, cutoff
        self._clocks: dict[str, int] = {}
        # Ticks that arrived ahead of their clock, and are stamped at or after the next stop.
        self._held: dict[str, pa.Table] = {}
        self.seen: Seen = []

    def feed(self, stored: pa.Table, symbols: set[str]) -> None:
        stored, spans = by_symbol(stored)
        for symbol, start, stop in (span for span in spans if span[0] in symbols):
            rows = stored.slice(start, stop - start)
            release, self._clocks[symbol] = release_times(
                rows, self._clocks.get(symbol, NEVER), self._engine.spec
            )
            rows = rows.append_column("release", to_arrow(release))
            self._feed_symbol(
                symbol, concat([self._held[symbol], rows]) if symbol in self._held else rows
            )
        self._engine.flush()

    def _feed_symbol(self, symbol: str, rows: pa.Table) -> None:
        release = values(rows, "release")
        order = np.argsort(release, kind="stable")[: np.count_nonzero(release < self._cutoff)]
        rows, release = rows.take(to_arrow(order)), release[order]
        feed, fed = self._engine.feed(as_received(rows)), 0
        stops = self._stops.get(symbol, [])
        while True:
            before_stop = int(np.searchsorted(release, stops[-1])) if stops else len(rows)
            self._engine.take(feed, symbol, fed, before_stop)
            fed = before_stop
            # Until the clock passes a stop, a later segment may hold more ticks before it.
            if not stops or self._clocks[symbol] < stops[-1]:
                break
            t0, features = self._engine.peek(symbol, stops[-1])
            if len(t0) and t0[-1] == stops[-1]:
                self.seen.append(
                    (
                        symbol,
                        stops[-1],
                        features[-1, : len(self._engine.spec.kernel_features)].copy(),
                    )
                )
            stops.pop()
        self._held[symbol] = rows.slice(fed)


def _as_table(seen: Seen, names: list[str]) -> pa.Table:
    rows = np.array([features for _, _, features in seen]).reshape(len(seen), len(names))
    symbols = to_text(np.arange(len(rows)), [symbol for symbol, _, _ in seen])
    t0 = np.array([t0 for _, t0, _ in seen], np.int64)
    keys = {"symbol": symbols.dictionary_decode(), "t0": to_arrow(t0, TIME)}
    return make_table(keys | dict(zip(names, map(nan_as_null, rows.T), strict=True)))
