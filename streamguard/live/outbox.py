"""A Publisher's batches on their way: kept, and sent again, until the guard confirms them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import paho.mqtt.client as mqtt
import pyarrow as pa
from paho.mqtt.enums import CallbackAPIVersion

from streamguard.live.broker import CONFIRMATIONS, Broker, topic
from streamguard.ticks.messages import Answer, Header, encode

log = logging.getLogger("streamguard")
_IN_FLIGHT = 64  # messages that the broker has not acknowledged
_BROKER_SECONDS = 15.0
_NOTHING = pa.table({})


class _Batch(NamedTuple):
    first: int
    numbers: int
    ticks: pa.Table
    gap: list[str]


class Outbox:
    """Only one thread may call `pump` and `probe`. The rest is safe from any."""

    def __init__(self, broker: Broker, source: str, run: str, ticks_topic: str, capacity: int):
        self._broker, self._source, self._run = broker, source, run
        self._topic, self.capacity = ticks_topic, capacity
        self.changed = threading.Condition()
        self._sent: deque[_Batch] = deque()
        self._unsent: deque[_Batch] = deque()
        self._next = 1
        self._attempt = self._in_flight = 0
        self.held = 0  # numbers in both queues
        self.confirmed = self.dropped = 0
        self.connected = False
        self.problem = "it did not answer"
        # Of files: each symbol, kind and first time. Only these may the guard refuse.
        self.file_starts: list[tuple[str, int, int]] = []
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

    def add(self, ticks: pa.Table | None, gap: list[str]) -> None:
        """Number a batch. Past the capacity, the oldest are given up, and the guard is told."""
        with self.changed:
            if self.refusal is not None:
                return
            if self.held == 0:
                self.progressed_at = time.monotonic()
            table = _NOTHING if ticks is None else ticks
            batch = _Batch(self._next, max(len(table), 1), table, gap)
            self._unsent.append(batch)
            self._next += batch.numbers
            self.held += batch.numbers
            while self.held > max(self.capacity, batch.numbers):
                oldest = (self._sent or self._unsent).popleft()
                if self.dropped == 0 and not self.file_starts:  # Files still have them.
                    log.warning("%s: the buffer is full, so its oldest ticks go", self._source)
                self.held -= oldest.numbers
                self.dropped += oldest.numbers
            self.changed.notify_all()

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
                header = self._header(batch.first, batch.numbers, gap=batch.gap)
                header.from_files = bool(self.file_starts)
                header.starts = self.file_starts if batch.first == 1 else []
            self._publish(batch.ticks, header)

    def probe(self, heartbeat: int | None, symbols: list[str]) -> None:
        """Send an empty batch, which shows the guard whether it has missed the last ones."""
        with self.changed:
            if not self.connected or self._unsent or self._in_flight >= _IN_FLIGHT:
                return
            beat = {"heartbeat": heartbeat, "symbols": symbols} if heartbeat else {}
            header = self._header(self._next, 0, commit=self.wants_commit, **beat)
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
        oldest = (self._sent or self._unsent)[0].first if self.held else self._next
        return Header(
            self._source, self._run, first, count, oldest, self._attempt, time.time_ns(), **rest
        )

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
            self._report("the connection was lost")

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
                    self.held -= queue.popleft().numbers
            if answer.committed_ticks is not None and answer.seq >= self._next - 1:
                self.committed_ticks = answer.committed_ticks
            if answer.refusal is not None:
                self.refusal, self.held = self.refusal or answer.refusal, 0
                self._sent.clear()
                self._unsent.clear()
            elif answer.resend_attempt == self._attempt:
                self._attempt += 1
                self._unsent.extendleft(reversed(self._sent))
                self._sent.clear()
            self.changed.notify_all()
