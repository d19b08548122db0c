"""Bringing a recorder to the state of a store's last commit, and saving time for the next."""

from streamguard.completing import Completer
from streamguard.engine.books import new_book
from streamguard.engine.compiling import SOURCES_HASH
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import Book
from streamguard.recording import Recorder
from streamguard.store import checkpoint
from streamguard.store.history import as_received
from streamguard.store.segments import read_table
from streamguard.store.tape import Tape
from streamguard.store.writer import Writer


def resume(writer: Writer) -> tuple[Recorder, int]:
    """The recorder, and the snapshot of the checkpoint that it started from."""
    root, head, spec = writer.root, writer.head, writer.spec
    saved, books = checkpoint.load(root, head, SOURCES_HASH, new_book(len(spec.kernel_features)))
    silent = Engine(spec, calendar=writer.calendar)  # What these ticks gave is already stored.
    silent.books = {symbol: Book(*arrays) for symbol, arrays in books.items()}
    for stored in read_table(root, head, "ticks", saved):
        ticks, spans = by_symbol(as_received(stored))
        silent.run(silent.feed(ticks), spans)
    recorder = Recorder(writer, spec, writer.calendar, head.ledger())
    recorder.engine.books = silent.books
    for rows in read_table(root, head, "books"):
        recorder.assembler.restore(rows.drop_columns("snapshot"))
    if spec.features.keys() - spec.kernel_features.keys():
        tape = Tape(root, spec, lambda: writer.head.segments + writer.written())
        recorder.completer = Completer(spec, writer.calendar, recorder.ledger, tape)
        for rows in read_table(root, head, "waiting"):
            recorder.completer.matured.add(rows.drop_columns("snapshot"))
    return recorder, saved


def save_checkpoint(writer: Writer, recorder: Recorder) -> None:
    """Call only straight after a commit, when the engine holds just what the store does."""
    checkpoint.save(writer.root, writer.head, SOURCES_HASH, dict(recorder.engine.books))
