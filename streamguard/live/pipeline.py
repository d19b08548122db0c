"""Messages → journal → guard, on two threads, so that no commit or fsync blocks reading."""

import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from streamguard.guard import replay
from streamguard.guard.inbox import Inbox
from streamguard.guard.ingress import Ingress
from streamguard.store import journal
from streamguard.ticks.messages import DELAYED, Message

_MOST_BYTES_WAITING = 64 << 20
_BYTES_PER_MESSAGE = 400  # that Python spends beyond the payload
# Under load, these pauses gather more into each fsync and each run of the engine.
_JOURNAL_PAUSE_SECONDS = 0.002
_ENGINE_PAUSE_SECONDS = 0.02
_LONGEST_IDLE_SECONDS = 0.25  # `after_round` also has to notice that nothing comes.
_IDLE_COMMITS = 5  # With only heartbeats to save, commit this many times less often.


class Pipeline:
    def __init__(
        self,
        ingress: Ingress,
        commit_seconds: float,
        acknowledge: Callable[[Any, list[int]], object],
        after_round: Callable[[Inbox], None],
        on_failure: Callable[[BaseException], None],
    ) -> None:
        """The callbacks run on the pipeline's threads. `acknowledge` gets what `put` was given."""
        self._ingress, self._commit_seconds = ingress, commit_seconds
        self._acknowledge, self._after_round = acknowledge, after_round
        self._on_failure = on_failure
        self.inbox = Inbox(ingress)
        self._journal = journal.Journal(ingress.writer.root, ingress.ledger.inbox.journal)
        self._checksums = journal.checksums(ingress.writer.root)
        self._changed = threading.Condition()
        self._arrived: list[tuple[Any, Message]] = []
        self._durable: list[Message] = []
        self._last_group = ingress.ledger.inbox.journal
        self._bytes_in = self._bytes_durable = self._bytes_out = 0
        self._stopping = self._journal_done = self._failed = False
        self.uncommitted_since: int | None = None  # the arrival of the oldest such message
        self._threads = [
            threading.Thread(target=self._guarded, args=(work,), name=f"streamguard{work.__name__}")
            for work in (self._write_journal, self._run_engine)
        ]
        for thread in self._threads:
            thread.start()

    def put(self, link: Any, message: Message) -> None:
        """Blocks while too much is waiting, which leaves the rest in the broker."""
        with self._changed:
            while self._bytes_in - self._bytes_out > _MOST_BYTES_WAITING and not self._failed:
                self._changed.wait()
            if self._stopping or self._failed:
                return  # Unacknowledged, so the broker keeps it.
            self._arrived.append((link, message))
            self._bytes_in += len(message.payload) + _BYTES_PER_MESSAGE
            if len(self._arrived) == 1:
                self._changed.notify_all()

    def stop(self) -> None:
        """Finish what has arrived, and commit it."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()
        self._journal.close()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            with self._changed:
                self._failed = True
                self._changed.notify_all()
            self._on_failure(error)

    def _write_journal(self) -> None:
        while not self._journal_done:
            with self._changed:
                self._changed.wait_for(lambda: self._arrived or self._stopping or self._failed)
                if self._failed:
                    return
                arrived, self._arrived = self._arrived, []
                bytes_in, stopping = self._bytes_in, self._stopping
            packet_ids = defaultdict(list)
            for link, message in arrived:
                if message.packet_id:
                    packet_ids[link].append(message.packet_id)
            fresh = [message for _, message in arrived if self._is_fresh(message)]
            group = self._journal.append(fresh) if fresh else self._last_group
            for link, ids in packet_ids.items():
                self._acknowledge(link, ids)
            with self._changed:
                self._durable += fresh
                self._last_group, self._bytes_durable = group, bytes_in
                self._journal_done = stopping
                if not self._durable and self.uncommitted_since is None:
                    self._bytes_out = bytes_in
                self._changed.notify_all()
            time.sleep(_JOURNAL_PAUSE_SECONDS)

    def _is_fresh(self, message: Message) -> bool:
        """False for a message that is on disk, whose acknowledgement the broker never got."""
        if not message.topic:  # One of the guard's own, which needs only its acknowledgement.
            return message.packet_id == 0
        if message.packet_id == 0:
            return True
        checksum = zlib.crc32(message.payload)
        repeated = message.state == DELAYED and self._checksums.get(message.packet_id) == checksum
        self._checksums[message.packet_id] = checksum
        return not repeated

    def _run_engine(self) -> None:
        ingress = self._ingress
        committed_at = time.monotonic()
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._durable or self._journal_done or self._failed,
                    min(self._commit_seconds / 10, _LONGEST_IDLE_SECONDS),
                )
                if self._failed:
                    return
                messages, self._durable = self._durable, []
                group, bytes_durable = self._last_group, self._bytes_durable
                done = self._journal_done
            started = time.monotonic()
            if messages:
                self.uncommitted_since = self.uncommitted_since or messages[0].arrival_time
                self.inbox = replay.take(self.inbox, group, messages)
            self._after_round(self.inbox)
            with self._changed:
                self._bytes_out = max(self._bytes_out, bytes_durable)
                self._changed.notify_all()
            waited = (time.monotonic() - committed_at) / self._commit_seconds
            is_due = done or self.inbox.awaiting_commit or waited >= _IDLE_COMMITS
            if (is_due or (waited >= 1 and ingress.has_news())) and ingress.has_changes:
                committed_at = time.monotonic()
                ingress.commit()
                self.uncommitted_since = None
                self._journal.trim(ingress.ledger.inbox.journal)
                self.inbox.note_commit()
                self._after_round(self.inbox)
            if done:
                journal.clear(ingress.writer.root, self._checksums)
                return
            time.sleep(max(started + _ENGINE_PAUSE_SECONDS - time.monotonic(), 0))
