"""The table `files`: which files a store holds whole, and what its rebuild left out."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from streamguard.ingest.adjusted_bars import check_adjusted_bars
from streamguard.ingest.corrections import Contents, TickCorrections
from streamguard.sources.tick_file import TickFile, unseen
from streamguard.store.head import Head
from streamguard.store.ledger import Ledger
from streamguard.store.segments import Damage, read_table
from streamguard.store.staging import Stager
from streamguard.ticks import codes

_NO_FILE = ""  # the digest of a row that holds a rebuild's corrections


def unseen_files(
    root: Path, head: Head, files: list[TickFile]
) -> tuple[list[TickFile], list[TickFile]]:
    """The files that a store has not taken in, and the rest.

    One whose record is damaged counts as new, and is then refused for lying behind the clock.
    """
    return unseen(files, {row["sha256"] for row in _readable_rows(root, head)} - {_NO_FILE})


def _readable_rows(root: Path, head: Head) -> Iterator[dict[str, str]]:
    damage = Damage(root)
    intact = [segment for segment in head.segments_of("files") if damage.read(segment) is not None]
    return _rows(root, head.with_segments(intact))


def remember(stager: Stager, files: Iterable[TickFile], left_out: TickCorrections) -> None:
    """Record the files that have been read, but for those that were cut."""
    held = ((file, _contents(file)) for file in files)
    records = [file.record() | _details(own) for file, own in held if not left_out.cuts(own)]
    stager.stage_records("files", records)


def require_agreement(
    root: Path, head: Head, files: list[TickFile], left_out: TickCorrections, ledger: Ledger
) -> None:
    """Once they are loaded, check files against each other and those that the store keeps."""
    held = [(file.path.name, _contents(file)) for file in files]
    for row in _readable_rows(root, head) if files else ():
        if row["sha256"] != _NO_FILE:
            stored = msgspec.json.decode(row["details"], type=Contents | None)
            if stored and not left_out.touches(stored):
                held.append((row["name"], stored))
                if stored.has_zone is not None:
                    files[0].naming.agree_with_stored(stored.has_zone, row["name"])
    check_adjusted_bars(held, ledger)


def copy_whole(
    stager: Stager, root: Path, head: Head, after: int, left_out: TickCorrections
) -> None:
    """Take over another store's files. One that has lost ticks must be free to load again."""
    records = [
        row
        for row in _rows(root, head, after)
        if row["sha256"] != _NO_FILE
        and not left_out.touches(msgspec.json.decode(row["details"], type=Contents | None))
    ]
    stager.stage_records("files", records)


def save_corrections(stager: Stager, corrections: TickCorrections) -> None:
    stager.stage_records("files", [{"name": "rebuild", "sha256": _NO_FILE} | _details(corrections)])


def read_corrections(root: Path, head: Head) -> TickCorrections:
    saved = [row["details"] for row in _rows(root, head) if row["sha256"] == _NO_FILE]
    return msgspec.json.decode(saved[-1], type=TickCorrections) if saved else TickCorrections()


def _rows(root: Path, head: Head, after: int = -1) -> Iterator[dict[str, str]]:
    for rows in read_table(root, head, "files", after):
        for row in rows.drop_columns("snapshot").to_pylist():
            yield row | {"details": row.get("details") or "null"}  # Format 1 has none.


def _details(value: Contents | TickCorrections) -> dict[str, str]:
    return {"details": msgspec.json.encode(value, order="deterministic").decode()}


def _contents(file: TickFile) -> Contents:
    survey = file.survey
    counts = {
        codes.QUOTE: survey.quotes + survey.book_messages,
        codes.TRADE: survey.trades,
        codes.VALUE: survey.values,
        codes.ADJUSTMENT: survey.adjustments,
    }
    kinds = {kind for kind, count in counts.items() if count}
    return Contents(
        survey.symbols, kinds, survey.first, survey.last, file.naming.has_zone, survey.shares
    )
