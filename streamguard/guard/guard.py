"""Ticks → engine → store. Every way in goes through the guard."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, time_ns
from types import TracebackType
from typing import Any

import pyarrow as pa

from streamguard.core.arrow import as_arrow, concat, from_text
from streamguard.core.errors import FeatureError, InputError
from streamguard.core.limits import MAX_SOURCES, MAX_SYMBOLS
from streamguard.core.times import format_time, parse_time
from streamguard.engine.grouping import Span, by_symbol
from streamguard.guard.admission import mark_future, refuse_behind_folds, starts_behind_folds
from streamguard.guard.external_values import refuse_late
from streamguard.guard.folds import clear_folds
from streamguard.guard.inbox import recover
from streamguard.guard.recovery import resume, save_checkpoint
from streamguard.guard.sequence_numbers import sequence
from streamguard.guard.serving import FeatureServer
from streamguard.spec.custom import require_code
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger, SymbolLedger
from streamguard.store.writer import Writer
from streamguard.ticks.batches import BATCH_ROWS, in_time_order, losses, symbols_in
from streamguard.ticks.fields import is_name
from streamguard.ticks.reader import TickReader

_REFOLD_ADVICE = (
    "Use --refold (refold=True in Python) to clear those cutoffs again under new numbers"
)
_WAITING_TABLES = 512
# A restart replays the ticks since the last checkpoint, so these bound its time.
_CHECKPOINT_SECONDS, _CHECKPOINT_TICKS = 20.0, 2_000_000


class Guard:
    """The one writer of a store. What it is given becomes durable and visible at `commit`."""

    def __init__(
        self,
        store: str | os.PathLike[str],
        spec: Spec | None = None,
        *,
        on_features: Callable[[pa.Table], None] | None = None,
        unattended: bool = False,
        _loading: bool = False,
    ) -> None:
        """Open the store, or make it with `spec` (else the default one) if there is none.

        `on_features` is given each sample's symbol, `t0` and features as soon as a quote or a
        heartbeat passes its `t0`. When a custom feature fails, ticks are still stored and their
        samples wait; `commit` then raises, unless the guard is `unattended`.
        """
        if not isinstance(spec, Spec | None):
            raise InputError(f"spec must be a Spec, such as sg.Spec.load({spec!r})")
        self.writer = Writer(Path(store), spec, _loading)
        self.spec = self.writer.spec
        self._closed = False
        self._checkpointed_at = monotonic(), 0
        self._on_features, self._unattended = on_features, True
        with self._closing_on_failure():
            if not unattended:
                require_code(self.spec.code_hashes)
            self._return_to_last_commit()
            recover(self)
            self.changed |= self.writer.needs_catalog
            self.changed |= self.ledger.failure is not None  # The feature may work now.
            self.commit()
        self._unattended = unattended
        self.start_serving()

    def _return_to_last_commit(self) -> None:
        self.writer.discard()
        self.recorder, self._checkpointed = resume(self.writer)
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        self._refold_after: int | None = None
        self._refolded: set[str] = set()
        self.changed = False

    @property
    def ledger(self) -> Ledger:
        return self.recorder.ledger

    def push(self, ticks: Any, *, refold: bool = False) -> None:
        """Take plain ticks as Arrow, pandas or Polars: all of them, or none and an error.

        `refold` clears again the folds whose cutoff these ticks come before.
        """
        self._require_open()
        table = as_arrow(ticks)
        if len(table):
            plain = mark_future(TickReader(time_unit="ns").read(table), self.spec)
            self.require_room(plain)
            self.check_folds(plain, refold)
            self.append(in_time_order(sequence(plain, self.ledger.sources)))
            self.serve()

    def heartbeat(self, time: Any, symbols: Iterable[str]) -> None:
        """Promise that every tick of these symbols before `time` has been pushed."""
        self.note_heartbeat(time, symbols)
        self.serve()

    def note_heartbeat(self, time: Any, symbols: Iterable[str]) -> None:
        self._require_open()
        promised = parse_time(time)
        if promised > time_ns() + self.spec.max_skew:
            raise InputError(f"the heartbeat {format_time(promised)} is in the future")
        for ledger in self._ledgers_of(symbols).values():
            if ledger.heartbeat is None or promised > ledger.heartbeat:
                ledger.heartbeat = promised
                self.changed = True

    def report_gap(self, symbols: Iterable[str], lost: int = 0) -> None:
        """Record that ticks of these symbols went missing here. Their open labels are censored."""
        self._require_open()
        if known := [symbol for symbol in _as_names(symbols) if symbol in self.ledger.symbols]:
            self.append(losses(known, time_ns(), lost))

    def commit(self) -> int:
        """Make everything so far durable and visible, clear folds, and return the snapshot."""
        self._require_open()
        if self.changed:
            self.drain()
            with self._closing_on_failure():
                self.recorder.complete()
                clear_folds(self.writer, self.recorder, self._refold_after)
                self.writer.commit(self.ledger, self.recorder.replaced_tables())
                self._refold_after, self._refolded, self.changed = None, set(), False
                then, ticks = self._checkpointed_at
                if (
                    monotonic() - then > _CHECKPOINT_SECONDS
                    or self.ledger.ticks - ticks > _CHECKPOINT_TICKS
                ):
                    self._save_checkpoint()
            self._raise_failure("Its ticks are stored, and their samples wait")
        return self.writer.head.commit.snapshot

    def _save_checkpoint(self) -> None:
        if self._checkpointed != self.writer.head.commit.snapshot:
            save_checkpoint(self.writer, self.recorder)
            self._checkpointed = self.writer.head.commit.snapshot
        self._checkpointed_at = monotonic(), self.ledger.ticks

    def _raise_failure(self, consequence: str) -> None:
        if self.ledger.failure is not None and not self._unattended:
            raise FeatureError(f"{self.ledger.failure}. {consequence}")

    def close(self, *, keep_empty: bool = True) -> None:
        """Commit, and release the store."""
        if not self._closed:
            with self._closing_on_failure():
                self.changed |= self.writer.finish_compaction()
                self.commit()
                self._save_checkpoint()
            self._closed = True
            self.writer.close(undo_creation=not keep_empty)

    def __enter__(self) -> "Guard":
        return self

    def __exit__(self, kind: type | None, error: Any, trace: TracebackType | None) -> None:
        # Each push is whole, so those that came before an exception are kept.
        self.close()

    # The steps below are shared with `ingest`, `rebuild` and the live service.

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit what the block adds, or nothing of it."""
        self.commit()
        try:
            yield
            self.drain()
            self._raise_failure("Nothing was stored")
        except BaseException:
            if not self._closed:
                with self._closing_on_failure():
                    self._return_to_last_commit()
            raise
        self.commit()

    def require_room(self, ticks: pa.Table) -> None:
        if len(self.ledger.symbols) + len(from_text(ticks["symbol"])[1]) > MAX_SYMBOLS:
            _require_room("symbols", self.ledger.symbols, symbols_in(ticks), MAX_SYMBOLS)
        if "source" in ticks.column_names:
            _require_room(
                "sources", self.ledger.sources, from_text(ticks["source"])[1], MAX_SOURCES
            )

    def check_folds(self, ticks: pa.Table, refold: bool) -> None:
        """Refuse a new symbol's history behind cleared folds, or arrange to clear them again."""
        if "value" in ticks.column_names:
            self.drain()
            refuse_late(ticks, self.ledger)
        if not refold:
            refuse_behind_folds(self.ledger, ticks, _REFOLD_ADVICE, allowed=self._refolded)
            return
        for symbol, start in starts_behind_folds(self.ledger, ticks).items():
            clock = self.ledger.clock_of(symbol)
            start = start if clock is None else max(start, clock)
            if start < (self.ledger.last_cutoff or 0):
                earlier = self._refold_after
                self._refold_after = start if earlier is None else min(start, earlier)
            self._refolded.add(symbol)

    def append(self, ticks: pa.Table) -> None:
        """Take admitted ticks in their order. Small tables wait, to share one run of the engine."""
        for symbol in symbols_in(ticks):
            if symbol not in self.ledger.symbols:
                self.ledger.symbols[symbol] = SymbolLedger()
        self.changed = True
        self._waiting.append(ticks)
        self._waiting_rows += len(ticks)
        if self._waiting_rows >= BATCH_ROWS or len(self._waiting) >= _WAITING_TABLES:
            self.drain()

    def drain(self) -> None:
        """Run the engine on the ticks that are waiting."""
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        if waiting:
            with self._closing_on_failure():
                ticks = concat(waiting)
                for start in range(0, len(ticks), BATCH_ROWS):
                    self.record(*by_symbol(ticks.slice(start, BATCH_ROWS)))

    def abandon(self) -> None:
        """Release the store, and drop what has not been committed."""
        if not self._closed:
            self._closed = True
            self.writer.close()

    def start_serving(self) -> None:
        """Serve the samples from here on, and none that is already taken."""
        if self._on_features is not None:
            self.recorder.server = FeatureServer(self.recorder.engine)

    def serve(self) -> None:
        """Hand `on_features` the samples whose `t0` has been passed since the last call."""
        if self._on_features is not None and self.recorder.server is not None:
            self.drain()
            fresh = self.recorder.served()
            if fresh is not None:
                self._on_features(fresh)

    def record(self, ticks: pa.Table, spans: list[Span]) -> None:
        self.changed = True
        self.recorder.record(ticks, spans)

    def _ledgers_of(self, symbols: Iterable[str]) -> dict[str, SymbolLedger]:
        names = _as_names(symbols)
        for name in names:
            if not (isinstance(name, str) and is_name(name)):
                raise InputError(f"{name!r} is not a symbol")
        _require_room("symbols", self.ledger.symbols, names, MAX_SYMBOLS)
        return {name: self.ledger.symbols.setdefault(name, SymbolLedger()) for name in names}

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("this guard is closed. Open the store again with sg.Guard")

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """A step that stops half way leaves a state that must never be committed."""
        try:
            yield
        except BaseException:
            self.abandon()
            raise


def _require_room(what: str, known: dict[str, Any], names: list[str], limit: int) -> None:
    if len(known) + len(names) > limit and (count := len(known.keys() | set(names))) > limit:
        raise InputError(f"that would make {count:,} {what}, and a store takes {limit:,}")


def _as_names(symbols: Iterable[str]) -> list[str]:
    return [symbols] if isinstance(symbols, str) else list(dict.fromkeys(symbols))
