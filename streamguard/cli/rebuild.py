"""`streamguard rebuild`."""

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
    scheduler: options.Scheduler = None,
    *,
    reader: "TickReader",
) -> None:
    """Make a new store from another's ticks, with a new spec or with older files added."""
    from streamguard.cli.output import progress_bar
    from streamguard.ingest.rebuild import rebuild

    chosen = options.load_spec(spec)
    with progress_bar("rebuilding") as progress:
        result = rebuild(
            store,
            new_store,
            files or [],
            chosen,
            start=start,
            end=end,
            scheduler=scheduler,
            reader=reader,
            progress=progress,
        )
    print_result(new_store, result, chosen, reader)
