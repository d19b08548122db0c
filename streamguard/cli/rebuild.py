"""`streamguard rebuild`."""

import sys
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamguard.cli import options
from streamguard.cli.ingest import print_result

if TYPE_CHECKING:
    from streamguard.ticks.reader import TickReader


@options.reads_files
def rebuild(
    store: options.StorePath,
    new_store: Annotated[Path, Argument(help="A new folder, or an earlier rebuild to catch up.")],
    files: options.MoreFiles = None,
    spec: options.SpecPath = None,
    start: Annotated[str | None, Option(help="Leave out the ticks before this time.")] = None,
    end: Annotated[str | None, Option(help="Leave out the ticks from this time on.")] = None,
    replace: Annotated[
        list[Path] | None,
        Option(metavar="FILE...", help="The files from here on win over the stored ticks."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(metavar="SYMBOL:FROM..TO", help="Leave out this stretch, as a gap. Repeatable."),
    ] = None,
    salvage: Annotated[
        bool, Option("--salvage", help="Make a gap of ticks that damage has made unreadable.")
    ] = False,
    scheduler: options.Scheduler = None,
    *,
    reader: "TickReader",
) -> None:
    """Make a new store from another's ticks: with a new spec, older files, or corrections."""
    from streamguard.cli.output import progress_bar
    from streamguard.core.text import counted
    from streamguard.ingest.rebuild import rebuild

    chosen = options.load_spec(spec)
    adding, replacing = _split_at_replace(files or [], replace or [])
    with progress_bar("rebuilding") as progress:
        result = rebuild(
            store,
            new_store,
            adding,
            chosen,
            start=start,
            end=end,
            replace=replacing,
            drop=drop or [],
            salvage=salvage,
            scheduler=scheduler,
            reader=reader,
            progress=progress,
        )
    print_result(new_store, result, chosen)
    if result.overlapped and adding:
        print("note: to let a file win over the stored ticks, name it after --replace.")
    if result.replaced:
        print(f"replaced {counted(result.replaced, 'stored tick')}")
    if result.dropped:
        print(f"dropped {counted(result.dropped, 'tick')}")


def _split_at_replace(files: list[Path], replace: list[Path]) -> tuple[list[Path], list[Path]]:
    """Typer gives an option one value, and takes the rest of `--replace *.csv` for plain files."""
    if not replace:
        return files, []
    before = set(map(Path, takewhile(lambda word: not word.startswith("--replace"), sys.argv)))
    adding = list(takewhile(before.__contains__, files))
    return adding, replace + files[len(adding) :]
