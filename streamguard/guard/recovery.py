"""Bringing a recorder to the state of a store's last commit, and saving time for the next.

No damaged segment stops this. What the engine once gave is made again from the ticks, and ticks
that cannot be read count as lost.
"""

from collections import Counter
from time import monotonic

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, make_table, rows_by_code, to_arrow, to_text
from streamguard.core.jit import SOURCES_HASH
from streamguard.engine import layout
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import FOREVER, NEVER, Memory
from streamguard.engine.memory import copy_without_labels, new_memory
from streamguard.guard.recorder import Recorder
from streamguard.guard.waiting_samples import WaitingSamples
from streamguard.store import checkpoint, corrections
from streamguard.store.head import Segment, sha256
from streamguard.store.ledger import Ledger
from streamguard.store.salvage import ReadableTicks
from streamguard.store.stored_ticks import as_received
from streamguard.store.tick_windows import TickWindows
from streamguard.store.writer import Writer
from streamguard.ticks import codes
from streamguard.ticks.batches import losses

# A restart replays the ticks since the last checkpoint, so these bound its time.
_CHECKPOINT_SECONDS, _CHECKPOINT_ROWS = 20.0, 2_000_000
# But a checkpoint may cost no more than this for each tick and sample whose replay it saves.
# Replaying one takes about as long as writing and reading that much.
CHECKPOINT_BYTES_PER_ROW = 32


class Checkpoints:
    """Saves a recorder's engine, when that is worth the writing."""

    def __init__(self, writer: Writer, recorder: Recorder, snapshot: int, rows: int) -> None:
        self._writer, self._engine = writer, recorder.engine
        self._snapshot, self._rows, self._saved_at = snapshot, rows, monotonic()

    def save(self, only_if_due: bool = False) -> None:
        """Call only straight after a commit, when the engine holds just what the store does."""
        writer, memories = self._writer, self._engine.memories
        commit = writer.head.commit
        rows = commit.ticks + commit.samples
        if only_if_due:
            is_old = monotonic() - self._saved_at > _CHECKPOINT_SECONDS
            if not (is_old or rows - self._rows > _CHECKPOINT_ROWS):
                return
            size = sum(array.nbytes for memory in memories.values() for array in memory)
            if size > CHECKPOINT_BYTES_PER_ROW * (rows - self._rows):
                self._saved_at = monotonic()
                return
        if self._snapshot != commit.snapshot:
            checkpoint.save(writer.root, writer.head, _engine_id(writer), dict(memories))
        self._snapshot, self._rows, self._saved_at = commit.snapshot, rows, monotonic()


def _engine_id(writer: Writer) -> str:
    """Memories are on the trading clock, and a damaged calendar is listed afresh."""
    return SOURCES_HASH + sha256(writer.calendar.for_kernel().tobytes())


def resume(writer: Writer) -> tuple[Recorder, Checkpoints]:
    head, spec, damage = writer.head, writer.spec, writer.damaged
    recorder = Recorder(writer, spec, writer.calendar, head.ledger())
    silent = Engine(spec, calendar=writer.calendar)  # What these ticks gave is already stored.
    remade = None
    if spec.features.keys() - spec.kernel_features.keys():
        tables = (*corrections.TABLES, "waiting")
        if any(damage.read(s) is None for s in head.segments if s.table in tables):
            remade = _Remade(silent, recorder.ledger)
    template = new_memory()
    saved = None if remade else checkpoint.load(writer.root, head, _engine_id(writer), template)
    saved = saved or checkpoint.Checkpoint(0, {}, {})
    silent.memories = {symbol: Memory(*arrays) for symbol, arrays in saved.memories.items()}
    readable = ReadableTicks(head, damage, saved.snapshot, saved.ticks)
    for stored in readable:
        ticks, spans = by_symbol(as_received(stored))
        silent.run(silent.feed(ticks), spans)
    for symbol in {hole.symbol for hole in readable.holes}:
        _skip_to(silent, symbol, recorder.ledger.clock_of(symbol))
    recorder.engine.memories = silent.memories

    if spec.features.keys() - spec.kernel_features.keys():

        def segments() -> list[Segment]:
            return writer.head.segments + writer.written()

        windows = TickWindows(
            writer.root, spec, segments, damage, remade.corrections if remade else None
        )
        recorder.waiting = WaitingSamples(spec, writer.calendar, recorder.ledger, windows)
        waiting = damage.read_whole(head.segments_of("waiting"))
        for rows in remade.samples if remade and waiting is None else waiting or []:
            recorder.waiting.matured.add(
                rows.select([c for c in rows.column_names if c != "snapshot"])
            )
    books = damage.read_whole(head.segments_of("books"))
    recorder.restore_books(books or [])
    if books is None:  # Each book now waits for a snapshot.
        for symbol, own in recorder.ledger.symbols.items():
            if own.has_depth:
                recorder.record(*by_symbol(losses([symbol], own.clock or 0)))
    replayed = head.commit.ticks - sum(saved.ticks.values())
    done = head.commit.ticks + head.commit.samples - max(replayed, 0)
    return recorder, Checkpoints(writer, recorder, saved.snapshot, done)


def _skip_to(engine: Engine, symbol: str, clock: int | None) -> None:
    """If a symbol's last quotes could not be read, take no tick or sample before them again."""
    is_in_gap = engine.memories[symbol].state[0]["gap_cause"] != codes.NO_GAP
    if clock is None or not is_in_gap or (engine.clock(symbol, "clock") or NEVER) >= clock:
        return
    # Its open labels have matured since, and are stored. The loss that it was given is now a gap.
    memory = engine.memories[symbol] = copy_without_labels(engine.memories[symbol])
    state, every = memory.state[0], engine.spec.sampling.every
    state["latest"] = latest = engine.calendar.to_trading(clock)
    state["next_t0"] = (latest // every + 1) * every if every else FOREVER
    if state["clock"] == state["first_time"]:  # With no update behind it, it begins again.
        state["clock"], state["pending"] = NEVER, False
    elif not every:
        state["pending"] = False  # or it might trigger a sample


class _Remade:
    """What window features need of the engine's past output, from a replay of every tick."""

    def __init__(self, engine: Engine, ledger: Ledger) -> None:
        self.samples: list[pa.Table] = []  # those that still wait
        self.corrections = corrections.Corrections()
        self._stored = Counter({name: own.samples for name, own in ledger.symbols.items()})
        engine.on_samples, engine.on_findings = self._take_samples, self._take_findings

    def _take_samples(self, samples: pa.Table) -> None:
        positions, symbols = from_text(samples["symbol"])
        for rows in rows_by_code(positions):
            symbol = symbols[positions[rows[0]]]
            if len(waiting := rows[max(self._stored[symbol], 0) :]):
                self.samples.append(samples.take(to_arrow(waiting)))
            self._stored[symbol] -= len(rows)

    def _take_findings(self, symbol: str, findings: Array) -> None:
        for table, kind in (("units", layout.NEW_UNITS), ("outliers", layout.OUTLIER)):
            own = findings[findings["kind"] == kind]
            symbols = to_text(np.zeros(len(own)), [symbol])
            columns = {"time": own["time"], corrections.TABLES[table]: own["number"]}
            rows = {name: to_arrow(values) for name, values in columns.items()}
            self.corrections.add(table, make_table(rows | {"symbol": symbols}))
