"""Commands that read a store, and the one that repairs it."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from streamguard.cli.options import Json, StorePath
from streamguard.cli.output import note, print_as, status_text
from streamguard.core.errors import DamagedStore
from streamguard.core.text import counted

SnapshotNumber = Annotated[int | None, Option(help="Read this earlier snapshot.")]


def status(store: StorePath, json: Json = False) -> None:
    """Show each symbol's clock, labels and ignored ticks, and when the next fold clears."""
    from streamguard.store.head import read_head
    from streamguard.store.status import status_of

    print_as(json, status_of(store.resolve(), read_head(store)), status_text)


def sql(
    store: StorePath,
    query: Annotated[str, Argument(help='Such as "FROM folds". Times with no offset are UTC.')],
    format: Annotated[Literal["table", "csv", "json"], Option(help="How to print it.")] = "table",
    snapshot: SnapshotNumber = None,
) -> None:
    """Query the store's views and macros with DuckDB."""
    from streamguard.cli.query_output import print_result
    from streamguard.store.snapshot import reading

    with reading(store.resolve(), snapshot) as opened, opened.result(query) as result:
        print_result(result, format)


def export(
    store: StorePath,
    output: Annotated[Path, Option("--output", "-o", help="The Parquet file to write.")],
    fold: Annotated[int | None, Option(help="A cleared fold's number.")] = None,
    cutoff: Annotated[str | None, Option(help="A time. The default is the watermark.")] = None,
    weight: Annotated[str | None, Option(help="uniqueness, attribution or equal.")] = None,
    decay: Annotated[str | None, Option(help="none, linear or exponential.")] = None,
    oldest: Annotated[float | None, Option(help="Where linear decay starts, from 0 to 1.")] = None,
    half_life: Annotated[str | None, Option(help="Of exponential decay, such as 2h.")] = None,
    snapshot: SnapshotNumber = None,
) -> None:
    """Write a training set as one Parquet file that carries its certificate."""
    from streamguard.store.head import read_head
    from streamguard.store.reader import Store

    weights = {"weight": weight, "decay": decay, "oldest": oldest, "half_life": half_life}
    opened = Store(store, snapshot)
    claims = opened.export(output, cutoff, fold=fold, **weights)
    if fold is not None:
        symbols = read_head(store).ledger().symbols
        missed = {name for name, symbol in symbols.items() if fold <= symbol.missed_folds}
        if lacking := sorted(missed.union(opened.fold(fold).behind)):
            note(
                f"note: fold {fold} cleared before {', '.join(lacking)} had reached its cutoff. "
                f"--cutoff {claims['cutoff']} also gives the rows that have come since."
            )
    print(
        f"{output}: {claims['rows']:,} rows known at {claims['cutoff']}, "
        f"from snapshot {claims['snapshot']}"
    )


def repair(store: StorePath) -> None:
    """Write a store's head, catalog and checkpoint afresh, and list the damage that is left."""
    from streamguard.guard.guard import open_ingress
    from streamguard.store.head import read_head

    read_head(store)  # Or an empty folder would become a store.
    with closing(open_ingress(store, unattended=True)) as ingress, ingress.transaction():
        pass
    damage, segments = ingress.writer.damaged, ingress.writer.head.segments
    if count := sum(damage.read(segment) is None for segment in segments):
        raise DamagedStore(f"{counted(count, 'segment')} cannot be repaired in place: see above")
    print(f"{store}: repaired, and its {len(segments):,} segments are whole")
