"""`streamguard run`: a guard that listens to a broker until it is told to stop."""

import asyncio
import logging
import random
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import aiomqtt
import msgspec
import paho.mqtt.client as mqtt
import pyarrow as pa

from streamguard.core.errors import InputError, StreamguardError, option
from streamguard.core.limits import MAX_MESSAGE_BYTES
from streamguard.core.times import SECOND, UNITS
from streamguard.guard.guard import open_ingress
from streamguard.guard.inbox import Inbox
from streamguard.guard.recorder import load_kernels
from streamguard.guard.serving import MARKS
from streamguard.live import broker as topics
from streamguard.live import triggers
from streamguard.live.broker import Broker
from streamguard.live.connection import Connection, on_loop_error
from streamguard.live.handover import follow_origin
from streamguard.live.health import DataHealth
from streamguard.live.pipeline import Pipeline
from streamguard.live.served_features import STORE_KEY, feature_messages
from streamguard.live.session import MARK_SECONDS, Session, SessionTaken
from streamguard.live.triggers import Trigger
from streamguard.spec.custom import require_code
from streamguard.spec.spec import Spec
from streamguard.store.folds import Fold
from streamguard.store.reader import Store
from streamguard.ticks import messages as wire
from streamguard.ticks.messages import Message

log = logging.getLogger("streamguard")
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 10.0
_LOOK_SECONDS = 0.5
_REMEMBERED_TOPICS = 4096
_TIMELY_WITHIN = 2 * SECOND
_UNSUPPORTED_PROTOCOL, _REFUSALS = 132, (133, 134, 135, 138, 140)  # MQTT 5 reason codes


@dataclass
class Settings:
    store: Path
    broker: Broker
    spec: Spec | None = None
    topic: str = topics.TICKS
    client_id: str | None = None
    on_retrain: str | None = None
    first_fold: int | None = None
    latest_only: bool = False
    retrain_topic: str = topics.RETRAINS  # "" for none
    features_topic: str = topics.FEATURES  # "" for none
    commit_seconds: float = 1.0
    mqtt5: bool = True
    retrain_seconds: float | None = None  # None for an hour, or the time between folds if longer

    def __post_init__(self) -> None:
        levels = self.topic.split("/")
        wild = [level for level in levels if {"#", "+"} & set(level)]
        if not self.topic or "#" in levels[:-1] or any(len(level) > 1 for level in wild):
            raise InputError(f"{self.topic!r} is not an MQTT topic filter, such as ticks/#")
        if levels[0] in ("$share", "$queue"):
            raise InputError(
                f"{self.topic!r} is a shared subscription, which would give the guard only some of "
                "the ticks. Give a plain filter, such as ticks/#"
            )
        if self.retrain_seconds is not None and self.retrain_seconds <= 0:
            raise InputError(f"{option('retrain_timeout')} must be above 0")
        own = [f"{topics.MARKS}/x", f"{topics.CONFIRMATIONS}/x", self.retrain_topic]
        for name in [*own, f"{self.features_topic}/x" if self.features_topic else ""]:
            if {"#", "+"} & set(name):
                raise InputError(f"{name!r} has a wildcard, so nothing can be published to it")
            if name and mqtt.topic_matches_sub(self.topic, name):
                raise InputError(f"the topic {self.topic!r} would take in the guard's own {name!r}")
        if not 0.01 <= self.commit_seconds <= 3600:
            raise InputError("the time between commits must be from 10ms to 1h")


class Service:
    """`run` blocks. `stop`, and the attributes for watching, are for any thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.ready = threading.Event()  # set while ticks can be published
        self.pipeline: Pipeline | None = None
        self.health: DataHealth | None = None
        self.triggers: list[Trigger] = []
        self.reconnections = 0
        self._stopping = threading.Event()
        self._failure: BaseException | None = None
        self._link: Connection | None = None
        self._timely_until = 0
        self._nonce = b""
        self._looked_at = 0.0
        self._is_ours = lru_cache(_REMEMBERED_TOPICS)(
            partial(mqtt.topic_matches_sub, settings.topic)
        )

    def stop(self) -> None:
        self._stopping.set()

    def run(self, alongside: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        """`alongside` is entered once any guard that this one takes over from has left it."""
        settings = self.settings
        with closing(open_ingress(settings.store, settings.spec, unattended=True)) as self.ingress:
            require_code(self.ingress.spec.code_hashes)
            load_kernels()
            self._require_free_names()
            if follow_origin(self.ingress, settings.client_id, self._stopping):
                self._session = Session(self.ingress, settings.client_id, settings.topic)
                if settings.features_topic:
                    self.ingress.start_serving(self._serve, marks=True)
                self.opened_at = self.ingress.writer.head
                self.health = DataHealth(self.ingress, settings.topic, time.time_ns())
                with alongside():
                    while not self._stopping.is_set():
                        try:
                            asyncio.run(self._run())
                        except SessionTaken:
                            self._session.give_up()
            if self._failure is not None:
                self.ingress.abandon()  # The journal has all that was acknowledged.
                raise self._failure

    def _require_free_names(self) -> None:
        taken = self.ingress.spec.features.keys() & {STORE_KEY, *MARKS}
        if taken and self.settings.features_topic:
            raise InputError(
                f"each served row has a {min(taken)!r}, so no feature can have that name. Rename "
                f"it with `streamguard rebuild`, or give an empty {option('features_topic')}"
            )

    @property
    def retrain_seconds(self) -> float:
        """How long a retrain may run before it is ended."""
        every = self.ingress.spec.walk_forward.every
        return self.settings.retrain_seconds or max(UNITS["h"], every) / SECOND

    async def _run(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop.set_exception_handler(on_loop_error)
        self._add_triggers()
        self.pipeline = Pipeline(
            self.ingress,
            self.settings.commit_seconds,
            lambda link, ids: self._loop.call_soon_threadsafe(link.acknowledge, ids),
            self._after_round,
            self._fail,
        )
        connection = asyncio.create_task(self._stay_connected())
        with ExitStack() as cleanup:
            cleanup.callback(self.pipeline.stop)
            for trigger in self.triggers:
                trigger.start()
            while not (self._stopping.is_set() or connection.done()):
                await asyncio.sleep(0.05)
            self.ready.clear()
            await asyncio.to_thread(self.pipeline.stop)
            await asyncio.gather(*(asyncio.to_thread(trigger.stop) for trigger in self.triggers))
            connection.cancel()
            with suppress(asyncio.CancelledError):
                await connection

    def _add_triggers(self) -> None:
        settings, store = self.settings, Store(self.settings.store)
        options = (settings.first_fold, settings.latest_only)
        self.triggers = []
        if settings.on_retrain:
            command = partial(triggers.run_command, settings.on_retrain, self.retrain_seconds)
            self.triggers.append(Trigger(store, triggers.COMMAND_CONSUMER, command, *options))
        if settings.retrain_topic:
            self.triggers.append(Trigger(store, triggers.TOPIC_CONSUMER, self._announce, *options))

    async def _stay_connected(self) -> None:
        broker, mqtt5 = self.settings.broker, self.settings.mqtt5
        pause, ever_connected, last_problem = _FIRST_RETRY_SECONDS, False, ""
        while True:
            if self._session.may_be_shared:
                await self._session.require_unshared(broker)
            link = Connection(broker, self._session.client_id, mqtt5, self._on_message)
            self._timely_until, self._nonce = 0, secrets.token_bytes(8)
            began = time.monotonic()
            try:
                async with link.client:
                    ever_connected, last_problem = True, ""
                    await self._listen(link)
            except aiomqtt.MqttError as error:
                code = getattr(getattr(error, "rc", None), "value", None)
                if mqtt5 and code == _UNSUPPORTED_PROTOCOL:
                    mqtt5 = False
                    continue
                if not ever_connected and (code in _REFUSALS or "[SSL" in str(error)):
                    raise InputError(f"{broker} refused the connection: {error}") from None
                if str(error) != last_problem:
                    log.warning("%s: %s. Reconnecting", broker, error)
                last_problem = str(error)
            finally:
                was_connected, self._link = self._link is link, None
                self.ready.clear()
            if ever_connected:  # A broker drops one guard to let in another with its id.
                self._session.may_be_shared = was_connected
            if was_connected:
                self.reconnections += 1
                self._note_possible_loss()
                pause = _FIRST_RETRY_SECONDS if time.monotonic() - began > 1 else pause
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    async def _listen(self, link: Connection) -> None:
        self._link = link
        if not link.session_present:
            self._note_possible_loss()
            self._timely_until = time.time_ns() + _TIMELY_WITHIN  # Nothing can be queued.
        session = self._session
        if session.old_topics:  # First, or a tick that matches both could come twice.
            await link.client.unsubscribe(session.old_topics, timeout=600)
        wanted = [self.settings.topic, session.marks_topic]
        granted = await link.client.subscribe([(name, 1) for name in wanted], timeout=600)
        if any(getattr(code, "value", code) != 1 for code in granted):
            names = " and ".join(wanted)
            raise InputError(f"{self.settings.broker} does not grant QoS 1 on {names}")
        if session.has_new_topic:
            self._note_possible_loss()
            session.has_new_topic = False
        lost = asyncio.create_task(link.until_lost())
        try:
            while not lost.done():
                mark = self._nonce + time.time_ns().to_bytes(8) + session.rank
                link.send(session.marks_topic, mark, qos=1)
                await asyncio.wait([lost], timeout=MARK_SECONDS)
                if not lost.done():
                    self._become_ready()
            lost.result()
        finally:
            lost.cancel()

    def _become_ready(self) -> None:
        if not self.ready.is_set() and not self._stopping.is_set():
            self.ready.set()
            log.info("listening to %s on %s", self.settings.topic, self.settings.broker)

    def _on_message(self, link: Connection, received: mqtt.MQTTMessage) -> None:
        assert self.pipeline is not None
        now, topic, payload = time.time_ns(), received.topic, bytes(received.payload)
        state = wire.TIMELY if now <= self._timely_until else wire.DELAYED
        # What is not ours is a mark, or was queued for a topic that the guard had before.
        if received.retain or not self._is_ours(topic):
            if payload[:8] == self._nonce:
                self._timely_until = int.from_bytes(payload[8:16]) + _TIMELY_WITHIN
                self._become_ready()
            if not received.qos:
                return
            topic, payload = "", b""  # It only waits its turn to be acknowledged.
        elif len(payload) > MAX_MESSAGE_BYTES:
            payload, state = payload[: wire.KEPT_BYTES], wire.OVERSIZED
        packet_id = received.mid if received.qos else 0
        self.pipeline.put(link, Message(now, topic, payload, packet_id, state))

    def _note_possible_loss(self) -> None:
        assert self.pipeline is not None
        self.pipeline.put(None, Message(time.time_ns(), "", b"", 0, wire.CONNECTION_LOST))

    def _send(self, topic: str, payload: bytes) -> None:
        if (link := self._link) is not None:
            self._loop.call_soon_threadsafe(link.send, topic, payload)

    def _after_round(self, inbox: Inbox) -> None:
        for run, answer in inbox.answers().items():
            self._send(topics.topic(topics.CONFIRMATIONS, run), msgspec.json.encode(answer))
        if self.health is not None and time.monotonic() - self._looked_at >= _LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self.health.look(time.time_ns())

    def _serve(self, samples: pa.Table) -> None:
        prefix, store = self.settings.features_topic, self._session.client_id
        for topic, payload in feature_messages(samples, prefix, store):
            self._send(topic, payload)

    def _announce(self, fold: Fold, stopping: threading.Event) -> None:
        while not self.ready.wait(0.05):
            if stopping.is_set():
                raise StreamguardError("stopped")
        payload = msgspec.json.encode(triggers.announcement(fold))
        if (link := self._link) is None:
            raise StreamguardError("the broker is not connected")
        if not link.fits(self.settings.retrain_topic, payload):
            raise StreamguardError(
                f"the broker takes no packet of {len(payload):,} bytes, as fold {fold.number} needs"
            )
        sending = link.client.publish(self.settings.retrain_topic, payload, qos=1, retain=True)
        try:
            asyncio.run_coroutine_threadsafe(sending, self._loop).result()
        except aiomqtt.MqttError as error:
            raise StreamguardError(f"fold {fold.number} was not announced: {error}") from None

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopping.set()
