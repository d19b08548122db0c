"""Switching the live feed from a store to its rebuild."""

import logging
import shutil
import threading
from contextlib import closing
from pathlib import Path

from streamguard.core.errors import InputError, option
from streamguard.core.files import HEAD
from streamguard.guard.guard import open_ingress
from streamguard.guard.inbox import go_on_after
from streamguard.guard.ingress import Ingress
from streamguard.ingest.rebuild import catch_up, followed_origin, inherit
from streamguard.store import journal
from streamguard.store.head import read_head
from streamguard.store.writer import is_being_written

log = logging.getLogger("streamguard")
_POLL_SECONDS = 0.5


def claim_session(ingress: Ingress, client_id: str | None, stopping: threading.Event) -> str | None:
    """The MQTT client id to run under, or None if stopped while waiting for the old guard.

    The rebuild of a live store takes over that store's session, in which the broker holds what
    arrives during the switch. A `client_id` of the user's own starts a separate session instead.
    """
    root, ledger = ingress.writer.root, ingress.ledger
    origin = followed_origin(root)
    if origin is not None and (Path(origin.path) / HEAD).exists():
        old = read_head(Path(origin.path))
        inherited = old.ledger().handover.client_id
        ours = old.commit.store_id == origin.store_id and old.ledger().handover.successor in (
            None,
            str(root),
        )
        if ours and inherited and client_id in (None, inherited):
            if not _take_over(ingress, Path(origin.path), stopping):
                return None
            ledger = ingress.ledger
            ledger.handover.client_id = inherited
    if ledger.handover.successor is not None and client_id in (None, ledger.handover.client_id):
        raise InputError(
            f"{ledger.handover.successor} has taken over this store's feed. Run that store, or "
            f"give this one a session of its own with {option('client_id')}"
        )
    chosen = (
        client_id
        or ledger.handover.client_id
        or f"streamguard{ingress.writer.head.commit.store_id[:12]}"
    )
    ledger.handover.client_id, ledger.handover.origin, ledger.handover.successor = (
        chosen,
        None,
        None,
    )
    ingress.commit()
    return chosen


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
        go_on_after(ingress, old.ledger.inbox.journal)
        ingress.commit()
        if (old_root / journal.FOLDER).exists():
            shutil.copytree(
                old_root / journal.FOLDER, ingress.writer.root / journal.FOLDER, dirs_exist_ok=True
            )
    log.info("took over the feed of %s", old_root)
    return True
