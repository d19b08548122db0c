"""Commit records, and `head.json`, which holds the latest. Replacing that file is the commit."""

import hashlib
from collections.abc import Set
from functools import cached_property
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

    def may_hold(self, symbols: Set[str] | None) -> bool:
        return symbols is None or not self.symbols or not symbols.isdisjoint(self.symbols)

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


class Head(Struct, frozen=True, dict=True):
    format: int
    spec_tables: dict[str, Any]
    record: str  # the latest commit, as the very text that is hashed
    sha256: str
    catalog: str
    root: str  # where the store was when the catalog, which holds that path, was made
    segments: list[Segment]  # within a table, in the order of their rows
    ledger_json: msgspec.Raw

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


def read_head(root: Path) -> Head:
    path = root / HEAD
    try:
        contents = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        if any(root.glob("commits/*.parquet")):
            raise DamagedStore(f"{path} is missing") from None
        advice = (
            "Name the store's folder first"
            if root.is_file()
            else "`streamguard ingest` or `run` makes one"
        )
        raise InputError(f"{root} is not a store. {advice}") from None
    try:
        if (found := msgspec.json.decode(contents, type=_Format).format) > FORMAT:
            raise InputError(
                f"{root} has store format {found}, and this streamguard reads up to {FORMAT}. "
                "Upgrade streamguard"
            )
        head = msgspec.json.decode(contents, type=Head)
        intact = (
            sha256(head.record) == head.sha256
            and hash_of_spec(head.spec_tables) == head.commit.spec_sha256
            and sha256(head.ledger_json) == head.commit.ledger_sha256
        )
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedStore(f"{path} is damaged: {error}") from None
    if not intact:
        raise DamagedStore(f"{path} is damaged: it does not match its own hashes")
    return head
