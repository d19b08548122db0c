"""Switching the live feed from a store to its rebuild."""

import logging
import shutil
import threading
from contextlib import closing
from pathlib import Path

from streamguard.core.files import HEAD
from streamguard.guard.guard import open_ingress
from streamguard.guard.ingress import Ingress
from streamguard.ingest.rebuild import catch_up, followed_origin, inherit
from streamguard.store import journal
from streamguard.store.head import read_head
from streamguard.store.writer import is_being_written

log = logging.getLogger("streamguard")
_POLL_SECONDS = 0.5


def follow_origin(ingress: Ingress, client_id: str | None, stopping: threading.Event) -> bool:
    """False if stopped while waiting for the old guard.

    The rebuild of a live store takes over that store's session, in which the broker holds what
    arrives during the switch. A `client_id` of the user's own starts a separate session instead.
    """
    root = ingress.writer.root
    origin = followed_origin(root)
    if origin is not None and (Path(origin.path) / HEAD).exists():
        head = read_head(Path(origin.path))
        old = head.ledger().handover
        ours = head.commit.store_id == origin.store_id and old.successor in (None, str(root))
        if ours and old.client_id and client_id in (None, old.client_id):
            return _take_over(ingress, Path(origin.path), stopping)
    return True


def _take_over(ingress: Ingress, old_root: Path, stopping: threading.Event) -> bool:
    if is_being_written(old_root):
        log.info("following %s. Stop its guard, and this one takes over its feed", old_root)
    while is_being_written(old_root):
        catch_up(ingress, old_root)
        if stopping.wait(_POLL_SECONDS):
            return False
    # Opening it commits whatever its journal still holds.
    with closing(open_ingress(old_root, unattended=True)) as old:
        old.ledger.handover.successor = str(ingress.writer.root)
        old.commit()
        catch_up(ingress, old_root)
        inherit(old_root, ingress.writer.root)
        # With the journal, this guard knows a message that the old one stored and the broker
        # sends again. Its position is committed first, so that nothing in it is taken twice.
        ingress.ledger.inbox = old.ledger.inbox
        ours, theirs = ingress.ledger.handover, old.ledger.handover
        ours.client_id, ours.topics = theirs.client_id, theirs.topics
        ingress.commit()
        if (folder := old_root / journal.FOLDER).exists():
            shutil.copytree(folder, ingress.writer.root / journal.FOLDER, dirs_exist_ok=True)
    log.info("took over the feed of %s", old_root)
    return True
