"""The one way in. Pushes, files, rebuilds and live messages all go through `Ingress.admit`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import time_ns
from typing import Any

import pyarrow as pa

from streamguard.core.arrow import concat, from_text
from streamguard.core.errors import FeatureError, InputError, option
from streamguard.core.times import format_time, parse_time
from streamguard.engine.grouping import by_symbol
from streamguard.guard import adjustments, admission, stopped_symbols
from streamguard.guard.admission import Way
from streamguard.guard.external_values import refuse_late
from streamguard.guard.folds import clear_folds, is_fold_due
from streamguard.guard.recorder import Shard
from streamguard.guard.recovery import resume
from streamguard.spec.custom import require_code
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger, SymbolLedger
from streamguard.store.writer import Writer
from streamguard.ticks.batches import BATCH_ROWS, losses, symbols_in
from streamguard.ticks.fields import is_name

_WAITING_TABLES = 512
_LEVELS_AT_ONCE = 5 * BATCH_ROWS  # Each quote is given the best levels of its book.


class Ingress:
    """Holds a store's lock and the engine's state. `guard.open_ingress` makes one."""

    def __init__(self, root: Path, spec: Spec | None, unattended: bool, loading: bool) -> None:
        self.writer = Writer(root, spec, loading)
        self.spec = self.writer.spec
        self._unattended, self._closed = unattended, False
        self._on_features: Callable[[pa.Table], None] | None = None
        self._marks_rows = self._is_attempt = False
        self.heard: set[str] = set()  # For health: symbols with live prices, stored or not.
        with self.closing_on_failure():
            if not unattended:
                require_code(self.spec.code_hashes)
            self._return_to_last_commit()
        # A feature that failed before may work now.
        self._dirty = self.writer.is_outdated or self.ledger.waiting.failure is not None

    def _return_to_last_commit(self) -> None:
        self.writer.discard()
        self._recorder, self._checkpoints = resume(self.writer)
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        self._refold_after: int | None = None
        self._refolded: set[str] = set()
        self._dirty = False

    @property
    def ledger(self) -> Ledger:
        return self._recorder.ledger

    def admit(self, ticks: pa.Table, way: Way) -> None:
        """Take ticks that a `TickReader` has read: all of them, or none and an error."""
        if len(ticks):
            self.check(ticks, way)
            self._append(admission.prepared(ticks, way, self.spec, self.ledger.sources))

    def check(self, ticks: pa.Table, way: Way) -> None:
        """The refusals of `admit`, for ticks that it is to get later or that go to shards."""
        self._require_open()
        ledger = self.ledger
        admission.require_room(ledger, ticks)
        for pair in admission.twins(ledger, ticks) if way.history != "take" else ():
            self.drain()
            admission.refuse_split_symbol(ledger, ticks, pair)
        if way.history in ("refuse", "refold") and {"value", "factor"} & set(ticks.column_names):
            self.drain()
            refuse_late(ticks, ledger)
            adjustments.refuse_late(ticks, ledger, "`streamguard rebuild` takes it in from a file")
        if way.history in ("refuse", "refold"):  # A feed that only lags gets `late` instead.
            advice = "Push them with the others, or take them in with `streamguard rebuild`"
            stopped_symbols.refuse_behind(ticks, ledger, advice, self.spec.max_lag)
        if way.history == "refuse":
            advice = f"Give {option('refold', True)} to clear those cutoffs again under new numbers"
            admission.refuse_behind_folds(ledger, ticks, advice, allowed=self._refolded)
        elif way.history == "refold":
            for symbol, start in admission.starts_behind_folds(ledger, ticks).items():
                self._refold(symbol, max(start, ledger.clock_of(symbol) or start))
        elif way.history == "note":
            for symbol in admission.starts_behind_folds(ledger, ticks):
                own = ledger.symbols.setdefault(symbol, SymbolLedger())
                if own.ticks == 0 and own.heartbeat is None:  # Else those folds name it as behind.
                    own.missed_folds = ledger.folds.count

    def _refold(self, symbol: str, start: int) -> None:
        if start < (self.ledger.folds.last_cutoff or 0):
            self._refold_after = min(start, self._refold_after or start)
        self._refolded.add(symbol)

    def _append(self, ticks: pa.Table) -> None:
        """Small tables wait, to share one run of the engine."""
        if not self.ledger.symbols.keys() >= set(from_text(ticks["symbol"])[1]):
            for symbol in symbols_in(ticks):
                self.ledger.symbols.setdefault(symbol, SymbolLedger())
        self._dirty = True
        self._waiting.append(ticks)
        self._waiting_rows += len(ticks)
        if self._waiting_rows >= BATCH_ROWS or len(self._waiting) >= _WAITING_TABLES:
            self.drain()

    def drain(self) -> None:
        """Run the engine on the ticks that are waiting."""
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        if waiting:
            with self.closing_on_failure():
                ticks = concat(waiting)
                rows = BATCH_ROWS
                if self._recorder.book_builder.may_add_levels(ticks):
                    rows = min(rows, _LEVELS_AT_ONCE // self.spec.book_depth)
                step = len(ticks) if len(ticks) < 2 * rows else rows
                for start in range(0, len(ticks), step or 1):
                    self._recorder.record(*by_symbol(ticks.slice(start, step)))

    def heartbeat(self, time: Any, symbols: Iterable[str], now: int | None = None) -> None:
        self._require_open()
        promised, names = parse_time(time), _as_names(symbols)
        if promised > (now or time_ns()) + self.spec.max_skew:
            raise InputError(f"the heartbeat {format_time(promised)} is in the future")
        for name in names:
            if not (isinstance(name, str) and is_name(name)):
                raise InputError(f"{name!r} is not a symbol")
        admission.require_symbols(self.ledger, names)
        for name in names:
            own = self.ledger.symbols.setdefault(name, SymbolLedger())
            own.heartbeat = max(promised, own.heartbeat or promised)

    def report_gap(self, symbols: Iterable[str], lost: int = 0, now: int | None = None) -> None:
        self._require_open()
        if known := [symbol for symbol in _as_names(symbols) if symbol in self.ledger.symbols]:
            self._append(losses(known, now or time_ns(), lost))

    def split_off(self, owns: Callable[[str], bool]) -> Shard:
        """The state of some symbols, for another process to go on from."""
        self.drain()
        return self._recorder.split_off(owns)

    def merge(self, shards: Iterable[Shard]) -> None:
        self._dirty = True
        self._recorder.merge(shards)

    def restore_books(self, saved: Iterable[pa.Table]) -> None:
        """Go on from another store's order books, which its stored quotes do not show whole."""
        self.drain()
        self._recorder.restore_books(saved)

    @property
    def broken_books(self) -> set[str]:
        """The symbols whose order book waits for a snapshot."""
        return self._recorder.book_builder.broken

    def last_accepted(self, symbol: str) -> int | None:
        """The time of the last tick that gave the symbol a price."""
        return self._recorder.engine.clock(symbol, "clock")

    @property
    def has_changes(self) -> bool:
        return self._dirty or self.ledger != self.writer.head.ledger()

    def has_news(self) -> bool:
        """Whether a commit would show readers more ticks, or clear a fold."""
        self.drain()
        ledger, committed = self.ledger, self.writer.head.ledger()
        counts = [(each.ticks, each.inbox.rejected) for each in (ledger, committed)]
        return counts[0] != counts[1] or is_fold_due(self.spec, ledger)

    def commit(self, *, quietly: bool = False) -> int:
        """Returns the snapshot. It raises after it for a failing feature, unless `quietly`."""
        self._require_open()
        if self.has_changes:
            self.drain()
            with self.closing_on_failure():
                self._recorder.give_up_waiting()
                self._recorder.complete()
                clear_folds(self.writer, self.ledger, self._refold_after)
                self.writer.commit(self.ledger, self._recorder.replaced_tables())
                self._refold_after, self._refolded, self._dirty = None, set(), False
                self._checkpoints.save(only_if_due=True)
            if not quietly:
                self._raise_failure("Its ticks are stored, and their samples wait")
        return self.writer.head.commit.snapshot

    def _raise_failure(self, consequence: str) -> None:
        if self.ledger.waiting.failure is not None and not self._unattended:
            raise FeatureError(f"{self.ledger.waiting.failure}. {consequence}")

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
                with self.closing_on_failure():
                    self._return_to_last_commit()
            raise
        self._dirty = True
        self.commit()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block or the engine fails, go back to the last commit and stay open."""
        self._is_attempt = True
        try:
            yield
            self.drain()
        except BaseException:
            self._is_attempt = False
            with self.closing_on_failure():
                self._return_to_last_commit()
            raise
        self._is_attempt = False

    def start_serving(self, on_features: Callable[[pa.Table], None], marks: bool = False) -> None:
        """Serve the samples from here on, with `serving.MARKS` after their features if asked."""
        self._on_features, self._marks_rows = on_features, marks
        self.restart_serving()

    def restart_serving(self) -> None:
        """Serve no sample that is already taken."""
        if self._on_features is not None:
            self._recorder.start_serving(self._marks_rows)

    def serve(self) -> None:
        """Hand `on_features` the samples whose `t0` has been passed since the last call."""
        if self._on_features is not None:
            self.drain()
            if (fresh := self._recorder.served()) is not None:
                self._on_features(fresh)

    def close(self, *, keep_empty: bool = True) -> None:
        """Commit, and release the store."""
        if not self._closed:
            with self.closing_on_failure():
                self._dirty |= self.writer.finish_compaction()
                self.commit()
                self._checkpoints.save()
            self._closed = True
            self.writer.close(undo_creation=not keep_empty)

    def abandon(self) -> None:
        """Release the store, and drop what has not been committed."""
        if not self._closed:
            self._closed = True
            self.writer.close()

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("this guard is closed. Open the store again with sg.Guard")

    @contextmanager
    def closing_on_failure(self) -> Iterator[None]:
        """A step that stops half way leaves a state that must never be committed."""
        try:
            yield
        except BaseException:
            if not self._is_attempt:
                self.abandon()
            raise


def _as_names(symbols: Iterable[str]) -> list[str]:
    return [symbols] if isinstance(symbols, str) else list(dict.fromkeys(symbols))
