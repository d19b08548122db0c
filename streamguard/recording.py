"""Admitted ticks go through the engine; they, and what it makes of them, go to the store."""

import numpy as np
import pyarrow as pa

from streamguard import codes
from streamguard.columns import TIME, from_text, present, to_arrow, to_mask, to_numpy, with_columns
from streamguard.engine import boundaries
from streamguard.engine.books import new_book
from streamguard.engine.compiling import SOURCES_HASH
from streamguard.engine.driver import Engine, Span, make_feed
from streamguard.engine.grouping import by_symbol
from streamguard.engine.layout import NEVER, Book, Feed
from streamguard.engine.serving import Server
from streamguard.ledger import SUGGESTED_GAPS, SymbolLedger
from streamguard.store import checkpoint
from streamguard.store.history import as_received
from streamguard.store.segments import read_table
from streamguard.store.writer import Writer
from streamguard.times import Duration

_SUGGESTED_GAP_LENGTHS = np.array([Duration(text) for text in SUGGESTED_GAPS])


class Recorder:
    def __init__(self, writer: Writer) -> None:
        """Bring an engine to the state of the store's last commit."""
        self._writer = writer
        self.ledger = writer.head.ledger()
        self.engine = Engine(writer.spec)
        self.server: Server | None = None
        template = new_book(len(writer.spec.features))
        self._saved, books = checkpoint.load(writer.root, writer.head, SOURCES_HASH, template)
        self.engine.books = {symbol: Book(*arrays) for symbol, arrays in books.items()}
        for stored in read_table(writer.root, writer.head, "ticks", self._saved):
            ticks, spans = by_symbol(as_received(stored))
            self.engine.run(make_feed(ticks), spans)
        self.engine.on_samples = self._record_samples
        self.engine.on_gaps = self._record_gaps

    def save_checkpoint(self) -> None:
        """Call only straight after a commit, when the engine holds just what the store does."""
        head = self._writer.head
        if head.commit.snapshot != self._saved:
            checkpoint.save(self._writer.root, head, SOURCES_HASH, dict(self.engine.books))
            self._saved = head.commit.snapshot

    def record(self, ticks: pa.Table, spans: list[Span]) -> None:
        """Take ticks as `by_symbol` gives them."""
        feed = make_feed(ticks)
        ledgers = [self.ledger.symbols.setdefault(span[0], SymbolLedger()) for span in spans]
        self.engine.run(feed, spans)
        seq = np.arange(len(ticks))
        for ledger, (_, start, stop) in zip(ledgers, spans, strict=True):
            seq[start:stop] += ledger.ticks + 1 - start
        self._count(feed, spans, ledgers)
        received = to_numpy(ticks["recv_time"])
        moved = feed.time != received
        stored = with_columns(
            ticks,
            time=to_arrow(feed.time, TIME),
            recv_time=to_arrow(received, TIME, moved),
            seq=to_arrow(seq),
            reason=to_arrow(feed.reason, valid=feed.reason != codes.ACCEPTED),
        )
        self._writer.stage("ticks", stored)

    def _count(self, feed: Feed, spans: list[Span], ledgers: list[SymbolLedger]) -> None:
        only_quotes, any_ignored = not feed.kind.any(), feed.reason.any()
        for ledger, (symbol, start, stop) in zip(ledgers, spans, strict=True):
            state = self.engine.books[symbol].state[0]
            ledger.ticks += stop - start
            ledger.clock = self.engine.clock(symbol)
            ledger.open_labels = int(state["label_tail"] - state["label_head"])
            ledger.skipped_samples = int(state["skipped"])
            kinds, reasons = feed.kind[start:stop], feed.reason[start:stop]
            if only_quotes:
                ledger.quotes += stop - start
            else:
                is_trade = kinds == codes.TRADE
                ledger.quotes += int(np.count_nonzero(kinds == codes.QUOTE))
                ledger.trades += int(np.count_nonzero(is_trade))
                accepted = is_trade & (reasons == codes.ACCEPTED)
                latest = int(np.where(accepted, feed.time[start:stop], NEVER).max())
                if latest != NEVER:
                    ledger.latest_trade = max(latest, ledger.latest_trade or latest)
            if any_ignored:
                for reason, count in zip(codes.REASONS, np.bincount(reasons), strict=False):
                    if reason and count:
                        _add(ledger.ignored, reason, int(count))

    def _record_samples(self, samples: pa.Table) -> None:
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
        if self.server is not None:
            self.server.note_matured(samples)
        self.schedule(samples)
        self._writer.stage("samples", samples)

    def schedule(self, samples: pa.Table) -> None:
        """Count the uncensored samples into the folds to come."""
        if "t1" in samples.column_names:
            usable = present(samples["t1"])
            t0, known_time = (to_numpy(samples[name])[usable] for name in ("t0", "known_time"))
            boundaries.count_rows(self._writer.spec, self.ledger.schedule, t0, known_time)

    def _record_gaps(self, gaps: pa.Table) -> None:
        lengths = to_numpy(gaps["end_time"]) - to_numpy(gaps["start_time"])
        spanned_by = np.searchsorted(_SUGGESTED_GAP_LENGTHS[:-1], lengths).tolist()
        columns = (gaps["symbol"].to_pylist(), gaps["cause"].to_pylist(), spanned_by)
        for symbol, cause, position in zip(*columns, strict=True):
            _add(self.ledger.symbols[symbol].gaps, cause, 1)
            if cause == "silence":
                _add(self.ledger.silences, SUGGESTED_GAPS[position], 1)
        self._writer.stage("gaps", gaps)


def _add(counts: dict[str, int], key: str, count: int) -> None:
    counts[key] = counts.get(key, 0) + count
