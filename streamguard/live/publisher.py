"""The collector's side: it stamps, numbers and batches ticks, and sees them safely to the guard."""

import asyncio
import logging
import secrets
import threading
import time as clock
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, as_arrow, make_table, to_arrow, to_text, with_columns
from streamguard.core.errors import InputError, option
from streamguard.core.limits import MAX_MESSAGE_BYTES
from streamguard.core.times import UNITS, parse_time
from streamguard.live import tick_rows
from streamguard.live.broker import Broker, topic
from streamguard.live.outbox import ENVELOPE_BYTES, MESSAGE_BYTES, Outbox
from streamguard.live.snapshot_requests import SnapshotRequests
from streamguard.live.tick_rows import TickRow, floats, require_name, update_number, whole_numbers
from streamguard.ticks import codes
from streamguard.ticks.batches import symbols_in, values
from streamguard.ticks.column_names import is_stamped
from streamguard.ticks.fields import side_of
from streamguard.ticks.incomplete_times import require_time_of_day
from streamguard.ticks.messages import as_plain
from streamguard.ticks.reader import TickReader

log = logging.getLogger("streamguard")
_BATCH_ROWS = 8192
_LINGER_SECONDS = 0.005
_CLOCK_STEP = 10 * UNITS["ms"]  # A clock that goes back by more makes a gap.


class Publisher:
    """Use it in `with` or `async with`. `quote`, `trade` and `book` never block.

    Up to `buffer` ticks are kept until the guard confirms them. `patience` is how many seconds
    `send`, `flush` and `close` wait for a guard that has stopped confirming.
    `on_snapshot_needed` is called with a symbol whose order book the guard needs whole.
    """

    def __init__(
        self,
        broker: str | Broker,
        source: str,
        *,
        buffer: int = 2_000_000,
        heartbeat: float = 1.0,
        patience: float = 30.0,
        topic_prefix: str = "ticks",
        run: str | None = None,
        message_bytes: int = MESSAGE_BYTES,
        on_snapshot_needed: Callable[[str], Any] | None = None,
    ) -> None:
        require_name(source)
        if buffer < 1 or heartbeat <= 0:
            raise InputError("a Publisher's buffer and heartbeat must be above 0")
        if not 2 * ENVELOPE_BYTES <= message_bytes <= MAX_MESSAGE_BYTES:
            span = f"{2 * ENVELOPE_BYTES:,} to {MAX_MESSAGE_BYTES:,}"
            raise InputError(f"{option('message_bytes')} takes {span}, not {message_bytes:,}")
        self._heartbeat_seconds, self._patience = heartbeat, patience
        self._lock = threading.Lock()
        self._rows: list[TickRow] = []
        self._symbols: set[str] = set()
        self._stamp = 0
        self._is_set_back = False  # The wall clock is behind `_stamp`.
        self._stamps_all = True  # Once a caller gives times, our clock promises nothing.
        self._promised: int | None = None
        self._probe_now = self._closed = False
        run = run or secrets.token_hex(8)
        self._snapshots = SnapshotRequests(on_snapshot_needed)
        names, limits = (source, run, topic(topic_prefix, source)), (buffer, message_bytes)
        self.outbox = Outbox(Broker.at(broker), *names, *limits, self._snapshots.ask)
        self._thread = threading.Thread(target=self._work, name="publisher", daemon=True)
        self._thread.start()

    def quote(
        self,
        symbol: str,
        bid: float | None,
        ask: float | None,
        bid_size: float | None = None,
        ask_size: float | None = None,
        *,
        last_update: int | None = None,
        event_time: Any = None,
        time: Any = None,
    ) -> None:
        """`last_update` is the venue's number for it, in the count of the symbol's book."""
        row = TickRow(symbol, *floats(bid, ask, bid_size, ask_size))
        row.last_update = update_number(last_update)
        self._add(row, event_time, time)

    def book(
        self,
        symbol: str,
        bids: Any,
        asks: Any,
        snapshot: bool = False,
        last_update: int | None = None,
        *,
        first_update: int | None = None,
        previous_update: int | None = None,
        event_time: Any = None,
        time: Any = None,
    ) -> None:
        """Levels of [price, size] that have changed, or with `snapshot` the whole book.

        A size of 0 removes a level. The venue's numbers let the guard see a lost change.
        """
        book = tick_rows.book_row(bids, asks)
        book.snapshot, book.first_update = bool(snapshot), update_number(first_update)
        book.previous_update = update_number(previous_update)
        row = TickRow(symbol, last_update=update_number(last_update), book=book)
        self._add(row, event_time, time)

    def trade(
        self,
        symbol: str,
        price: float,
        size: float | None,
        side: str | int | None = None,
        *,
        event_time: Any = None,
        time: Any = None,
    ) -> None:
        """`side` is "buy" or 1 where the buyer took liquidity, and "sell" or -1 otherwise."""
        if (sign := side_of("" if side is None else str(side))) is None:
            raise InputError(f"the side {side!r} is not buy, sell, 1, -1 or None")
        price, size = floats(price, size)
        self._add(TickRow(symbol, price=price, size=size, side=sign), event_time, time)

    def value(
        self,
        name: str,
        value: float | None,
        *,
        symbol: str | None = None,
        time: Any = None,
        known_at: Any = None,
    ) -> None:
        """An external value, for one symbol or for all. `time` is what it describes."""
        require_name(name)
        if symbol is not None:
            require_name(symbol)
        if isinstance(known_at, str) or type(known_at) is date:
            require_time_of_day(_word(str(known_at)).dictionary_decode())
        time, known_at = (None if each is None else parse_time(each) for each in (time, known_at))
        [number] = floats(value)
        columns = {
            "name": _word(name),
            "value": to_arrow(np.array([number], float), valid=np.array([number is not None])),
            "symbol": _word(symbol),
            "time": whole_numbers([time], TIME),
        }
        with self._lock:
            self._require_open()
            self._batch_rows()
            self._symbols.add(name)
            self._stamps_all &= known_at is None
            known = whole_numbers([self._now() if known_at is None else known_at], TIME)
            self.outbox.add(make_table(columns | {"known_at": known}))

    def send(self, ticks: Any, reader: TickReader | None = None) -> None:
        """Publish a table of plain ticks, stamped now if it has no times. It waits for room.

        `reader` says what the table does not, as in `Guard.push`.
        """
        table = as_arrow(ticks)
        if len(table) == 0:
            return
        reader = reader or TickReader(time_unit="ns")
        if is_stamped(table.column_names) or reader.columns.keys() & {"time", "date", "known_at"}:
            self.send_checked(reader.read_whole(table))
        else:
            unknown = to_arrow(np.zeros(len(table), np.int64), TIME)
            self.send_checked(reader.read(table.append_column("time", unknown)), stamped=False)

    def send_checked(self, ticks: pa.Table, stamped: bool = True) -> None:
        """`send`, for what a `TickReader` has already read."""
        outbox = self.outbox
        # An adjustment is no sign that this collector follows its symbol, or gives its own times.
        is_fed = values(ticks, "kind") != codes.ADJUSTMENT
        symbols = symbols_in(
            ticks if is_fed.all() else ticks.select(["symbol"]).filter(to_arrow(is_fed))
        )
        if not (stamped or is_fed.all()):
            raise InputError("an adjustment needs 'time', from which its factor applies")
        rows = min(_BATCH_ROWS, outbox.capacity)
        for start in range(0, len(ticks), rows):
            part = as_plain(ticks.slice(start, rows))
            outbox.wait_until(partial(outbox.has_room, len(part), part.nbytes), self._patience)
            with self._lock:
                self._require_open()
                self._batch_rows()
                self._symbols.update(symbols)
                self._stamps_all &= not (stamped and symbols)
                if not stamped:
                    now = to_arrow(np.full(len(part), self._now()), TIME)
                    part = with_columns(part, recv_time=now)
                outbox.add(part)

    def gap(self, symbols: list[str] | None = None) -> None:
        """Report that the collector missed ticks here, of these symbols or of all it has sent."""
        names = [symbols] if isinstance(symbols, str) else list(symbols or [])
        for name in names:
            require_name(name)
        with self._lock:
            self._require_open()
            self._report_gap(sorted(self._symbols) if symbols is None else names)

    def _report_gap(self, symbols: list[str]) -> None:
        self._batch_rows()
        self.outbox.add_gap(symbols)

    def heartbeat(self, time: Any) -> None:
        """For a caller that gives its own times: promise that all before `time` have been given."""
        with self._lock:
            self._batch_rows()
            self._promised, self._probe_now = parse_time(time), True
        self._wake()

    def flush(self) -> bool:
        """Wait until the guard has confirmed everything. False if patience ran out first."""
        with self._lock:
            self._batch_rows()
        outbox = self.outbox
        return outbox.wait_until(lambda: outbox.held == 0, self._patience)

    def await_commit(self) -> int | None:
        """After a flush, have the guard commit. Gives its store's ticks, if it answers."""
        outbox = self.outbox
        outbox.wants_commit = self._probe_now = True
        outbox.progressed_at = clock.monotonic()
        self._wake()
        outbox.wait_until(lambda: outbox.committed_ticks is not None, self._patience)
        return outbox.committed_ticks

    def close(self) -> int:
        """Flush and disconnect. Returns how many ticks the guard did not confirm."""
        outbox = self.outbox
        if not self._closed:
            self.flush()
            self._closed = True
            self._wake()
            self._thread.join()
            outbox.progressed_at = clock.monotonic()
            outbox.wait_until(lambda: outbox.all_with_broker or not outbox.connected, 1.0)
            outbox.close()
            self._snapshots.close()
            if outbox.held and not outbox.from_files:
                log.warning("no guard has confirmed the last %s ticks", f"{outbox.held:,}")
        return outbox.held

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Publisher":
        self._snapshots.loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _add(self, row: TickRow, event_time: Any, time: Any) -> None:
        if type(row.symbol) is not str or row.symbol not in self._symbols:
            require_name(row.symbol)
        row.event_time = None if event_time is None else parse_time(event_time)
        time = None if time is None else parse_time(time)
        # Stamped under the lock, so that no heartbeat can get between a stamp and its tick.
        with self._lock:
            self._require_open()
            self._symbols.add(row.symbol)
            self._stamps_all &= time is None
            row.time = self._now() if time is None else time
            self._rows.append(row)
            waiting = len(self._rows)
            if waiting >= min(_BATCH_ROWS, self.outbox.capacity):
                self._batch_rows()
        if waiting == 1:
            self._wake()

    def _now(self) -> int:
        """Stamps never go back. Those that stand still are false, so a gap lies on both sides."""
        now = clock.time_ns()
        if now > self._stamp if self._is_set_back else now < self._stamp - _CLOCK_STEP:
            self._is_set_back = not self._is_set_back
            self._report_gap(sorted(self._symbols))
        self._stamp = max(self._stamp, now)
        return self._stamp

    def _batch_rows(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            self.outbox.add(tick_rows.as_table(rows))

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("this Publisher is closed")

    def _wake(self) -> None:
        with self.outbox.changed:
            self.outbox.changed.notify_all()

    def _work(self) -> None:
        outbox = self.outbox
        next_probe = clock.monotonic() + self._heartbeat_seconds
        while True:
            with outbox.changed:
                outbox.changed.wait_for(
                    lambda: self._rows or outbox.can_send or self._probe_now or self._closed,
                    max(next_probe - clock.monotonic(), 0),
                )
            if self._rows:
                clock.sleep(_LINGER_SECONDS)
            closing = self._closed
            with self._lock:
                self._batch_rows()
                probing = closing or self._probe_now or clock.monotonic() >= next_probe
                self._probe_now = False
                promised = self._now() if self._stamps_all else self._promised
                symbols = sorted(self._symbols) if probing else []
            outbox.pump()
            if probing:
                outbox.probe(None if closing else promised, symbols, closing)
                next_probe = clock.monotonic() + self._heartbeat_seconds
            if closing:
                return


def _word(text: str | None) -> pa.Array:
    return to_text(np.zeros(1), [text or ""], np.array([text is not None]))
