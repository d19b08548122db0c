"""Commands that load files and rebuild stores."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamguard.cli import options

if TYPE_CHECKING:
    from streamguard.ingesting import Ingested


def ingest(
    store: options.StorePath,
    files: options.Files,
    spec: options.SpecPath = None,
    refold: Annotated[
        bool, Option("--refold", help="Clear again the folds that these ticks come before.")
    ] = False,
    symbol: options.Symbol = None,
    columns: options.Columns = None,
    time_unit: options.TimeUnit = None,
    date_order: options.DateOrder = None,
    timezone: options.Timezone = None,
    decimal: options.DecimalMark = None,
) -> None:
    """Load tick files, all or nothing. Makes the store if there is none."""
    from streamguard.cli.output import progress_bar
    from streamguard.ingesting import ingest

    reader = options.tick_reader(symbol, columns, time_unit, date_order, timezone, decimal)
    chosen = options.load_spec(spec)
    with progress_bar("ingesting") as progress:
        result = ingest(store, files, chosen, refold=refold, reader=reader, progress=progress)
    _report(store, result)


def rebuild(
    store: options.StorePath,
    new_store: Annotated[Path, Argument(help="A new folder, or an earlier rebuild to catch up.")],
    files: options.MoreFiles = None,
    spec: options.SpecPath = None,
    symbol: options.Symbol = None,
    columns: options.Columns = None,
    time_unit: options.TimeUnit = None,
    date_order: options.DateOrder = None,
    timezone: options.Timezone = None,
    decimal: options.DecimalMark = None,
) -> None:
    """Make a new store from another's ticks, with a new spec or with older files added."""
    from streamguard.cli.output import progress_bar
    from streamguard.rebuilding import rebuild

    reader = options.tick_reader(symbol, columns, time_unit, date_order, timezone, decimal)
    chosen = options.load_spec(spec)
    with progress_bar("rebuilding") as progress:
        result = rebuild(store, new_store, files or [], chosen, reader=reader, progress=progress)
    _report(new_store, result)


def _report(store: Path, result: "Ingested") -> None:
    from streamguard.cli.output import counted
    from streamguard.store.head import read_head
    from streamguard.store.status import notes

    for name in result.skipped:
        print(f"skipped {name}: the store already has it")
    print(
        f"{store}: added {counted(result.ticks, 'tick')}, {counted(result.samples, 'sample')} and "
        f"{counted(result.folds, 'fold')}; snapshot {result.snapshot}"
    )
    if result.ignored:
        print("ignored: " + ", ".join(f"{count:,} {why}" for why, count in result.ignored.items()))
    if result.overlapped:
        print(f"{counted(result.overlapped, 'tick')} in the files gave way to stored ones")
    if result.behind_folds:
        print(
            "note: folds had already cleared without these ticks of "
            f"{', '.join(result.behind_folds)}. "
            "Ingest all symbols in one command, or with --refold, to have them in every fold."
        )
    head = read_head(store)
    for text in notes(head.spec, head.ledger()):
        print(f"note: {text}")
