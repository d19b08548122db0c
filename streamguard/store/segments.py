"""Segments to and from Parquet."""

import logging
import secrets
from collections.abc import Iterator, Set
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streamguard.core.arrow import from_text, reader_of, to_arrow, to_numpy
from streamguard.core.errors import DamagedStore
from streamguard.core.files import write_durably
from streamguard.spec.hours import Calendar
from streamguard.store import catalog
from streamguard.store.head import Head, Segment, checked_contents, salvage_advice, sha256
from streamguard.store.tables import TIME_COLUMN
from streamguard.ticks.schema import STORED, TEXT

# In memory. Staged rows are written out at this size, and such a segment is never rewritten.
FULL_BYTES = 16 << 20
_ROW_GROUP = 1 << 17
_QUICK_HASH_BYTES = 1 << 20  # A query checks a smaller file by its SHA-256 in 2 ms.
_NAMED_SYMBOLS = 8  # More would swell head.json, and rule out few readers.
_WORDS = (*(name for name, type in STORED.items() if type == TEXT), "outcome", "cause")
_FILTERED = ("symbol", "time", "t0", "known_time", "snapshot")


def write_segment(root: Path, name: str, rows: pa.Table, snapshot: int, merges: int = 0) -> Segment:
    """Write rows of the table `name`, for the commit `snapshot` or a later one to add."""
    size = rows.nbytes
    rows = rows.select([c for c in rows.column_names if rows[c].null_count < len(rows)])
    # A column that is declared to have no nulls is written a fifth faster.
    schema = pa.schema(
        field.with_nullable(rows[field.name].null_count > 0) for field in rows.schema
    )
    rows = pa.Table.from_arrays(rows.columns, schema=schema)
    counters = [f.name for f in rows.schema if pa.types.is_timestamp(f.type) or f.type == "int64"]
    # Sizes and levels repeat, and so suit dictionaries. For other numbers, zstd alone is faster.
    repeating = [
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
        for field in rows.schema
        if field.name not in counters and (field.name.endswith("size") or field.type != "double")
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(
        rows,
        sink,
        compression="zstd",
        data_page_version="1.0",  # Version 2 leaves the marks of nulls and lists uncompressed.
        row_group_size=_ROW_GROUP,
        max_rows_per_page=_ROW_GROUP,
        write_batch_size=_ROW_GROUP // 4,
        use_dictionary=repeating,
        column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
        write_statistics=[column for column in _FILTERED if column in rows.column_names],
        store_schema=False,
    )
    contents = sink.getvalue()
    path = f"{name}/{snapshot:010}-{secrets.token_hex(4)}.parquet"
    write_durably(root / path, contents)
    times = to_numpy(rows[TIME_COLUMN[name]]) if name in TIME_COLUMN else None
    symbols = from_text(rows["symbol"])[1] if name == "ticks" else []
    is_large = name == "samples" and len(contents) >= _QUICK_HASH_BYTES
    return Segment(
        path=path,
        sha256=sha256(contents),
        rows=len(rows),
        size=size,
        first_snapshot=int(to_numpy(rows["snapshot"]).min()),
        last_snapshot=int(to_numpy(rows["snapshot"]).max()),
        first_time=None if times is None else int(times.min()),
        last_time=None if times is None else int(times.max()),
        merges=merges,
        symbols=symbols if len(symbols) <= _NAMED_SYMBOLS else [],
        quick_hash=catalog.quick_hash(root / path) if is_large else None,
    )


class Damage(dict[str, str]):
    """For work that must go on without them: the damaged segments met so far, and each fault."""

    def __init__(self, root: Path, with_advice: bool = True) -> None:
        self._root, self._left_out = root, "" if with_advice else salvage_advice(root)

    def read(self, segment: Segment) -> pa.Table | None:
        if segment.path not in self:
            try:
                return read_segment(self._root, segment)
            except DamagedStore as error:
                self[segment.path] = str(error)
                logging.getLogger("streamguard").warning(
                    "%s", str(error).removesuffix(self._left_out)
                )
        return None

    def require(self, segment: Segment) -> pa.Table:
        if (rows := self.read(segment)) is None:
            raise DamagedStore(self[segment.path])
        return rows

    def read_whole(self, segments: list[Segment]) -> list[pa.Table] | None:
        """The rows of each segment, or None if any is damaged."""
        tables = [self.read(segment) for segment in segments]
        return None if any(rows is None for rows in tables) else tables


def read_segment(root: Path, segment: Segment) -> pa.Table:
    """The rows, checked against the hash so that damage is never copied onward."""
    source = reader_of(checked_contents(root, segment))
    metadata = pq.read_metadata(source)
    words = [name for name in metadata.schema.names if name in _WORDS]
    return pq.ParquetFile(source, metadata=metadata, read_dictionary=words).read()


def read_table(
    root: Path,
    head: Head,
    name: str,
    after: int = -1,
    until: int | None = None,
    symbols: Set[str] | None = None,
) -> Iterator[pa.Table]:
    """The rows that snapshots `after + 1` to `until` added, in order, a segment at a time.

    With `symbols`, segments that are known to hold none of them are passed over.
    """
    last = head.commit.snapshot if until is None else until
    for segment in head.segments_of(name):
        in_range = segment.first_snapshot <= last and segment.last_snapshot > after
        if in_range and segment.may_hold(symbols):
            rows = added_by(read_segment(root, segment), after, last)
            if len(rows):
                yield rows


def added_by(rows: pa.Table, after: int, last: int) -> pa.Table:
    """Those of a segment's rows that snapshots `after + 1` to `last` added."""
    snapshots = to_numpy(rows["snapshot"])
    wanted = (snapshots > after) & (snapshots <= last)
    return (rows if wanted.all() else rows.filter(to_arrow(wanted))).combine_chunks()


def of_symbol(rows: pa.Table, symbol: str) -> pa.Table:
    positions, symbols = from_text(rows["symbol"])
    return rows.filter(to_arrow(positions == (symbols.index(symbol) if symbol in symbols else -1)))


def read_calendar(root: Path, head: Head) -> Calendar:
    return Calendar(next(read_table(root, head, "sessions"), None))
