"""The collector's side: it stamps, numbers and batches ticks, and sees them safely to the guard."""

import asyncio
import logging
import secrets
import threading
import time as clock
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, as_arrow, to_arrow, with_columns
from streamguard.core.errors import InputError
from streamguard.core.limits import MAX_NAME_LENGTH
from streamguard.core.times import parse_time
from streamguard.live.broker import Broker, topic
from streamguard.live.outbox import Outbox
from streamguard.ticks.batches import symbols_in
from streamguard.ticks.column_names import is_stamped
from streamguard.ticks.fields import is_name, side_of
from streamguard.ticks.incomplete_times import require_time_of_day
from streamguard.ticks.messages import as_plain
from streamguard.ticks.reader import TickReader
from streamguard.ticks.schema import NUMBERS

log = logging.getLogger("streamguard")
_MESSAGE_ROWS = 8192
_LINGER_SECONDS = 0.005
_NUMBERS = dict.fromkeys(NUMBERS, pa.float64())
_ROW = pa.schema(
    {"time": TIME, "symbol": pa.string(), **_NUMBERS, "side": pa.int8(), "event_time": TIME}
)


class Publisher:
    """Use it in `with` or `async with`. `quote` and `trade` never block, so they suit both.

    Up to `buffer` ticks are kept until the guard confirms them. `patience` is how many seconds
    `send`, `flush` and `close` wait for a guard that has stopped confirming.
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
    ) -> None:
        _require_name(source)
        if buffer < 1 or heartbeat <= 0:
            raise InputError("a Publisher's buffer and heartbeat must be above 0")
        self._heartbeat_seconds, self._patience = heartbeat, patience
        self._lock = threading.Lock()
        self._rows: list[tuple[Any, ...]] = []
        self._symbols: set[str] = set()
        self._stamp = 0
        self._stamps_all = True  # Once a caller gives times, our clock promises nothing.
        self._promised: int | None = None
        self._probe_now = self._closed = False
        run = run or secrets.token_hex(8)
        self.outbox = Outbox(Broker.at(broker), source, run, topic(topic_prefix, source), buffer)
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
        event_time: Any = None,
        time: Any = None,
    ) -> None:
        numbers = _floats(bid, ask, bid_size, ask_size)
        self._add(symbol, (*numbers, None, None, None), event_time, time)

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
        self._add(symbol, (None, None, None, None, *_floats(price, size), sign), event_time, time)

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
        _require_name(name)
        if symbol is not None:
            _require_name(symbol)
        if isinstance(known_at, str) or type(known_at) is date:
            require_time_of_day(pa.array([known_at]))
        times = [None if each is None else parse_time(each) for each in (time, known_at)]
        columns = {
            "name": [name],
            "value": pa.array(_floats(value), pa.float64()),
            "symbol": pa.array([symbol], pa.string()),
        }
        with self._lock:
            self._require_open()
            self._batch_rows()
            self._symbols.add(name)
            self._stamps_all &= known_at is None
            stamps = {"time": times[0], "known_at": self._now() if known_at is None else times[1]}
            columns |= {key: pa.array([stamp], TIME) for key, stamp in stamps.items()}
            self.outbox.add(pa.table(columns), [])

    def send(self, ticks: Any) -> None:
        """Publish a table of plain ticks, stamped now if it has no times. It waits for room."""
        table = as_arrow(ticks)
        if len(table) == 0:
            return
        stamped = is_stamped(table.column_names)
        if not stamped:
            table = table.append_column("time", to_arrow(np.zeros(len(table), np.int64), TIME))
        self.send_checked(TickReader(time_unit="ns").read(table), stamped)

    def send_checked(self, ticks: pa.Table, stamped: bool = True) -> None:
        """`send`, for what a `TickReader` has already read."""
        symbols, outbox = symbols_in(ticks), self.outbox
        rows = min(_MESSAGE_ROWS, outbox.capacity)
        for start in range(0, len(ticks), rows):
            part = ticks.slice(start, rows)
            outbox.wait_until(lambda: outbox.held + rows <= outbox.capacity, self._patience)
            with self._lock:
                self._require_open()
                self._batch_rows()
                self._symbols.update(symbols)
                self._stamps_all &= not stamped
                if not stamped:
                    now = to_arrow(np.full(len(part), self._now()), TIME)
                    part = with_columns(part, recv_time=now)
                outbox.add(as_plain(part), [])

    def gap(self, symbols: list[str] | None = None) -> None:
        """Report that the collector missed ticks here, of these symbols or of all it has sent."""
        with self._lock:
            self._require_open()
            self._batch_rows()
            names = sorted(self._symbols) if symbols is None else symbols
            self.outbox.add(None, [names] if isinstance(names, str) else list(names))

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
            if outbox.held and not outbox.file_starts:
                log.warning("no guard has confirmed the last %s ticks", f"{outbox.held:,}")
        return outbox.held

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Publisher":
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _add(self, symbol: str, numbers: tuple[Any, ...], event_time: Any, time: Any) -> None:
        if symbol not in self._symbols:
            _require_name(symbol)
        event_time = None if event_time is None else parse_time(event_time)
        time = None if time is None else parse_time(time)
        # Stamped under the lock, so that no heartbeat can get between a stamp and its tick.
        with self._lock:
            self._require_open()
            self._symbols.add(symbol)
            self._stamps_all &= time is None
            self._rows.append((self._now() if time is None else time, symbol, *numbers, event_time))
            waiting = len(self._rows)
            if waiting >= min(_MESSAGE_ROWS, self.outbox.capacity):
                self._batch_rows()
        if waiting == 1:
            self._wake()

    def _now(self) -> int:
        self._stamp = max(self._stamp, clock.time_ns())  # The wall clock can be set back.
        return self._stamp

    def _batch_rows(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            columns = list(map(pa.array, zip(*rows, strict=True), _ROW.types))
            self.outbox.add(pa.Table.from_arrays(columns, schema=_ROW), [])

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
                probing = self._probe_now or clock.monotonic() >= next_probe
                self._probe_now = False
                promised = self._now() if self._stamps_all else self._promised
                symbols = sorted(self._symbols) if probing else []
            outbox.pump()
            if probing:
                outbox.probe(promised, symbols)
                next_probe = clock.monotonic() + self._heartbeat_seconds
            if closing:
                return


def _require_name(name: Any) -> None:
    if not (isinstance(name, str) and is_name(name.strip())):
        raise InputError(f"{name!r} is not a name of 1 to {MAX_NAME_LENGTH} printable characters")


def _floats(*numbers: Any) -> list[float | None]:
    try:
        return [None if number is None else float(number) for number in numbers]
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"prices and sizes must be numbers, not {numbers!r}") from None
