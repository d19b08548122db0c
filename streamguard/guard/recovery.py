"""Bringing a recorder to the state of a store's last commit, and saving time for the next."""

from streamguard.core.jit import SOURCES_HASH
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import Memory
from streamguard.engine.memory import new_memory
from streamguard.guard.recorder import Recorder
from streamguard.guard.waiting_samples import WaitingSamples
from streamguard.store import checkpoint
from streamguard.store.segments import read_table
from streamguard.store.stored_ticks import as_received
from streamguard.store.tick_windows import TickWindows
from streamguard.store.writer import Writer


def resume(writer: Writer) -> tuple[Recorder, int]:
    """The recorder, and the snapshot of the checkpoint that it started from."""
    root, head, spec = writer.root, writer.head, writer.spec
    saved, memories = checkpoint.load(
        root, head, SOURCES_HASH, new_memory(len(spec.kernel_features))
    )
    silent = Engine(spec, calendar=writer.calendar)  # What these ticks gave is already stored.
    silent.memories = {symbol: Memory(*arrays) for symbol, arrays in memories.items()}
    for stored in read_table(root, head, "ticks", saved):
        ticks, spans = by_symbol(as_received(stored))
        silent.run(silent.feed(ticks), spans)
    recorder = Recorder(writer, spec, writer.calendar, head.ledger())
    recorder.engine.memories = silent.memories
    recorder.restore_books(read_table(root, head, "books"))
    if spec.features.keys() - spec.kernel_features.keys():
        windows = TickWindows(root, spec, lambda: writer.head.segments + writer.written())
        recorder.waiting = WaitingSamples(spec, writer.calendar, recorder.ledger, windows)
        for rows in read_table(root, head, "waiting"):
            recorder.waiting.matured.add(rows.drop_columns("snapshot"))
    return recorder, saved


def save_checkpoint(writer: Writer, recorder: Recorder) -> None:
    """Call only straight after a commit, when the engine holds just what the store does."""
    checkpoint.save(writer.root, writer.head, SOURCES_HASH, dict(recorder.engine.memories))
