"""Arguments and options that several commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from streamguard.core.errors import InputError

if TYPE_CHECKING:
    from streamguard.spec.spec import Spec

_PANEL = "What the files do not say"
_FILES = "Tick files, folders or globs."

StorePath = Annotated[Path, Argument(metavar="STORE", help="The store's folder.")]
Files = Annotated[list[Path], Argument(metavar="FILE", help=_FILES)]
MoreFiles = Annotated[list[Path] | None, Argument(metavar="FILE", help=_FILES)]
SpecPath = Annotated[Path | None, Option("--spec", help="A TOML spec, for a new store.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on this Dask cluster, over a shared file system."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for programs.")]

# The options of a `TickReader`: the field, its type, its placeholder and its help.
_READING: list[tuple[str, Any, str | None, str]] = [
    ("format", str, "NAME|FILE.py", "The files' format. Without it each is detected."),
    ("symbol", str, None, "For files that name none. It renames a vendor's."),
    ("with_market", bool, None, "Name a vendor's symbols MARKET:SYMBOL."),
    ("column", list[str], "PLAIN=OWN", "A column's name, such as bid=BestBuy. Repeatable."),
    ("header", str, "NAME,NAME,...", "The columns of CSV files that have no header."),
    ("without", list[str], "NAME", "A column to leave unread. Repeatable."),
    ("time_unit", str, "UNIT", "Of numbers: s, ms, us or ns, or clock digits such as HHMMSSfff."),
    ("date", str, "YYYY-MM-DD", "For files that have only times of day."),
    ("date_order", str, "dmy|mdy", "Of dates such as 01/02/2024."),
    ("timezone", str, None, "Of times with no offset. Without it: the vendor's, else UTC."),
    ("encoding", str, "NAME", "Of text that is not UTF-8, such as utf-16 or gbk."),
    ("decimal", str, ".|,", "The decimal mark."),
    ("bar_stamp", str, "start|end", "Which end of a bar its stamp is."),
    ("bar_length", str, "DURATION", "Of bars stamped with their start, such as 1m."),
    ("midnight", bool, None, "Times that are all at midnight are no mere dates."),
    ("sort", bool, None, "Sort files whose times step far back."),
    ("venues", str, "best|apart|consolidated", "What to make of several venues' quotes."),
    ("levels", str, "snapshots|changes", "What the rows of a book's levels make up."),
    ("sizes", str, "each|total", "Whether a size is one trade's, or a running total."),
    ("empty_side", str, "unchanged|missing", "What the empty side of a quote means."),
    ("overlap", str, "add|skip", "Whether trades among earlier ones are others, or repeats."),
    ("price_scale", float, None, "What Dukascopy multiplied the prices by."),
]


def load_spec(path: Path | None) -> Spec | None:
    from streamguard.spec.spec import Spec

    return None if path is None else Spec.load(path)


def pairs(given: list[str] | None, option: str, form: str, example: str) -> dict[str, str]:
    """A repeated option whose values are NAME=VALUE."""
    if any("=" not in pair for pair in given or []):
        raise InputError(f"write {option} as {form}, such as {option} {example}")
    return dict(pair.split("=", 1) for pair in given or [])


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading files, which it gets as its argument `reader`."""

    @wraps(command)
    def with_reader(**arguments: Any) -> None:
        from streamguard.ticks.reader import TickReader

        given = {name: arguments.pop(name) for name, *_ in _READING}
        columns = pairs(given.pop("column"), "--column", "PLAIN=OWN", "bid=BestBuy")
        given = {name: value for name, value in given.items() if value is not None}
        command(**arguments, reader=TickReader(columns=columns, **given))

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "reader"]
    for name, kind, placeholder, text in _READING:
        flag = f"--{name.replace('_', '-')}"
        option = Option(flag, metavar=placeholder, help=text, rich_help_panel=_PANEL)
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind | None, option],
            )
        )
    with_reader.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_reader.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_reader
