"""Commit records, and `head.json`, which holds the latest. Replacing that file is the commit."""

import errno
import hashlib
import logging
import shlex
from collections.abc import Set
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from streamguard.core.errors import DamagedStore, InputError
from streamguard.core.files import HEAD
from streamguard.spec.spec import Spec, hash_of_spec
from streamguard.store.ledger import Ledger
from streamguard.store.migration import ledger_of_format_1

FORMAT = 2
CATALOG_LINK = "catalog.duckdb"


class Segment(Struct, frozen=True, omit_defaults=True):
    """One immutable Parquet file of one table."""

    path: str  # within the store: TABLE/SNAPSHOT-RANDOM.parquet
    sha256: str
    rows: int
    size: int  # of the rows in memory, in bytes
    first_snapshot: int  # of its rows, which compaction leaves as they were
    last_snapshot: int
    first_time: int | None = None
    last_time: int | None = None
    merges: int = 0
    symbols: list[str] = []  # all that it may hold, where they are few
    quick_hash: int | None = None  # DuckDB's own `hash` of a large file of samples

    def may_hold(self, symbols: Set[str] | None) -> bool:
        return symbols is None or not self.symbols or not symbols.isdisjoint(self.symbols)

    def may_span(self, start: int | None, end: int | None) -> bool:
        """Whether it may hold a time from `start` to `end`. None is no bound."""
        first, last = self.first_time or 0, self.last_time or 0
        return (start is None or start <= last) and (end is None or first <= end)

    @property
    def table(self) -> str:
        return self.path.partition("/")[0]


class Commit(Struct, frozen=True):
    """One link of the hash chain."""

    snapshot: int
    parent: str  # the hash of the commit before
    committed_at: int
    version: str
    store_id: str
    spec_sha256: str
    ledger_sha256: str
    watermark: int | None
    next_test_start: int | None
    waiting_from: int | None  # Samples known from this time on may still have lacked a feature.
    ticks: int
    samples: int
    folds: int
    unstamped_sources: list[str]
    unnumbered_sources: list[str]
    added: list[Segment]
    removed: list[str]
    open_labels: int | None = None  # In format 1, they are the rows that the commit adds.
    ended_samples: int | None = None  # those among them whose symbol the watermark has left behind


class Head(Struct, frozen=True, dict=True):
    format: int
    spec_tables: dict[str, Any]
    record: str  # the latest commit, as the very text that is hashed
    sha256: str
    catalog: str
    root: str  # where the store was when the catalog, which holds that path, was made
    segments: list[Segment]  # within a table, in the order of their rows
    ledger_json: msgspec.Raw
    seal: str = ""  # the hash of what the commit does not vouch for. Format 1 has none.

    def sealed(self) -> "Head":
        seal = sha256(msgspec.json.encode((self.catalog, self.root, self.segments)))
        return msgspec.structs.replace(self, seal=seal)

    def with_segments(self, segments: list[Segment]) -> "Head":
        return msgspec.structs.replace(self, segments=segments).sealed()

    @cached_property
    def commit(self) -> Commit:
        return msgspec.json.decode(self.record, type=Commit)

    @cached_property
    def spec(self) -> Spec:
        return Spec.stored(self.spec_tables)

    def ledger(self) -> Ledger:
        """A copy for the caller to change."""
        if self.format == 1:
            migrated = ledger_of_format_1(msgspec.json.decode(self.ledger_json))
            return msgspec.convert(migrated, Ledger, str_keys=True)
        return msgspec.json.decode(self.ledger_json, type=Ledger)

    def segments_of(self, table: str) -> list[Segment]:
        return [segment for segment in self.segments if segment.table == table]


class _Format(Struct):
    format: int


def sha256(contents: Any) -> str:
    return hashlib.sha256(contents.encode() if isinstance(contents, str) else contents).hexdigest()


def born(path: Path | str) -> int:
    """The number in a segment's or a catalog's name. No snapshot before that one lists it."""
    return int(Path(path).name.partition("-")[0])


def _quoted(root: Path) -> str:
    return shlex.quote(str(root))


def salvage_advice(root: Path) -> str:
    command = f"streamguard rebuild {_quoted(root)} NEW_STORE --salvage"
    return f"Copy it back from a backup, or run: {command}"


def checked_contents(root: Path, segment: Segment) -> bytes:
    path = root / segment.path
    try:
        if sha256(contents := path.read_bytes()) == segment.sha256:
            return contents
        fault = "is damaged: it does not match the hash in its commit"
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EIO):  # The others are no fault of the file.
            raise
        fault = "is missing" if error.errno == errno.ENOENT else f"is damaged: {error.strerror}"
    raise DamagedStore(f"{path} {fault}. {salvage_advice(root)}")


def is_store(root: Path) -> bool:
    return (root / HEAD).exists() or any(root.glob("commits/*.parquet"))


def read_head(root: Path) -> Head:
    """From `head.json`, or if that is lost, from its copy in the latest commit."""
    head, fault = head_and_fault(root)
    if fault:
        _warn_once(fault)
    return head


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("streamguard").warning("%s", message)


def head_and_fault(root: Path) -> tuple[Head, str | None]:
    """The head, and what is wrong with its file if it had to come from the commits."""
    path, found = root / HEAD, FORMAT
    try:
        contents = path.read_bytes()
        found = msgspec.json.decode(contents, type=_Format).format
        if (head := _decoded(contents)).format in range(1, FORMAT + 1):
            return head, None
        fault, is_whole = f"{path} is damaged: it names the format {found}", True
    except (FileNotFoundError, NotADirectoryError):
        if not is_store(root):
            advice = "`streamguard ingest` or `run` makes one"
            advice = "Name the store's folder first" if root.is_file() else advice
            raise InputError(f"{root} is not a store. {advice}") from None
        fault, is_whole = f"{path} is missing", False
    except ValueError as error:
        fault, is_whole = f"{path} is damaged: {error}", False
    # A newer format is told from a damaged number by the copy.
    copy = _copy_in_commits(root) if found <= FORMAT or is_whole else None
    if copy is not None and copy.format <= FORMAT:
        return copy, (
            f"{fault}, so it was read from the latest commit. The next writer restores it, and so "
            f"does: streamguard repair {_quoted(root)}"
        )
    if found > FORMAT or copy is not None:
        raise InputError(
            f"{root} has store format {copy.format if copy else found}, and this streamguard "
            f"reads up to {FORMAT}. Upgrade streamguard"
        )
    raise DamagedStore(
        f"{fault}, and the commits hold no copy of it. Run this with the store's spec: "
        f"streamguard rebuild {_quoted(root)} NEW_STORE --salvage --spec SPEC"
    )


def _decoded(contents: bytes | str) -> Head:
    head = msgspec.json.decode(contents, type=Head)
    if not (
        sha256(head.record) == head.sha256
        and hash_of_spec(head.spec_tables) == head.commit.spec_sha256
        and sha256(head.ledger_json) == head.commit.ledger_sha256
        and head.seal in ("", head.sealed().seal)
    ):
        raise ValueError("it does not match its own hashes")
    return head


def _copy_in_commits(root: Path) -> Head | None:
    """A commit's own segment holds the head that it made, which lists every other segment."""
    import pyarrow as pa  # `status` does without it.
    import pyarrow.parquet as pq

    from streamguard.core.arrow import reader_of

    paths = sorted(root.glob("commits/[0-9]*-*.parquet"), reverse=True)
    # An older copy would silently undo commits. A newer one is of a commit that a crash cut short
    # after all its segments were on disk, which is as good as any.
    link = root / CATALOG_LINK
    oldest = born(link.readlink()) if link.is_symlink() else born(paths[0]) - 1 if paths else 0
    for path in (path for path in paths if born(path) >= oldest):
        with suppress(pa.ArrowException, OSError, ValueError, KeyError):
            contents = path.read_bytes()
            head = _decoded(pq.ParquetFile(reader_of(contents)).read()["head"][0].as_py())
            number, name = head.commit.snapshot, f"commits/{path.name}"
            own = Segment(name, sha256(contents), 1, len(head.record), number, number)
            return head.with_segments([*head.segments, own])
    return None
