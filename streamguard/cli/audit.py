"""`streamguard audit`: look for leaks in a pipeline or in a finished table."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from streamguard.cli import options
from streamguard.cli.output import print_json, progress_bar
from streamguard.core.errors import InputError
from streamguard.core.user_code import load_object

if TYPE_CHECKING:
    from streamguard.ticks.reader import TickReader

_PIPELINE, _TABLE = "For a pipeline", "For a table"


@options.reads_files
def audit(
    target: Annotated[
        str, Argument(help="QUERY.sql, FILE.py:FUNCTION, or a table in CSV or Parquet.")
    ],
    files: options.MoreFiles = None,
    ignore: Annotated[
        list[str] | None, Option(help="A column that is meant to look ahead. Repeatable.")
    ] = None,
    as_json: options.Json = False,
    runs: Annotated[int, Option(help="The most runs.", rich_help_panel=_PIPELINE)] = 70,
    seed: Annotated[int, Option(help="Chooses the cutoffs.", rich_help_panel=_PIPELINE)] = 0,
    frame: Annotated[
        str,
        Option(
            metavar="pandas|polars|arrow", help="A function's input.", rich_help_panel=_PIPELINE
        ),
    ] = "pandas",
    inclusive: Annotated[
        bool, Option("--inclusive", help="Allow the ticks at t0 itself.", rich_help_panel=_PIPELINE)
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit 1 on an untested feature.", rich_help_panel=_PIPELINE)
    ] = False,
    split: Annotated[
        str | None, Option(help="The column of each row's set.", rich_help_panel=_TABLE)
    ] = None,
    embargo: Annotated[
        str | None, Option(help="Such as 40s; a number for integer times.", rich_help_panel=_TABLE)
    ] = None,
    label: Annotated[str | None, Option(help="The label's column.", rich_help_panel=_TABLE)] = None,
    known_at: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=TIMES", help="When it became known.", rich_help_panel=_TABLE),
    ] = None,
    *,
    reader: "TickReader",
) -> None:
    """Look for leaks in a pipeline, run on tick files, or in a finished table."""
    from streamguard.audit.audit import audit, audit_pipeline

    report: Any
    ignore, unproven = ignore or [], False
    if files:
        if split or embargo or label or known_at:
            raise InputError("--split, --embargo, --label and --known-at are for a finished table")
        # What a pipeline prints must not get into the JSON.
        with redirect_stdout(sys.stderr), progress_bar("auditing") as progress:
            report = audit_pipeline(
                load_pipeline(target),
                files,
                runs=runs,
                seed=seed,
                ignore=ignore,
                inclusive=inclusive,
                frame=frame,
                reader=reader,
                progress=progress,
            )
        unproven = strict and bool(report.untested.keys() - set(report.labels))
    else:
        clocks = options.pairs(known_at, "--known-at", "COLUMN=TIMES", "eps=published")
        report = audit(
            _table(target),
            split=split,
            embargo=int(embargo) if embargo and embargo.isdecimal() else embargo,
            label=label,
            known_at=clocks,
            ignore=ignore,
        )
    if as_json:
        print_json(report.to_dict())
    else:
        print(report)
    if not report.ok and not report.leaks:
        raise InputError("no column could be tested")
    raise typer.Exit(1 if report.leaks or unproven else 0)


def load_pipeline(target: str) -> Any:
    if target.lower().endswith(".sql"):
        return Path(target).read_text(encoding="utf-8-sig", errors="replace")
    if ":" not in target:
        raise InputError(f"{target}: name a pipeline as QUERY.sql or FILE.py:FUNCTION")
    return load_object(target)


def _table(target: str) -> Any:
    from streamguard.sources.labelled_table import read_labelled_table

    if target.lower().endswith((".sql", ".py")) or ".py:" in target:
        raise InputError(f"a pipeline is audited on ticks: streamguard audit {target} FILE...")
    return read_labelled_table(Path(target))
