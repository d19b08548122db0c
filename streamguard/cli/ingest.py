"""`streamguard ingest`, and the summary of what was loaded."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamguard.cli import options

if TYPE_CHECKING:
    from streamguard.ingest.files import Ingested
    from streamguard.sources.survey import Survey
    from streamguard.spec.spec import Spec
    from streamguard.ticks.reader import TickReader

_SYMBOLS_SHOWN = 8


@options.reads_files
def ingest(
    store: options.StorePath,
    files: options.Files,
    spec: options.SpecPath = None,
    refold: Annotated[
        bool, Option("--refold", help="Clear again the folds that these ticks come before.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Read the files and say what they hold. Store nothing.")
    ] = False,
    scheduler: options.Scheduler = None,
    *,
    reader: "TickReader",
) -> None:
    """Load tick files, all or nothing. Makes the store if there is none."""
    from streamguard.cli.output import progress_bar

    chosen = options.load_spec(spec)
    if dry_run:
        from streamguard.ingest.dry_run import survey

        with progress_bar("reading") as progress:
            found = survey(files, chosen, reader=reader, progress=progress)
        _print_found(found)
        _print_ignored(found.ignored)
        for text in found.notes:
            print(f"note: {text}")
        print(f"dry run: {store} was not touched")
        return
    from streamguard.ingest.files import ingest

    with progress_bar("ingesting") as progress:
        result = ingest(
            store,
            files,
            chosen,
            refold=refold,
            scheduler=scheduler,
            reader=reader,
            progress=progress,
        )
    print_result(store, result, chosen)


def _print_found(surveys: "list[Survey]") -> None:
    from streamguard.core.text import counted
    from streamguard.core.times import format_time

    for found in surveys:
        symbols = sorted(found.symbols)
        more = len(symbols) - _SYMBOLS_SHOWN
        kinds = {"quote": found.quotes, "trade": found.trades, "book message": found.book_messages}
        kinds |= {"external value": found.values, "adjustment": found.adjustments}
        facts = {
            "format": f"{found.format}, {counted(found.files, 'file')}",
            "columns": _columns(found.columns),
            "not read": ", ".join(map(repr, found.unread)),
            "clock": found.clock,
            "unit": found.unit,
            "zone": found.zone,
            "symbols": ", ".join(symbols[:_SYMBOLS_SHOWN]) + (f" and {more:,} more" * (more > 0)),
            "span": f"{format_time(found.first)} to {format_time(found.last)}",
            "ticks": ", ".join(counted(count, kind) for kind, count in kinds.items() if count),
            "quality": f"{found.crossed:,} crossed, {found.repeated:,} repeated stamps, "
            f"{found.out_of_order:,} out of order",
        }
        print("".join(f"{name:<8} {text}\n" for name, text in facts.items() if text))
    if any(found.book_messages for found in surveys) and not any(f.snapshots for f in surveys):
        print("note: the files have no snapshot, and changes to a book give no quote until one.")


def _columns(columns: dict[str, str]) -> str:
    """A book with its levels in columns is shown by its first level."""
    depth = sum(name.startswith("bid:") for name in columns)
    shown = {name.removesuffix(":1"): own for name, own in columns.items()}
    names = [n if n == own else f"{n}={own!r}" for n, own in shown.items() if ":" not in n]
    return ", ".join(names) + f", and so on for {depth} levels" * (depth > 0)


def _print_ignored(counts: dict[str, int]) -> None:
    if counts:
        print("ignored: " + ", ".join(f"{count:,} {why}" for why, count in counts.items()))


def print_result(store: Path, result: "Ingested", spec: "Spec | None") -> None:
    from streamguard.core.text import counted
    from streamguard.store.head import read_head
    from streamguard.store.status import notes

    _print_found(result.found)
    for name in result.skipped:
        print(f"skipped {name}: it is a copy of a file that the store has")
    print(
        f"{store}: added {counted(result.ticks, 'tick')}, {counted(result.samples, 'sample')} and "
        f"{counted(result.folds, 'fold')}; snapshot {result.snapshot}"
    )
    _print_ignored(result.ignored)
    if result.repeats:
        print(f"left out {counted(result.repeats, 'trade')} that the files repeat")
    if result.overlapped:
        print(f"{counted(result.overlapped, 'tick')} in the files gave way to stored ones")
    if result.behind_folds:
        print(
            "note: folds had already cleared without these ticks of "
            f"{', '.join(result.behind_folds)}. "
            "Ingest all symbols in one command, or with --refold, to have them in every fold."
        )
    if spec is not None and not spec.features:
        print("note: the spec names no [features], so its samples have labels and no features.")
    head = read_head(store)
    for text in notes(head.spec, head.ledger()):
        print(f"note: {text}")
