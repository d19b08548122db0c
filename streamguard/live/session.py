"""The guard's MQTT session: which it is, and what to do when another guard has it too.

A broker gives a session to whoever asked last, so two guards with one client id would each get
part of the feed.
"""

import asyncio
import logging
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path

import aiomqtt

from streamguard.core.errors import InputError, StreamguardError, option
from streamguard.guard.ingress import Ingress
from streamguard.live.broker import MARKS, TICKS, Broker, topic
from streamguard.store.head import read_head

log = logging.getLogger("streamguard")
# The guard mails itself a mark this often. What arrives behind one was sent after it.
MARK_SECONDS = 0.5


class SessionTaken(Exception):
    """Another guard has this client id, and had it first."""


class Session:
    def __init__(self, ingress: Ingress, chosen_id: str | None, ticks_topic: str) -> None:
        """Record the session in the store. `chosen_id` is the user's, if they gave one."""
        self._ingress, self._chosen_id, self._topic = ingress, chosen_id, ticks_topic
        own, home = ingress.ledger.handover, f"{socket.gethostname()}:{ingress.writer.root}"
        if own.successor is not None and chosen_id in (None, own.client_id):
            raise InputError(
                f"{own.successor} has taken over this store's feed. Run that store, or "
                f"give this one a session of its own with {option('client_id')}"
            )
        default = f"streamguard{ingress.writer.head.commit.store_id[:12]}"
        client_id = chosen_id or own.client_id or default
        is_new = own.home != home or own.client_id != client_id
        self.may_be_shared = is_new and bool(chosen_id or own.client_id)
        if is_new and not chosen_id and own.home and _has_session(own.home, home, client_id):
            log.warning(
                "this store is a copy of %s, so it takes a client id of its own. If it replaces "
                "that store, give %s",
                *(own.home, option("client_id", client_id)),
            )
            client_id, self.may_be_shared = _new_id(), False
        own.home, own.origin, own.successor = home, None, None
        self._claim(client_id, is_new)

    def _claim(self, client_id: str, is_new: bool) -> None:
        own = self._ingress.ledger.handover
        # A store from before topics were recorded most likely had the default.
        earlier = own.topics or [TICKS] * (own.client_id is not None)
        self.has_new_topic = bool(own.topics) and own.topics[-1] != self._topic
        self.old_topics = [name for name in earlier if name != self._topic]
        own.client_id, own.topics = client_id, [*self.old_topics, self._topic]
        own.claimed_at = time.time_ns() if is_new else own.claimed_at
        self._ingress.commit()
        self.client_id, self.marks_topic = client_id, topic(MARKS, client_id)
        # It ends each mark. Of two guards, the one with the lower keeps the session.
        self.rank = own.claimed_at.to_bytes(8) + time.time_ns().to_bytes(8)

    def give_up(self) -> None:
        """Leave the session to the guard that had it first."""
        problem = f"another guard is running with the client id {self.client_id}"
        if self._chosen_id is not None:
            raise InputError(
                f"{problem}, and the two would split the feed. Give this one another "
                f"{option('client_id')}"
            )
        self._claim(_new_id(), True)
        self.may_be_shared = False
        log.warning("%s, as after copying a store. This one is now %s", problem, self.client_id)

    async def require_unshared(self, broker: Broker) -> None:
        """Listen, under another id, for the marks of a guard that has this one."""
        with suppress(aiomqtt.MqttError, TimeoutError):
            async with broker.client(identifier=_new_id(), timeout=5) as client:
                await client.subscribe(self.marks_topic)
                async with asyncio.timeout(2.5 * MARK_SECONDS):
                    async for mark in client.messages:
                        rank = bytes(mark.payload)[16:]
                        if rank < self.rank and not mark.retain:
                            raise SessionTaken
                        if rank > self.rank:
                            log.warning("another guard took the client id %s", self.client_id)
                            break


def _new_id() -> str:
    return f"streamguard{secrets.token_hex(6)}"


def _has_session(old_home: str, home: str, client_id: str) -> bool:
    """Whether the store is still in its old folder, and so was copied and not moved."""
    old, new = (Path(each.partition(":")[2]) for each in (old_home, home))
    try:
        return not old.samefile(new) and read_head(old).ledger().handover.client_id == client_id
    except (OSError, StreamguardError):
        return False
