"""What a user can say about tables that do not say it themselves."""

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamguard.core.errors import InputError, option, suggestion
from streamguard.core.times import Duration
from streamguard.ticks.column_names import COLUMN_NAMES, column_option, without_option

_CHOICES = {
    "overlap": ("add", "skip"),
    "bar_stamp": ("start", "end"),
    "venues": ("best", "apart", "consolidated"),
    "levels": ("snapshots", "changes"),
    "sizes": ("each", "total"),
    "empty_side": ("unchanged", "missing"),
}


@dataclass
class ReadingOptions:
    symbol: str | None = None  # for a table with no symbol column
    columns: Mapping[str, str] = field(default_factory=dict)  # plain name: the table's own
    time_unit: str | None = None  # "ms", "ms-count", or clock digits such as "HHMMSSfff"
    date_order: str | None = None
    timezone: str | None = None  # of times without an offset; None is UTC
    decimal: str | None = None  # the decimal mark in CSV
    format: Any = None  # a name, a Python file or an object with `read`; None detects it
    date: str | None = None  # for a file that has only times of day
    bar_stamp: str | None = None  # "start" or "end"
    bar_length: str | None = None
    price_scale: float | None = None  # what Dukascopy multiplied the prices by
    with_market: bool = False  # A vendor's symbols become MARKET:SYMBOL.
    overlap: str | None = None  # Trades among others are more trades ("add") or repeats ("skip").
    encoding: str | None = None  # of text files; None is UTF-8
    header: Any = None  # the names of a CSV file's columns, as a list or with commas
    without: Any = None  # columns to leave unread, as a list or with commas
    venues: str | None = None  # "best", "apart" or "consolidated"
    levels: str | None = None  # Rows of book levels make "snapshots" or "changes".
    sizes: str | None = None  # A size is that of "each" trade, or a running "total".
    empty_side: str | None = None  # The empty side of a quote is "unchanged" or "missing".
    midnight: bool = False  # Times that are all at midnight are meant as they are.
    sort: bool = False  # Times that step far back are right, and their rows are to be sorted.

    def __post_init__(self) -> None:
        self.header, self.without = _with_commas(self.header), _with_commas(self.without)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        for name in self.columns:
            if name not in COLUMN_NAMES:
                raise InputError(f"unknown column {name!r}. {suggestion(name, COLUMN_NAMES)}")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise InputError(f"{option(name)} takes {' or '.join(choices)}, not {value!r}")
        if self.bar_stamp == "start" and not (self.bar_length and Duration(self.bar_length)):
            raise InputError(
                f"a bar stamped with its start needs a length, such as {option('bar_length', '1m')}"
            )
        if self.bar_length is not None and self.bar_stamp is None:
            raise InputError(
                f"{option('bar_length')} needs {option('bar_stamp', 'start')} or "
                f"{option('bar_stamp', 'end')}"
            )
        if self.price_scale is not None and not 0 < self.price_scale <= 1e12:
            raise InputError(
                f"{option('price_scale')} must be above 0 and up to 1e12: {self.price_scale}"
            )
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, ValueError):
                raise InputError(
                    f"unknown encoding {self.encoding!r}. Name one like utf-16, gbk or cp1252"
                ) from None
        if self.date is not None:
            try:
                self.date = datetime.date.fromisoformat(str(self.date)).isoformat()
            except ValueError:
                raise InputError(f"{self.date!r} is not a date like 2024-05-01") from None

    @property
    def chosen_columns(self) -> set[str]:
        """The options that name a column, each as `columns:NAME` or `without:NAME`."""
        left_out = filter(None, (self.without or "").split(","))
        return {f"columns:{name}" for name in self.columns} | {f"without:{n}" for n in left_out}

    def spelled(self, given: str) -> str:
        """An option with its value, as the caller wrote it."""
        name, _, column = given.partition(":")
        if name == "columns":
            return column_option(column, self.columns[column])
        return without_option(column) if column else option(name, getattr(self, name))


def _with_commas(names: Any) -> str | None:
    """Names as one text, which a command can hold too."""
    if not names:
        return None
    text = names if isinstance(names, str) else ",".join(map(str, names))
    return re.sub(r"\s*,\s*", ",", text.strip())
