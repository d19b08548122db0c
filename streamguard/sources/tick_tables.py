"""Tables in memory, read exactly as Arrow files that hold them would be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa

from streamguard.sources.agreement import Agreement
from streamguard.sources.batch import Batch, numbered
from streamguard.sources.detection import Format
from streamguard.sources.fingerprint import Fingerprint
from streamguard.sources.markets import MarketSymbols
from streamguard.sources.raw_file import RawFile
from streamguard.sources.tick_file import TickFile, refuse_unused
from streamguard.ticks.reader import TickReader


@dataclass
class HeldTable(RawFile):
    table: pa.Table = field(kw_only=True, compare=False, repr=False)

    @property
    def folders(self) -> tuple[str, ...]:
        return ()


def _read(held: HeldTable, reader: TickReader, rows: int) -> Iterator[Batch]:
    table = held.table.select(reader.select(reader.names_in(held.table.schema)).positions)
    for start in range(0, len(table), rows):
        part = table.slice(start, rows)
        yield Batch(part, numbered("row", start), (start + len(part)) / len(table))


def as_files(tables: Sequence[pa.Table], reader: TickReader) -> list[TickFile]:
    """Errors name each by its place in the list. One with no rows is passed over."""
    form = Format.of("arrow", SimpleNamespace(read=_read))
    naming, files = Agreement(MarketSymbols(reader.symbol, reader.with_market)), []
    for number, table in enumerate(tables, 1):
        if len(table):
            name = f"table {number}" if len(tables) > 1 else "the table"
            held, own = HeldTable(Path(name), table=table), Fingerprint([], [name], 0)
            file = TickFile(held, form, replace(reader), naming, len(table), own)
            files.append(replace(file, number=number * (len(tables) > 1)))
    if files:
        refuse_unused(files, reader)
    return files
