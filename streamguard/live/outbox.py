"""A Publisher's batches on their way: kept, and sent again, until the guard confirms them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import paho.mqtt.client as mqtt
import pyarrow as pa
from paho.mqtt.enums import CallbackAPIVersion

from streamguard.live.broker import CONFIRMATIONS, Broker, topic
from streamguard.ticks.arrow_messages import cut
from streamguard.ticks.messages import Answer, Header, encode

log = logging.getLogger("streamguard")
_IN_FLIGHT = 64  # messages that the broker has not acknowledged
_BROKER_SECONDS = 15.0
_NOTHING = pa.Table.from_arrays([], names=[])
MESSAGE_BYTES = 120_000  # Hosted brokers commonly refuse packets over 128 kB.
ENVELOPE_BYTES = 4096  # of a message, for its schema, its header and padding
MAX_HELD_BYTES = 1 << 30
Start = tuple[str, int, int]  # in files: a symbol, a kind of tick, and the time of the first


class _Batch(NamedTuple):
    first: int
    numbers: int
    ticks: pa.Table
    size: int
    notes: dict[str, Any]  # for its header


class Outbox:
    """Only one thread may call `pump` and `probe`. The rest is safe from any."""

    def __init__(
        self,
        broker: Broker,
        source: str,
        run: str,
        ticks_topic: str,
        capacity: int,
        message_bytes: int,
        on_snapshots: Callable[[list[str]], None],
    ) -> None:
        self._room, self._on_snapshots = message_bytes - ENVELOPE_BYTES, on_snapshots
        self._broker, self._source, self._run = broker, source, run
        self._topic, self.capacity = ticks_topic, capacity
        self.changed = threading.Condition()
        self._sent: deque[_Batch] = deque()
        self._unsent: deque[_Batch] = deque()
        self._next = 1
        self._attempt = self._in_flight = 0
        self.held = self._held_bytes = 0  # in both queues
        self._oversized = 0  # the bytes of an unconfirmed tick that no message had room for
        self.confirmed = self.dropped = 0
        self.connected = False
        self.problem = "it did not answer"
        self.from_files = False  # Only these may the guard refuse.
        self._starts: list[Start] = []  # for the header of the first ticks
        self.refusal: str | None = None
        self.wants_commit = False
        self.committed_ticks: int | None = None  # in the guard's store, after that commit
        self.progressed_at = self._acknowledged_at = time.monotonic()
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(broker.username, broker.password)
        if broker.tls is not None:
            client.tls_set_context(broker.tls)
        client.max_inflight_messages_set(_IN_FLIGHT)
        client.reconnect_delay_set(1, 8)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_disconnect, client.on_connect_fail = self._on_disconnect, self._on_connect_fail
        client.on_publish, client.on_message = self._on_publish, self._on_answer
        client.connect_async(broker.host, broker.port, keepalive=15)
        client.loop_start()

    def begin_files(self, starts: list[Start]) -> int:
        """Say when each symbol begins, ahead of any tick. Returns how many numbers that took."""
        self.from_files = True
        *ahead, self._starts = self._lists(starts)
        for part in ahead:
            self._add(_NOTHING, starts=part)
        return len(ahead)

    def add(self, ticks: pa.Table) -> None:
        starts, self._starts = self._starts, []
        for part in cut(ticks, self._room // 2 if starts else self._room):
            self._add(part, starts=starts)
            starts = []

    def add_gap(self, symbols: list[str]) -> None:
        for part in self._lists(symbols):
            self._add(_NOTHING, gap=part)

    def _lists(self, items: list[Any]) -> Iterator[list[Any]]:
        """One or more parts of a list, each of which takes at most half of a message."""
        if len(items) <= 1 or len(msgspec.json.encode(items)) <= self._room // 2:
            yield items
        else:
            yield from self._lists(items[: len(items) // 2])
            yield from self._lists(items[len(items) // 2 :])

    def has_room(self, ticks: int, size: int) -> bool:
        fits = self.held + ticks <= self.capacity and self._held_bytes + size <= MAX_HELD_BYTES
        return fits or self.held == 0

    def _add(self, ticks: pa.Table, **notes: Any) -> None:
        """Number a batch. Past the capacity, the oldest are given up, and the guard is told."""
        with self.changed:
            if self.refusal is not None:
                return
            if self.held == 0:
                self.progressed_at, self._oversized = time.monotonic(), 0
            batch = _Batch(self._next, max(len(ticks), 1), ticks, ticks.nbytes, notes)
            while not self.has_room(batch.numbers, batch.size):
                if self.dropped == 0 and not self.from_files:  # Files still have them.
                    log.warning("%s: the buffer is full, so its oldest ticks go", self._source)
                self.dropped += self._release()
            self._unsent.append(batch)
            self._next += batch.numbers
            self.held += batch.numbers
            self._held_bytes += batch.size
            if batch.size > self._room:
                self._oversized = batch.size + ENVELOPE_BYTES
            self.changed.notify_all()

    def _release(self) -> int:
        oldest = (self._sent or self._unsent).popleft()
        self.held -= oldest.numbers
        self._held_bytes -= oldest.size
        return oldest.numbers

    @property
    def _oldest(self) -> int:
        return (self._sent or self._unsent)[0].first if self.held else self._next

    @property
    def can_send(self) -> bool:
        return bool(self._unsent) and self.connected and self._in_flight < _IN_FLIGHT

    @property
    def all_with_broker(self) -> bool:
        return self.connected and not self._unsent and self._in_flight == 0

    def pump(self) -> None:
        while True:
            with self.changed:
                if not self.can_send:
                    return
                batch = self._unsent.popleft()
                self._sent.append(batch)
                header = self._header(batch.first, batch.numbers, **batch.notes)
                header.from_files = self.from_files
            self._publish(batch.ticks, header)

    def probe(self, heartbeat: int | None, symbols: list[str], closing: bool = False) -> None:
        """Send an empty batch, which shows the guard whether it has missed the last ones."""
        with self.changed:
            if not self.connected or self._unsent or self._in_flight >= _IN_FLIGHT:
                return
            headers = [
                self._header(self._next, 0, heartbeat=heartbeat, symbols=part)
                for part in self._lists(symbols if heartbeat else [])
            ]
            headers[-1].commit, headers[-1].closing = self.wants_commit, closing
        for header in headers:
            self._publish(_NOTHING, header)

    def wait_until(self, condition: Callable[[], bool], patience: float) -> bool:
        """Wait while the guard keeps confirming, and for `patience` seconds after its last word."""
        return self._wait(condition, lambda: self.progressed_at + patience)

    def wait_for_broker(self) -> bool:
        """Wait until it has every batch. False once it has acknowledged none for a while."""
        began = time.monotonic()
        return self._wait(
            lambda: self.all_with_broker,
            lambda: max(began, self._acknowledged_at) + _BROKER_SECONDS,
        )

    def _wait(self, condition: Callable[[], bool], deadline: Callable[[], float]) -> bool:
        with self.changed:
            while not condition():
                remaining = deadline() - time.monotonic()
                if remaining <= 0:
                    return False
                self.changed.wait(remaining)
        return True

    def close(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    def _header(self, first: int, count: int, **rest: Any) -> Header:
        self._in_flight += 1
        numbers = (first, count, self._oldest, self._attempt)
        return Header(self._source, self._run, *numbers, time.time_ns(), **rest)

    def _publish(self, ticks: pa.Table, header: Header) -> None:
        # Outside the lock: paho holds its own while it calls back.
        self._client.publish(self._topic, encode(ticks, header), qos=1)

    def _on_connect(self, client: mqtt.Client, _: Any, flags: Any, reason: Any, __: Any) -> None:
        if reason.is_failure:
            self._report(f"it refused the connection: {reason}")
        else:
            client.subscribe(topic(CONFIRMATIONS, self._run), qos=0)

    def _on_subscribe(self, *_: Any) -> None:
        with self.changed:
            self.connected, self.problem = True, ""
            self.changed.notify_all()

    def _on_connect_fail(self, *_: Any) -> None:
        self._report("it cannot be reached" + (", or TLS failed" if self._broker.tls else ""))

    def _on_disconnect(self, *_: Any) -> None:
        if self.connected:
            cause = f", perhaps as one book takes a packet of {self._oversized:,} bytes"
            self._report("the connection was lost" + cause * bool(self.held and self._oversized))

    def _report(self, problem: str) -> None:
        with self.changed:
            if problem != self.problem:
                log.warning("%s: %s. Retrying", self._broker, problem)
            self.connected, self.problem = False, problem
            self.changed.notify_all()

    def _on_publish(self, *_: Any) -> None:
        with self.changed:
            self._in_flight -= 1
            self._acknowledged_at = time.monotonic()
            self.changed.notify_all()

    def _on_answer(self, client: mqtt.Client, _: Any, message: mqtt.MQTTMessage) -> None:
        try:
            answer = msgspec.json.decode(message.payload, type=Answer)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return
        with self.changed:
            if answer.seq > self.confirmed:
                self.confirmed, self.progressed_at = answer.seq, time.monotonic()
            for queue in (self._sent, self._unsent):
                while queue and queue[0].first + queue[0].numbers <= self.confirmed + 1:
                    self._release()
            if answer.committed_ticks is not None and answer.seq >= self._next - 1:
                self.committed_ticks = answer.committed_ticks
            if answer.refusal is not None:
                self.refusal = self.refusal or answer.refusal
                while self.held:
                    self._release()
            elif answer.resend_attempt == self._attempt:
                self._attempt += 1
                self._unsent.extendleft(reversed(self._sent))
                self._sent.clear()
            self.changed.notify_all()
        self._on_snapshots(answer.snapshots)
