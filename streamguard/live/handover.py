"""Switching the live feed from a store to its rebuild."""

import logging
import shutil
import threading
from pathlib import Path

from streamguard.core.errors import InputError
from streamguard.core.files import HEAD
from streamguard.guard.guard import Guard
from streamguard.ingest.rebuild import catch_up, followed_origin, inherit
from streamguard.store import journal
from streamguard.store.head import read_head
from streamguard.store.writer import is_being_written

log = logging.getLogger("streamguard")
_POLL_SECONDS = 0.5


def claim_session(guard: Guard, client_id: str | None, stopping: threading.Event) -> str | None:
    """The MQTT client id to run under, or None if stopped while waiting for the old guard.

    The rebuild of a live store takes over that store's session, in which the broker holds what
    arrives during the switch. A `client_id` of the user's own starts a separate session instead.
    """
    root, ledger = guard.writer.root, guard.ledger
    origin = followed_origin(root)
    if origin is not None and (Path(origin.path) / HEAD).exists():
        old = read_head(Path(origin.path))
        inherited = old.ledger().client_id
        ours = old.commit.store_id == origin.store_id and old.ledger().successor in (
            None,
            str(root),
        )
        if ours and inherited and client_id in (None, inherited):
            if not _take_over(guard, Path(origin.path), stopping):
                return None
            ledger = guard.ledger
            ledger.client_id = inherited
    if ledger.successor is not None and client_id in (None, ledger.client_id):
        raise InputError(
            f"{ledger.successor} has taken over this store's feed. Run that store, or give this "
            "one a session of its own with --client-id"
        )
    chosen = client_id or ledger.client_id or f"streamguard{guard.writer.head.commit.store_id[:12]}"
    ledger.client_id, ledger.origin, ledger.successor = chosen, None, None
    guard.changed = guard.changed or ledger != guard.writer.head.ledger()
    guard.commit()
    return chosen


def _take_over(guard: Guard, old_root: Path, stopping: threading.Event) -> bool:
    if is_being_written(old_root):
        log.info("following %s. Stop its guard, and this one takes over its feed", old_root)
    while is_being_written(old_root):
        catch_up(guard, old_root)
        if stopping.wait(_POLL_SECONDS):
            return False
    with Guard(
        old_root, unattended=True
    ) as old:  # Opening it commits whatever its journal still holds.
        old.ledger.successor, old.changed = str(guard.writer.root), True
        old.commit()
        catch_up(guard, old_root)
        inherit(old_root, guard.writer.root)
        # With the journal, this guard knows a message that the old one stored and the broker
        # sends again. Its position is committed first, so that nothing in it is taken twice.
        guard.ledger.journal, guard.changed = old.ledger.journal, True
        guard.commit()
        if (old_root / journal.FOLDER).exists():
            shutil.copytree(
                old_root / journal.FOLDER, guard.writer.root / journal.FOLDER, dirs_exist_ok=True
            )
    log.info("took over the feed of %s", old_root)
    return True
