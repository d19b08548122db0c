"""Plain ticks, as users give them, checked and brought into the layout of `ticks.batches`."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TIME,
    Array,
    concat,
    make_table,
    present,
    to_arrow,
    to_numpy,
    to_text,
    whole,
)
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, RowError, option, suggestion
from streamguard.core.times import UNITS, Duration, format_duration, parse_time
from streamguard.ticks import book_messages, codes
from streamguard.ticks.column_names import (
    COLUMN_NAMES,
    VALUE_COLUMNS,
    column_option,
    find_columns,
    find_context,
    is_receive_time,
    with_index_named,
)
from streamguard.ticks.fields import (
    read_names,
    read_sequence_numbers,
    read_sides,
)
from streamguard.ticks.incomplete_times import (
    bars_from_start,
    has_date,
    has_time_of_day,
    joined,
    refuse_lost_seconds,
    refuse_shortened,
    require_time_of_day,
    stops_at_minutes,
)
from streamguard.ticks.time_parser import LOCAL_TIME, TimeParser


@dataclass
class TickReader:
    """Checks plain ticks and converts them, for one table or for each batch of one file."""

    symbol: str | None = None  # for a table with no symbol column
    columns: Mapping[str, str] = field(default_factory=dict)  # plain name: the table's own
    time_unit: str | None = None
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

    def __post_init__(self) -> None:
        self._check_options()
        self._shift = Duration(self.bar_length) if self.bar_stamp == "start" else 0
        self._stamps = {
            name: TimeParser(self.time_unit, self.date_order, self.timezone)
            for name in ("time", "event_time")
        }
        self.stamps = self._stamps["time"]
        self.found: dict[str, str] = {}  # in the latest table; plain name: its own

    def _check_options(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        for name in self.columns:
            if name not in COLUMN_NAMES:
                raise InputError(f"unknown column {name!r}. {suggestion(name, COLUMN_NAMES)}")
        if self.overlap not in (None, "add", "skip"):
            raise InputError(f"{option('overlap')} takes add or skip, not {self.overlap!r}")
        if self.bar_stamp not in (None, "start", "end"):
            raise InputError(f"{option('bar_stamp')} takes start or end, not {self.bar_stamp!r}")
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
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"unknown encoding {self.encoding!r}. Name one like utf-16, gbk or cp1252"
            ) from None
        if self.date is not None:
            try:
                self.date = datetime.date.fromisoformat(str(self.date)).isoformat()
            except ValueError:
                raise InputError(f"{self.date!r} is not a date like 2024-05-01") from None

    def for_one_file(self) -> "TickReader":
        """A reader with these options that has learned nothing yet."""
        reader = replace(self)
        reader.stamps.one_unit = self.bar_stamp is None  # Bars may well reach back to 1970.
        return reader

    @property
    def clock(self) -> str:
        """In words, what the latest table's ticks are ordered by."""
        if "known_at" in self.found:
            return f"when each value became known ({self.found['known_at']})"
        own = self.found["time"]
        if self.bar_stamp is not None:
            later = f" + {format_duration(self._shift)}" if self._shift else ""
            return f"each bar's close ({own}{later})"
        is_received = is_receive_time(own) or "event_time" in self.found
        return f"{'receive time' if is_received else 'the one stamp'} ({own})"

    def names_in(self, schema: pa.Schema) -> list[str]:
        """The header to `locate` a typed table's columns in."""
        with_times = {at for at, kind in enumerate(schema.types) if pa.types.is_timestamp(kind)}
        return with_index_named(schema.names, with_times, self.columns)

    def locate(self, header: list[str]) -> dict[str, int]:
        """Like `find_columns`, but refuses a header that lacks what a tick needs."""
        found, context = find_columns(header, self.columns), find_context(header, self.columns)
        if "value" in found and "close" not in context and not found.keys() & {"bid", "price"}:
            if missing := [name for name in VALUE_COLUMNS if name not in found]:
                raise InputError(
                    f"the column '{missing[-1]}' is missing. External values need name, value and "
                    "known_at: when each became known, which is later than the time it describes"
                )
            return {"time": found["known_at"]} | found
        if not found.keys() >= set(VALUE_COLUMNS):
            found = {name: at for name, at in found.items() if name not in VALUE_COLUMNS}
        if "date" in context:
            found["date"] = context["date"]
            found.setdefault("time", context["date"])
        if "close" in context:
            self._locate_bars(found, context)
        needed = ["time", *self.columns] + (["symbol"] if self.symbol is None else [])
        if not found.keys() & {"price", *book_messages.SIDES} or found.keys() & {"bid", "ask"}:
            needed += ["bid", "ask"]
        if found.keys() & {"bid_size", "ask_size"}:
            needed += ["bid_size", "ask_size"]
        if "price" in found and not found.keys() & {"bid", "ask"} and self.bar_stamp is None:
            needed += ["size"]
        for name in needed:
            if name not in found and name not in context:
                or_symbol = f"{option('symbol')}, or " if name == "symbol" else ""
                raise InputError(
                    f"the column '{self.columns.get(name, name)}' is missing; the columns are "
                    f"{', '.join(map(repr, header[:30]))}. Ticks need time and symbol, then bid "
                    "and ask (with both sizes or neither) or price and size. "
                    f"Give {or_symbol}{column_option(name)} if it has another name"
                )
        return found

    def _locate_bars(self, found: dict[str, int], context: dict[str, int]) -> None:
        if not found.keys() & {"price", "bid", "ask"}:
            found["price"] = context["close"]
        are_bars = context["close"] in found.values() or context.keys() >= {"open", "high", "low"}
        if are_bars and self.bar_stamp is None:
            raise InputError(
                "these are bars, and a bar is known only at its close. Say what its stamp is: "
                f"{option('bar_stamp', 'end')}, or for example {bars_from_start('1m')}"
            )

    def read(self, table: pa.Table) -> pa.Table:
        ticks, names = {}, table.column_names
        found = self.locate(self.names_in(table.schema))
        if "known_at" in found:
            return self._read_with_values(table, found)
        dates_at = found.pop("date", None)
        self.found = {name: names[position] for name, position in found.items()}
        for name, position in found.items():
            try:
                column = whole(table.column(position))
                if name == "time":
                    column = self._with_dates(column, table, position, dates_at)
                converted = self._convert(name, column)
            except RowError as error:
                raise RowError(error.row, f"column '{names[position]}': {error.problem}") from None
            ticks["recv_time" if name == "time" else name] = converted
        if self._shift:
            ticks["recv_time"] = to_arrow(to_numpy(ticks["recv_time"]) + int(self._shift), TIME)
        if self.bar_stamp is not None and "price" in ticks:  # Indices have no volume.
            sizes = to_numpy(ticks["size"]) if "size" in ticks else np.zeros(len(table))
            ticks["size"] = to_arrow(sizes)
        if "symbol" not in ticks:
            ticks["symbol"] = read_names(
                to_text(np.zeros(len(table), np.int32), [self.symbol or ""])
            )
        if "price" in ticks:
            ticks["kind"] = to_arrow(_kinds(ticks))
        if self.bar_stamp is None and stops_at_minutes(table.column(found["time"])):
            refuse_lost_seconds(ticks)
        book_messages.mark_messages(ticks)
        if "source_seq" in ticks and "source" not in ticks and present(ticks["source_seq"]).any():
            raise InputError("'source_seq' counts the ticks of a 'source', which is missing")
        return make_table(ticks)

    def _read_with_values(self, table: pa.Table, found: dict[str, int]) -> pa.Table:
        """Rows with a `name` are external values, laid out as `guard.external_values` says."""
        only_values = not found.keys() & {"bid", "price", *book_messages.SIDES}
        is_value = present(table.column(found["name"])) | only_values
        value_rows, tick_rows = np.flatnonzero(is_value), np.flatnonzero(~is_value)
        parts = []
        for rows in filter(len, (value_rows, tick_rows)):
            part = table.take(to_arrow(rows))
            try:
                if rows is value_rows:
                    parts.append(self._read_values(part, found))
                else:
                    parts.append(
                        self.read(
                            part.drop_columns([table.column_names[found[n]] for n in VALUE_COLUMNS])
                        )
                    )
            except RowError as error:
                raise RowError(int(rows[error.row]), error.problem) from None
        return concat(parts).take(to_arrow(np.argsort(np.concatenate([value_rows, tick_rows]))))

    def _read_values(self, table: pa.Table, found: dict[str, int]) -> pa.Table:
        # Each plain column, what it is read like, and what it becomes.
        roles = [
            ("known_at", "time", "recv_time"),
            ("name", "symbol", "symbol"),
            ("value", "price", "value"),
        ]
        roles += [
            ("symbol", "source", "owner"),
            ("source", "source", "source"),
            ("source_seq",) * 3,
        ]
        roles += [("time", "event_time", "event_time")] * (found["time"] != found["known_at"])
        rows = {"kind": to_arrow(np.full(len(table), codes.VALUE, np.int8))}
        self.found = {
            name: table.column_names[found[name]] for name, _, _ in roles if name in found
        }
        for name, like, role in roles:
            try:
                if name == "known_at":
                    require_time_of_day(whole(table.column(found[name])))
                if name in found:
                    rows[role] = self._convert(like, whole(table.column(found[name])))
            except RowError as error:
                raise RowError(error.row, f"column '{self.found[name]}': {error.problem}") from None
        return make_table(rows)

    def _with_dates(self, times: pa.Array, table: pa.Table, at: int, dates_at: int | None) -> Any:
        """The time column, joined to its date if it has only times of day."""
        refuse_shortened(times)
        if not has_date(times):
            if dates_at not in (None, at):
                self.found["time"] = f"{table.column_names[dates_at]} + {self.found['time']}"
                return joined(whole(table.column(dates_at)), times)
            if self.date is None:
                raise RowError(
                    0, f"it is a time of day. Give {option('date')}, or {column_option('date')}"
                )
            return joined(to_text(np.zeros(len(times), np.int32), [self.date]), times)
        # Taken as they are, a day's prices would be known from its first instant.
        is_unsafe = self._shift < UNITS["d"] and (at == dates_at or self.bar_stamp is not None)
        if is_unsafe and not has_time_of_day(times):
            raise RowError(
                0,
                f"it is a date with no time of day. Name the times with {column_option('time')}, "
                f"or for daily rows give {bars_from_start('1d')}",
            )
        return times

    def _on_date(self, stamps: TimeParser, column: pa.Array) -> pa.Array:
        """The times. Given a date, numbers that fall within a day count from its midnight."""
        times = stamps.read(column)
        if self.date is None or times.null_count == len(times):
            return times
        offsets = to_numpy(times)
        if offsets.min() < 0 or offsets.max() > UNITS["d"]:
            return times
        stamps.spelling = stamps.spelling.removeprefix("epoch ") + " since midnight"
        return stamps.read(to_arrow(offsets + parse_time(self.date), LOCAL_TIME, present(times)))

    def _convert(self, name: str, column: pa.Array) -> pa.Array:
        if name in self._stamps:
            column = self._on_date(self._stamps[name], column)
        elif name in ("symbol", "source"):
            column = read_names(column)
        elif name in book_messages.COLUMNS:
            return book_messages.read_column(name, column)
        elif name == "side":
            return read_sides(column)
        elif name == "source_seq":
            return read_sequence_numbers(column)
        elif pa.types.is_integer(column.type):
            return column.cast(pa.float64(), safe=False)
        elif pa.types.is_decimal(column.type) or pa.types.is_float32(column.type):
            # Through text, so that 13.91 stays the 13.91 that a CSV file would give.
            return column.cast(pa.string()).cast(pa.float64())
        else:
            return convert(column, pa.float64(), "a number")
        if name in ("time", "symbol") and column.null_count:
            raise RowError(int(present(column).argmin()), "it is empty")
        return column


def _kinds(ticks: dict[str, pa.Array]) -> Array:
    def has(name: str) -> Array:
        return ~np.isnan(to_numpy(ticks[name], null=np.nan))

    is_trade = has("price")
    if "bid" not in ticks:
        return np.where(
            is_trade | ticks.keys().isdisjoint(book_messages.SIDES),
            np.int8(codes.TRADE),
            np.int8(codes.QUOTE),
        )
    both = is_trade & (has("bid") | has("ask"))
    if both.any():
        raise RowError(
            int(both.argmax()),
            "it has a bid or an ask and also a price, so it is not clear whether a trade "
            "happened. Put quotes and trades in rows of their own, or drop the price column",
        )
    return np.where(is_trade, np.int8(codes.TRADE), np.int8(codes.QUOTE))
