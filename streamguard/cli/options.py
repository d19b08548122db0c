"""Arguments and options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamguard.errors import InputError

if TYPE_CHECKING:
    from streamguard.spec import Spec
    from streamguard.ticks import TickReader

_PANEL = "What the files do not say"

StorePath = Annotated[Path, Argument(metavar="STORE", help="The store's folder.")]
Files = Annotated[list[Path], Argument(metavar="FILE...", help="Ticks in CSV or Parquet.")]
MoreFiles = Annotated[
    list[Path] | None, Argument(metavar="[FILE]...", help="Ticks in CSV or Parquet.")
]
SpecPath = Annotated[Path | None, Option("--spec", help="A TOML spec, for a new store.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
Symbol = Annotated[
    str | None, Option(help="The symbol, for files with no such column.", rich_help_panel=_PANEL)
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="PLAIN=OWN",
        help="A column's name in the files, such as bid=BestBuy. Repeatable.",
        rich_help_panel=_PANEL,
    ),
]
TimeUnit = Annotated[
    str | None, Option(metavar="s|ms|us|ns", help="Of epoch numbers.", rich_help_panel=_PANEL)
]
DateOrder = Annotated[
    str | None,
    Option(metavar="dmy|mdy", help="Of dates such as 01/02/2024.", rich_help_panel=_PANEL),
]
Timezone = Annotated[
    str | None,
    Option(help="Of times with no offset. Without it they are UTC.", rich_help_panel=_PANEL),
]
DecimalMark = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark.", rich_help_panel=_PANEL)
]


def load_spec(path: Path | None) -> Spec | None:
    from streamguard.spec import Spec

    return None if path is None else Spec.load(path)


def tick_reader(
    symbol: str | None,
    columns: list[str] | None,
    time_unit: str | None,
    date_order: str | None,
    timezone: str | None,
    decimal: str | None,
) -> TickReader:
    from streamguard.ticks import TickReader

    pairs = [column.split("=", 1) for column in columns or []]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError("write --column as PLAIN=OWN, such as --column bid=BestBuy")
    return TickReader(symbol, dict(pairs), time_unit, date_order, timezone, decimal)
