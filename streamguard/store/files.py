"""Writing files so that a crash leaves the old contents or the new, and locking them."""

import fcntl
import os
import secrets
from pathlib import Path
from typing import IO, Any


def write_durably(path: Path, contents: Any) -> None:
    """Write a new file and wait until it is on disk. Its name is durable after `sync_folder`."""
    with path.open("xb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Wait until a folder's entries, or a closed file's contents, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    """A name beside `path` to prepare its next contents under."""
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.draft")


def replace_durably(path: Path, contents: Any) -> None:
    draft = draft_of(path)
    try:
        write_durably(draft, contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def try_lock(path: Path) -> IO[bytes] | None:
    """An open file that holds the lock until it is closed or its process dies, or None."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
