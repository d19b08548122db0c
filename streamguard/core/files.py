"""Writing files so that a crash leaves the old contents or the new, and locking them."""

import fcntl
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from streamguard.core.errors import InputError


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


def output_path(name: str | os.PathLike[str], what: str, is_ours: Callable[[Path], bool]) -> Path:
    """Where to write a result. It may replace only an earlier one of its kind."""
    path = Path(name)
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"cannot write {path}: name a file in a folder that exists")
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
        raise InputError(f"{path} exists, and is not an earlier {what}. Name another file")
    return path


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


HEAD = "head.json"  # the file that makes a folder a store
