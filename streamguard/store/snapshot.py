"""One snapshot of a store, held still while it is read."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import msgspec

from streamguard.core.errors import DamagedStore, InputError
from streamguard.spec.spec import Spec
from streamguard.store import catalog, sql
from streamguard.store.head import (
    Commit,
    Head,
    Segment,
    checked_contents,
    read_head,
    salvage_advice,
)

if TYPE_CHECKING:
    from streamguard.spec.hours import Calendar

_FOLD_MACRO = re.compile(r"fold_(train|test)(?:\s*\(\s*([0-9]{1,18})\s*[,)])?")


@dataclass(frozen=True)
class Snapshot:
    root: Path
    head: Head  # always the latest, since its segments hold the rows of every snapshot
    commit: Commit
    sha256: str

    @property
    def spec(self) -> Spec:
        return self.head.spec

    @cached_property
    def calendar(self) -> "Calendar":
        from streamguard.store.segments import read_calendar  # `sql` does without pyarrow.

        return read_calendar(self.root, self.head)

    def train_start(self, cutoff: int) -> int | None:
        """The earliest `t0` in the training set at `cutoff`, or None if the window expands."""
        train = self.spec.walk_forward.train
        return None if train is None else int(self.calendar.earlier(cutoff, train))

    def bindings(self, segments: Iterable[Segment] | None = None) -> dict[str, str]:
        sessions = self.head.segments_of("sessions")
        chosen = self.head.segments if segments is None else [*segments, *sessions]
        if self.commit.snapshot < self.head.commit.snapshot:  # Some of its own may be gone.
            chosen = [segment for segment in chosen if segment.table != "open_labels"]
        return sql.bindings(self.root, self.spec, self.commit, chosen)

    @contextmanager
    def connect(
        self, names: list[str] | None = None, segments: Iterable[Segment] | None = None
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        """DuckDB with these views and macros (else all), over these segments (else all)."""
        with catalog.connect() as connection:
            try:
                wanted = sql.catalog_names() if names is None else names
                if wanted:
                    connection.execute(sql.definitions(wanted, self.bindings(segments)))
                yield connection
            except duckdb.Error as error:
                # The Parquet decoder's own errors are of no finer kind, and name no file.
                is_unnamed = type(error) is duckdb.Error
                named = (s for s in self.head.segments if is_unnamed or s.path in str(error))
                self.require_intact(named)
                if "'-(TIMESTAMPTZ_NS, TIMESTAMPTZ_NS)'" in str(error):
                    raise InputError(
                        "DuckDB cannot subtract times that have nanoseconds. Write "
                        "epoch_ns(t1) - epoch_ns(t0), or t1::TIMESTAMPTZ - t0::TIMESTAMPTZ"
                    ) from None
                raise InputError(str(error)) from None

    def require_intact(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            checked_contents(self.root, segment)

    @contextmanager
    def result(self, query: str, parameters: Any = None) -> Iterator[duckdb.DuckDBPyRelation]:
        """That of a user's query. A statement that gives none gives no rows."""
        self.require_intact(self._unchecked_in_folds(query))
        with self.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            result = connection.sql(query, params=parameters)
            yield connection.sql("SELECT true AS done LIMIT 0") if result is None else result

    def _unchecked_in_folds(self, query: str) -> list[Segment]:
        """The samples that the query's macros of folds may read, and do not check themselves."""
        samples = self.head.segments_of("samples")
        own = [segment for segment in samples if segment.first_snapshot <= self.commit.snapshot]
        older = own[: -len(sql.checked_by_folds(own))]
        wanted: dict[str, Segment] = {}
        for macro, number in set(_FOLD_MACRO.findall(query.lower())) if older else ():
            if not number:  # It is worked out in the query, and may be any.
                return older
            self.require_intact(folds := self.head.segments_of("folds"))
            for _, cutoff, start, end, *_ in self.rows("reading/folds", folds, number=number):
                if macro == "train":
                    start, end = self.train_start(cutoff), cutoff
                wanted |= {s.path: s for s in older if s.may_span(start, end)}
        return list(wanted.values())

    def rows(
        self, name: str, segments: Iterable[Segment] | None = None, **values: str
    ) -> list[tuple[Any, ...]]:
        """Run sql/NAME.sql."""
        with self.connect([]) as connection:
            return connection.execute(sql.render(name, self.bindings(segments) | values)).fetchall()

    def earlier(self, number: int) -> "Snapshot":
        if number == self.commit.snapshot:
            return self
        if not 0 <= number < self.commit.snapshot:
            raise InputError(f"there is no snapshot {number}; the latest is {self.commit.snapshot}")
        commits = self.head.segments_of("commits")
        near = [s for s in commits if s.first_snapshot <= number <= s.last_snapshot]
        self.require_intact(near)
        found = self.rows("reading/commit", near, number=sql.literal(number))
        if not found:
            raise DamagedStore(
                f"the commit of snapshot {number} is lost. {salvage_advice(self.root)}"
            )
        digest, record = found[0]
        return Snapshot(self.root, self.head, msgspec.json.decode(record, type=Commit), digest)


@contextmanager
def reading(root: Path, number: int | None = None) -> Iterator[Snapshot]:
    """The latest snapshot, or an earlier one. The writer keeps its files until the block ends."""
    head = read_head(root)
    with catalog.held_open(root / head.catalog):
        latest = Snapshot(root, head, head.commit, head.sha256)
        yield latest if number is None else latest.earlier(number)
