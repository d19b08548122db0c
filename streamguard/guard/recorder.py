"""Admitted ticks go through the engine; they, and what it makes of them, go to the store."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TIME,
    Array,
    concat,
    from_text,
    make_table,
    to_arrow,
    to_mask,
    to_numpy,
    to_text,
    with_columns,
)
from streamguard.core.times import Duration
from streamguard.engine import layout
from streamguard.engine.book_builder import BookBuilder
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import Span, by_symbol
from streamguard.engine.layout import DEPTH_COLUMNS, NEVER, Feed, Memory
from streamguard.guard import adjustments, external_values
from streamguard.guard.folds import count_rows
from streamguard.guard.serving import FeatureServer
from streamguard.guard.waiting_samples import WaitingSamples
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store import corrections
from streamguard.store.head import Segment
from streamguard.store.ledger import (
    LISTED_MOVES,
    SUGGESTED_GAPS,
    FoldLedger,
    Ledger,
    Schedule,
    SymbolLedger,
    WaitingLedger,
)
from streamguard.store.segments import read_segment
from streamguard.store.staging import Stager
from streamguard.ticks import codes
from streamguard.ticks.batches import losses

_SUGGESTED_GAP_LENGTHS = np.array([Duration(text) for text in SUGGESTED_GAPS])
# For each table: the kind of finding that it keeps, and where its columns come from.
_FINDINGS = {
    "outliers": (layout.OUTLIER, {"price": "number", "size": "size"}),
    "units": (layout.NEW_UNITS, {"scale": "number"}),
    "unexplained": (layout.UNEXPLAINED, {"factor": "number"}),
}


@dataclass
class Shard:
    """Some symbols' state, on its way to a worker and back."""

    ledger: Ledger
    memories: dict[str, Memory]
    book_builder: BookBuilder
    segments: list[Segment] = field(default_factory=list)


class Recorder:
    def __init__(self, stager: Stager, spec: Spec, calendar: Calendar, ledger: Ledger) -> None:
        self._stager, self._spec, self._calendar, self.ledger = stager, spec, calendar, ledger
        self.engine = Engine(spec, self.take_samples, self._record_gaps, calendar)
        self.engine.on_findings = self._record_findings
        self.book_builder = BookBuilder(spec)
        self._server: FeatureServer | None = None
        self.waiting: WaitingSamples | None = None

    @classmethod
    def of_shard(cls, stager: Stager, spec: Spec, calendar: Calendar, shard: Shard) -> "Recorder":
        recorder = cls(stager, spec, calendar, shard.ledger)
        recorder.engine.memories, recorder.book_builder = shard.memories, shard.book_builder
        if spec.features.keys() - spec.kernel_features.keys():
            # These features may read any symbol, so `merge` adds them once all shards are in.
            recorder.engine.on_samples = partial(stager.stage, "waiting")
        return recorder

    def restore_books(self, saved: Iterable[pa.Table]) -> None:
        self.book_builder = BookBuilder(self._spec)
        for rows in saved:
            self.book_builder.restore(rows.drop_columns("snapshot"))

    def split_off(self, owns: Callable[[str], bool]) -> Shard:
        ledger = self.ledger
        own = {name: symbol for name, symbol in ledger.symbols.items() if owns(name)}
        return Shard(
            Ledger(
                own,
                folds=FoldLedger(Schedule(ledger.folds.schedule.next_cutoff)),
                waiting=WaitingLedger(
                    values_closed=ledger.waiting.values_closed, stops=ledger.waiting.stops
                ),
            ),
            {name: memory for name, memory in self.engine.memories.items() if name in own},
            self.book_builder.split_off(own),
        )

    def merge(self, shards: Iterable[Shard]) -> None:
        """Take in what workers have recorded, and add the features that they could not."""
        unfinished: list[Segment] = []
        for shard in shards:
            self.ledger.symbols |= shard.ledger.symbols
            ours, theirs = self.ledger.folds.schedule, shard.ledger.folds.schedule
            ours.entering = dict(Counter(ours.entering) + Counter(theirs.entering))
            ours.leaving = dict(Counter(ours.leaving) + Counter(theirs.leaving))
            self.engine.memories |= shard.memories
            self.book_builder.merge(shard.book_builder)
            unfinished += [each for each in shard.segments if each.table == "waiting"]
            self._stager.adopt([each for each in shard.segments if each.table != "waiting"])
        if self.waiting is not None:
            self.waiting.note_store()
            self.waiting.windows.read_corrections()
            self.waiting.windows.read_gaps()
        for segment in unfinished:
            self.take_samples(read_segment(self._stager.root, segment).drop_columns("snapshot"))
            self.complete()
            (self._stager.root / segment.path).unlink()

    def start_serving(self, marks: bool) -> None:
        self._server = FeatureServer(self.engine, marks)

    def replaced_tables(self) -> dict[str, list[pa.Table]]:
        """What each commit saves afresh."""
        return {
            "open_labels": [self.engine.open_labels()],
            "books": self.book_builder.saved(),
            "waiting": self.waiting.matured.tables if self.waiting else [],
        }

    def complete(self) -> None:
        """Store the samples that were waiting for inputs which have now come."""
        if (waiting := self.waiting) is not None:
            for samples in waiting.take_matured():
                self._store_samples(samples)

    def give_up_waiting(self) -> None:
        """Let samples go on without the symbols that have stopped. For a commit or for serving."""
        for symbol, since in (self.waiting.stopped.give_up() if self.waiting else {}).items():
            # No quote may ever come to settle its last trades, so they are judged now.
            if (self.ledger.symbols[symbol].latest_trade or NEVER) >= since:
                until = self.ledger.waiting.stops[symbol].until
                self.engine.peek(symbol, until)
                if (found := self.engine.found_ahead.get(symbol)) is not None:
                    is_new = (since <= found["time"]) & (found["time"] < until)
                    self._store_findings(symbol, found[is_new & (found["kind"] == layout.OUTLIER)])

    def served(self) -> pa.Table | None:
        """The samples that the live model has not had, once they have all their features."""
        fresh = self._server.collect(self.ledger.clocks()) if self._server else None
        if (waiting := self.waiting) is None:
            return fresh
        waiting.stopped.is_live = True
        self.give_up_waiting()
        ahead = waiting.windows.corrections.ahead
        for symbol, found in self.engine.found_ahead.items():
            unsettled = found[found["time"] >= (self.engine.clock(symbol) or NEVER)]
            for table in corrections.TABLES:
                own = unsettled[unsettled["kind"] == _FINDINGS[table][0]]
                ahead[table, symbol] = own[["time", "number"]].tolist()
        if fresh is not None and self.ledger.waiting.failure is None:
            waiting.served.add(fresh)
        done = waiting.complete(waiting.served)
        ahead.clear()
        marks = self._server.marks if self._server else ()
        return concat(done).select(["symbol", "t0", *self._spec.features, *marks]) if done else None

    def record(self, ticks: pa.Table, spans: list[Span]) -> None:
        """Take ticks as `by_symbol` gives them."""
        if "factor" in ticks.column_names:
            ticks, spans = by_symbol(adjustments.note_new(ticks, self.ledger))
        ticks, spans = self.book_builder.assemble(ticks, spans)
        if len(ticks) == 0:
            return
        feed = self.engine.feed(ticks)
        ledgers = [self.ledger.symbols.setdefault(span[0], SymbolLedger()) for span in spans]
        received = to_numpy(ticks["recv_time"])
        if self.waiting is not None:
            self.waiting.stopped.is_live |= "arrival_time" in ticks.column_names
            self.waiting.stopped.mark_behind(feed, received, spans)
        self.engine.run(feed, spans)
        seq = np.arange(len(ticks))
        for ledger, (_, start, stop) in zip(ledgers, spans, strict=True):
            seq[start:stop] += ledger.ticks + 1 - start
            if DEPTH_COLUMNS[0] in ticks.column_names and not ledger.has_depth:
                ledger.has_depth = ticks[DEPTH_COLUMNS[0]][start:stop].null_count < stop - start
        feed = feed._replace(time=self.engine.wall_times(feed, received))
        if feed.kind.any():
            external_values.place(ticks, feed.time, feed.reason, self.ledger)
        self._count(feed, received, spans, ledgers)
        if self._server is not None:
            self._server.note_ticks(feed, spans)
        moved = feed.time != received
        stored = with_columns(
            ticks,
            time=to_arrow(feed.time, TIME),
            recv_time=to_arrow(received, TIME, moved),
            seq=to_arrow(seq),
            reason=to_arrow(feed.reason, valid=feed.reason != codes.ACCEPTED),
        )
        self._stager.stage("ticks", stored)
        if self.waiting is not None:
            self.waiting.note_ticks(stored, spans)
            self.complete()
            self.waiting.forget_ticks(spans)

    def _count(
        self, feed: Feed, received: Array, spans: list[Span], ledgers: list[SymbolLedger]
    ) -> None:
        only_quotes, any_ignored = not feed.kind.any(), feed.reason.any()
        for ledger, (symbol, start, stop) in zip(ledgers, spans, strict=True):
            state = self.engine.memories[symbol].state[0]
            ledger.ticks += stop - start
            ledger.clock = self.engine.clock(symbol)
            ledger.open_labels = int(state["label_tail"] - state["label_head"])
            ledger.skipped_samples = int(state["skipped"])
            kinds, reasons = feed.kind[start:stop], feed.reason[start:stop]
            if only_quotes:
                ledger.quotes += stop - start
            else:
                is_trade = kinds == codes.TRADE
                is_late = (kinds == codes.ADJUSTMENT) & (reasons == codes.LATE)
                ledger.late_adjustments += int(np.count_nonzero(is_late))
                ledger.quotes += int(np.count_nonzero(kinds == codes.QUOTE))
                ledger.values += int(np.count_nonzero(kinds == codes.VALUE))
                ledger.trades += int(np.count_nonzero(is_trade))
                accepted = is_trade & (reasons == codes.ACCEPTED)
                delay = feed.time[start:stop] - received[start:stop]
                ledger.delayed_trades += int(
                    np.count_nonzero(accepted & (delay > self._spec.max_lateness))
                )
                latest = int(np.where(accepted, feed.time[start:stop], NEVER).max())
                if latest != NEVER:
                    ledger.latest_trade = max(latest, ledger.latest_trade or latest)
            if any_ignored:
                for reason, count in zip(codes.REASONS, np.bincount(reasons), strict=False):
                    if reason and count:
                        _add(ledger.ignored, reason, int(count))

    def take_samples(self, samples: pa.Table) -> None:
        if self._server is not None:
            self._server.note_matured(samples)
        if self.waiting is not None:
            self.waiting.matured.add(samples)
        else:
            self._store_samples(samples)

    def _store_samples(self, samples: pa.Table) -> None:
        if "t1" not in samples.column_names:  # Read back, and all censored.
            nothing = {
                "t1": pa.nulls(len(samples), TIME),
                "uniqueness": pa.nulls(len(samples), "f8"),
            }
            samples = with_columns(samples, **nothing)
        positions, symbols = from_text(samples["symbol"])
        totals = zip(
            symbols,
            np.bincount(positions).tolist(),
            np.bincount(positions, to_mask(samples["t1"].is_null())).tolist(),
            np.bincount(positions, to_numpy(samples["uniqueness"])).tolist(),
            strict=False,
        )
        for symbol, count, censored, uniqueness in totals:
            ledger = self.ledger.symbols[symbol]
            ledger.samples += count
            ledger.censored += int(censored)
            ledger.uniqueness += uniqueness
        count_rows(self._spec, self._calendar, self.ledger.folds.schedule, samples)
        self._stager.stage("samples", samples)

    def _record_findings(self, symbol: str, findings: Array) -> None:
        if stop := self.ledger.waiting.stops.get(symbol):  # `give_up_waiting` has stored these.
            findings = findings[
                (findings["kind"] != layout.OUTLIER) | (findings["time"] >= stop.until)
            ]
        self._store_findings(symbol, findings)

    def _store_findings(self, symbol: str, findings: Array) -> None:
        ledger = self.ledger.symbols[symbol]
        for table, (kind, columns) in _FINDINGS.items():
            if len(own := findings[findings["kind"] == kind]) == 0:
                continue
            if kind == layout.UNEXPLAINED:  # So that it can be given beside one that is stored.
                own["time"] -= np.isin(own["time"], [time for time, _ in ledger.adjustments])
            place = {"symbol": to_text(np.zeros(len(own)), [symbol])}
            place["time"] = to_arrow(own["time"], TIME)
            rows = make_table(place | {name: to_arrow(own[f]) for name, f in columns.items()})
            self._stager.stage(table, rows)
            if self.waiting is not None and table in corrections.TABLES:
                self.waiting.windows.corrections.add(table, rows)
            if kind == layout.OUTLIER:
                ledger.outliers += len(own)
            elif kind == layout.UNEXPLAINED:
                room = LISTED_MOVES - len(ledger.unexplained)
                ledger.unexplained += own[["time", "number"]][:room].tolist()

    def _record_gaps(self, gaps: pa.Table) -> None:
        lengths = to_numpy(gaps["end_time"]) - to_numpy(gaps["start_time"])
        spanned_by = np.searchsorted(_SUGGESTED_GAP_LENGTHS[:-1], lengths).tolist()
        columns = (gaps["symbol"].to_pylist(), gaps["cause"].to_pylist(), spanned_by)
        for symbol, cause, position in zip(*columns, strict=True):
            _add(self.ledger.symbols[symbol].gaps, cause, 1)
            if cause == "silence":
                _add(self.ledger.symbols[symbol].silences, SUGGESTED_GAPS[position], 1)
        if self._server is not None:
            self._server.note_gaps(gaps)
        if self.waiting is not None:
            self.waiting.windows.add_gaps(gaps)
        self._stager.stage("gaps", gaps)


def _add(counts: dict[str, int], key: str, count: int) -> None:
    counts[key] = counts.get(key, 0) + count


def load_kernels() -> None:
    """Compile or load them now, so that the first tick need not wait for that."""
    ticks, spans = by_symbol(losses(["a", "b"], 0))
    engine = Engine(Spec())
    engine.run(engine.feed(ticks), spans)
