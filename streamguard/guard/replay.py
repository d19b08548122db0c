"""Taking the journal's messages again: after a crash, or after one of them broke the engine."""

import logging
from collections.abc import Iterator

from streamguard.core.errors import DamagedStore
from streamguard.guard.inbox import Inbox
from streamguard.guard.ingress import Ingress
from streamguard.store import journal
from streamguard.ticks.messages import JOURNAL_DAMAGED, Message

log = logging.getLogger("streamguard")
_GATHERED_BYTES = 4 << 20
_NO_FAULT_OF_A_MESSAGE = (OSError, DamagedStore)


def recover(ingress: Ingress) -> None:
    """Commit the messages that were acknowledged before the last stop, and empty the journal."""
    root = ingress.writer.root
    if not journal.files(root):
        return
    inbox, waiting, size, group = Inbox(ingress), [], 0, 0
    for group, messages in _uncommitted(ingress, None):
        waiting += messages
        if (
            size := size + sum(len(message.payload) + 64 for message in messages)
        ) > _GATHERED_BYTES:
            inbox, waiting, size = take(inbox, group, waiting), [], 0
    if waiting:
        take(inbox, group, waiting)
    ingress.commit(quietly=True)
    journal.clear(root, journal.checksums(root))


def take(inbox: Inbox, group: int, messages: list[Message]) -> Inbox:
    """`Inbox.accept` for messages that are in the journal. Returns the inbox to go on with."""
    try:
        with inbox.ingress.attempt():
            inbox.accept(group, messages)
            inbox.ingress.serve()
        return inbox
    except _NO_FAULT_OF_A_MESSAGE:
        raise
    except Exception as error:
        log.error("%r. The messages since the last commit are taken again, one by one", error)
    return _one_by_one(inbox.ingress, group)


def _one_by_one(ingress: Ingress, last_group: int) -> Inbox:
    """Start again from the last commit, until each message that fails has been set aside."""
    faults: dict[tuple[int, int], Exception] = {}
    while True:
        inbox, place = Inbox(ingress), (0, 0)
        try:
            with ingress.attempt():
                for group, messages in _uncommitted(ingress, last_group):
                    for position, message in enumerate(messages):
                        place = group, position
                        inbox.accept(group, [message], faults.get(place))
                        ingress.drain()
        except _NO_FAULT_OF_A_MESSAGE:
            raise
        except Exception as error:
            if place in faults:
                raise
            faults[place] = error.with_traceback(None)
        else:
            ingress.commit(quietly=True)
            ingress.restart_serving()
            return inbox


def _uncommitted(ingress: Ingress, last_group: int | None) -> Iterator[tuple[int, list[Message]]]:
    """Groups in order, with a note in place of those that are lost."""
    done, time = ingress.ledger.inbox.journal, ingress.writer.head.commit.committed_at
    for number, messages in journal.read(ingress.writer.root):
        number = done + 1 if number == journal.UNKNOWN_GROUP else number
        if number > done + 1:
            messages = [Message(0, "", b"", 0, JOURNAL_DAMAGED), *messages]
        if number > done:
            for message in messages:
                time = message.arrival_time = message.arrival_time or time
            yield (done := number), messages
        if done == last_group:  # The next may be half written.
            return
