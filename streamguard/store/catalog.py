"""`catalog.duckdb`: a link to a small DuckDB file of views and macros, new for each commit.

DuckDB lets nobody read a file that a process is writing, and hands a process that has a file
open the same one again. So each catalog has a name that is never used twice.
"""

import fcntl
import glob
import os
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from streamguard.core.files import draft_of, sync_folder
from streamguard.store import sql
from streamguard.store.head import CATALOG_LINK

FOLDER = "catalogs"
# By process, so that a forked one leaves its parent's alone.
_IDLE: dict[int, list[duckdb.DuckDBPyConnection]] = defaultdict(list)


def connect(*, threads: int | None = None) -> duckdb.DuckDBPyConnection:
    """A database in memory that never downloads an extension."""
    config: dict[str, Any] = {"autoinstall_known_extensions": False}
    # Made only if a query outgrows memory. By default it would be in the working directory.
    config["temp_directory"] = f"{tempfile.gettempdir()}/streamguard-{secrets.token_hex(8)}"
    return duckdb.connect(config=config | ({"threads": threads} if threads else {}))


@contextmanager
def _shared_connection() -> Iterator[duckdb.DuckDBPyConnection]:
    """To a database that is kept for the next call, since starting one takes 15 ms."""
    try:
        database = _IDLE[os.getpid()].pop()
    except IndexError:
        database = connect(threads=1)
        database.execute("SET enable_external_file_cache = false")
    try:
        yield database
    except BaseException:
        database.close()
        raise
    _IDLE[os.getpid()].append(database)


def quick_hash(path: Path) -> int:
    """What sql/parts/intact.sql checks a file by, eight times faster than by its SHA-256."""
    with _shared_connection() as connection:
        name = sql.literal(glob.escape(str(path)))
        return connection.execute(f"SELECT hash(content) FROM read_blob({name})").fetchall()[0][0]


def new_name(snapshot: int) -> str:
    """A catalog's path within the store."""
    return f"{FOLDER}/{snapshot:010}-{secrets.token_hex(4)}.duckdb"


def build(root: Path, name: str, values: Mapping[str, str]) -> None:
    try:
        with _shared_connection() as connection:
            connection.execute(
                f"ATTACH {sql.literal(str(root / name))} AS built (BLOCK_SIZE 16384);"
                "USE built; BEGIN"
            )
            connection.execute(sql.definitions(sql.catalog_names(), values))
            connection.execute("COMMIT; CHECKPOINT built; USE memory; DETACH built")
    except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
        raise OSError(f"cannot write {root / name}: {error}") from None
    (root / name).with_suffix(".readers").touch()
    sync_folder(root / FOLDER)


def publish(root: Path, name: str) -> None:
    draft = draft_of(root / CATALOG_LINK)
    draft.symlink_to(name)
    draft.replace(root / CATALOG_LINK)


@contextmanager
def held_open(path: Path) -> Iterator[None]:
    """Keep the writer from deleting the files that a catalog lists, as a DuckDB client does."""
    # The lock is on a file of its own: closing the catalog would drop the lock of any DuckDB
    # connection that this process has on it.
    with ExitStack() as held:
        with suppress(OSError):  # A copy of a store may lack it, but has no writer either.
            fcntl.flock(held.enter_context(path.with_suffix(".readers").open("rb")), fcntl.LOCK_SH)
        yield


def is_in_use(path: Path) -> bool:
    """Whether a reader in Python, or a DuckDB client in any process, has the catalog open."""
    try:
        with path.with_suffix(".readers").open("ab") as readers:
            fcntl.flock(readers, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _open_in_this_process(path):
            return True
        with path.open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    return False


def _open_in_this_process(path: Path) -> bool:
    # A process does not see its own POSIX locks.
    wanted = path.stat()
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError):
            if os.path.samestat(os.fstat(int(descriptor)), wanted):
                return True
    return False
