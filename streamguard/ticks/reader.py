"""Plain ticks, as users give them, checked and brought into the layout of `ticks.schema`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TIME,
    concat,
    make_table,
    present,
    to_arrow,
    to_numpy,
    to_text,
    whole,
)
from streamguard.core.errors import InputError, RowError
from streamguard.core.times import UNITS, Duration, format_duration
from streamguard.ticks import book_levels, book_messages, codes, fields, venues
from streamguard.ticks.adjustments import on_their_dates
from streamguard.ticks.column_names import (
    VALUE_COLUMNS,
    is_receive_time,
    with_index_named,
)
from streamguard.ticks.doubts import Doubts
from streamguard.ticks.incomplete_times import (
    refuse_dates,
    refuse_lost_seconds,
    require_time_of_day,
    stops_at_minutes,
)
from streamguard.ticks.ordered_steps import OrderedSteps
from streamguard.ticks.reading_options import ReadingOptions
from streamguard.ticks.row_kinds import mark_kinds
from streamguard.ticks.table_layout import TableLayout, holds_numbers, layout_of
from streamguard.ticks.time_column import TimeColumn
from streamguard.ticks.time_parser import TimeParser

# For each column of an external value, what it is read like and what it becomes.
_VALUE_ROLES = {
    "known_at": ("time", "recv_time"),
    "name": ("symbol", "symbol"),
    "value": ("value", "value"),
    "symbol": ("source", "owner"),
    "source": ("source", "source"),
    "source_seq": ("source_seq", "source_seq"),
    "time": ("event_time", "event_time"),
}


@dataclass
class TickReader(ReadingOptions):
    """Checks plain ticks and converts them, for one table or for each batch of one file."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._shift = Duration(self.bar_length) if self.bar_stamp == "start" else 0
        self._clocks = {"time": TimeColumn(self)}
        self._origin = "table"  # or anyone's "file", or a "vendor"'s
        self._venue: str | None = None
        self._selected: TableLayout | None = None
        self._used: set[str] = set()
        self._doubts: Doubts | None = None
        self._has_level_rows: bool | None = None
        self._best: venues.BestQuotes | None = None
        self.steps = OrderedSteps(self)
        self.found: dict[str, str] = {}  # in the latest table; plain name: its own
        self.unread: dict[str, None] = {}  # the columns that were not read, in order
        self.venue_of: dict[str, str] = {}  # each symbol's one venue

    def for_one_file(self, is_vendors: bool = False, venue: str | None = None) -> "TickReader":
        """A reader with these options that has learned nothing yet. `venue` is all its rows'."""
        reader = replace(self)
        reader.stamps.one_unit = self.bar_stamp is None  # Bars may well reach back to 1970.
        reader._origin, reader._venue = ("vendor", None) if is_vendors else ("file", venue)
        reader._doubts = None if is_vendors else Doubts(reader, is_file=True)
        return reader

    @property
    def stamps(self) -> TimeParser:
        return self._clocks["time"].parser

    @property
    def used(self) -> set[str]:
        """The options that have made a difference so far."""
        parts = [(clock.used, clock.parser.used) for clock in self._clocks.values()]
        return self._used.union(*sum(parts, ()), self.steps.used, getattr(self._doubts, "used", ()))

    def note_used(self, *names: str) -> None:
        self._used.update(names)

    @property
    def clock(self) -> str:
        """In words, what the latest table's ticks are ordered by."""
        if "known_at" in self.found:
            return f"when each value became known ({self.found['known_at']})"
        own = self.found["time"]
        if self.bar_stamp is not None and self.found.keys() & {"price", "bid", "bid:1", "bids"}:
            later = f" + {format_duration(self._shift)}" if self._shift else ""
            return f"each bar's close ({own}{later})"
        is_received = is_receive_time(own) or "event_time" in self.found
        return f"{'receive time' if is_received else 'the one stamp'} ({own})"

    def names_in(self, schema: pa.Schema) -> list[str]:
        """The header to `select` a typed table's columns from."""
        with_times = {at for at, kind in enumerate(schema.types) if pa.types.is_timestamp(kind)}
        return with_index_named(schema.names, with_times, self.columns)

    def select(self, header: list[str]) -> TableLayout:
        """For a format that can skip columns. Its tables must then have just the layout's."""
        layout = self._layout(header)
        self._selected = layout.narrowed()
        return layout

    def _layout(self, header: list[str]) -> TableLayout:
        return layout_of(header, self, self._origin, has_venue=self._venue is not None)

    def read(self, table: pa.Table) -> pa.Table:
        """The ticks of a table that may be one of many, such as a message."""
        ticks = self.convert(table)
        self._ask_of_times()
        if self.steps.are_needed(ticks):
            ticks = concat([self.steps.apply(ticks), *self.steps.rest()])
        if "venue" in ticks.column_names:
            self._best = self._best or venues.BestQuotes()
            ticks = self._best.apply(ticks)
        return ticks

    def read_whole(self, table: pa.Table) -> pa.Table:
        """`read`, with the questions that a file would be asked at its end."""
        self._doubts = Doubts(self, is_file=False)
        ticks = self.read(table)
        self._doubts.see(ticks)
        self._doubts.finish()
        self.steps.finish()
        if unused := self.chosen_columns - self._used:
            raise InputError(f"the table has no column for {self.spelled(min(unused))}")
        return ticks

    def in_order(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Takes all of a file's converted batches through the steps that need earlier rows."""
        for ticks in batches:
            ticks = self.steps.apply(ticks) if self.steps.are_needed(ticks) else ticks
            if self._doubts is not None and len(ticks):
                self._doubts.see(ticks)
            yield ticks
        yield from self.steps.rest()
        self._ask_of_times()
        self.steps.finish()
        if self._doubts is not None:
            self._doubts.finish()

    def _ask_of_times(self) -> None:
        try:
            self._clocks["time"].finish()
        except InputError as error:
            raise InputError(f"column '{self.found.get('time', 'known_at')}': {error}") from None

    def convert(self, table: pa.Table) -> pa.Table:
        """The part of reading that treats each row on its own. A `RowError` names the row."""
        layout = self._selected or self._layout(self.names_in(table.schema))
        self._used |= layout.used
        self._note_unread(*layout.unread)
        if self._origin == "table" and "date" in layout.at:  # What one settles is not the next's.
            self._clocks = {"time": TimeColumn(self)}
        if "known_at" not in layout.at:
            return self._read_ticks(table, layout)
        only_values = not layout.at.keys() & {
            "bid",
            "bid:1",
            "price",
            "factor",
            *book_messages.SIDES,
        }
        is_value = present(table.column(layout.at["name"])) | only_values
        value_rows, tick_rows = np.flatnonzero(is_value), np.flatnonzero(~is_value)
        parts = []
        for rows, read in ((value_rows, self._read_values), (tick_rows, self._read_ticks)):
            try:
                parts += [read(table.take(to_arrow(rows)), layout)] if len(rows) else []
            except RowError as error:
                raise RowError(int(rows[error.row]), error.problem) from None
        return concat(parts).take(to_arrow(np.argsort(np.concatenate([value_rows, tick_rows]))))

    def _read_values(self, table: pa.Table, layout: TableLayout) -> pa.Table:
        """Rows with a `name` are external values, laid out as `guard.external_values` says."""
        self.found = {name: layout.own[name] for name in _VALUE_ROLES if name in layout.at}
        if layout.at["time"] == layout.at["known_at"]:
            del self.found["time"]
        rows = {"kind": to_arrow(np.full(len(table), codes.VALUE, np.int8))}
        for name, own in self.found.items():
            (like, role), column = _VALUE_ROLES[name], whole(table.column(layout.at[name]))
            try:
                if name == "known_at" and not self.midnight:
                    require_time_of_day(column)
                rows[role] = self._read_column(like, column)
            except RowError as error:
                raise RowError(error.row, f"column '{own}': {error.problem}") from None
        if self._doubts is not None:
            self._doubts.see_known_at(self._clocks["time"], to_numpy(rows["recv_time"]))
        return make_table(rows)

    def _read_ticks(self, table: pa.Table, layout: TableLayout) -> pa.Table:
        ticks, own = self._read_columns(table, layout), layout.own
        if "symbol" not in ticks:
            ticks["symbol"] = _one_name(self.symbol or "", len(table))
        if "suffix" in ticks:  # Classes of shares have one root.
            ticks["symbol"] = fields.paired(ticks["symbol"], ticks.pop("suffix"), ".")
        if "buyer_maker" in ticks:
            ticks["side"] = ticks.pop("buyer_maker")
        types, has_levels = ticks.pop("row_type", None), None
        if layout.depth:
            has_levels = book_levels.from_columns(ticks, layout.depth)
        if self._has_level_rows:
            book_levels.as_level_rows(ticks, self.levels == "snapshots")
        if "price" in ticks or "factor" in ticks:
            mark_kinds(ticks, has_levels, layout)
            if "price" in ticks and "size" not in ticks and ticks["price"].null_count == len(table):
                self._note_unread(self.found.pop("price"))
        if types is not None and "price" in ticks:
            is_trade = to_numpy(ticks["kind"]) == codes.TRADE
            book_levels.refuse_orders(types, is_trade, own["row_type"])
        self._settle_times(ticks, layout)
        if stops_at_minutes(table.column(layout.at["time"])) and self.bar_stamp is None:
            refuse_lost_seconds(ticks)
        if self.bar_stamp is not None and "price" in ticks:  # Indices have no volume.
            sizes = to_numpy(ticks["size"]) if "size" in ticks else np.zeros(len(table))
            ticks["size"] = to_arrow(sizes)
        book_messages.mark_messages(ticks)
        if self._venue and "venue" not in ticks:
            ticks["venue"] = _one_name(self._venue, len(table))
        if "venue" in ticks and venues.settle(ticks, self.venues, self.venue_of):
            self._used.add("venues")
            self.found.setdefault("venue", "the folder")
        if "source_seq" in ticks and "source" not in ticks and present(ticks["source_seq"]).any():
            raise InputError("'source_seq' counts the ticks of a 'source', which is missing")
        return make_table(ticks)

    def _read_columns(self, table: pa.Table, layout: TableLayout) -> dict[str, pa.Array]:
        columns = {
            n: whole(table.column(at)) for n, at in layout.at.items() if n not in VALUE_COLUMNS
        }
        dates = columns.pop("date", None)
        dates = None if layout.at.get("date") == layout.at["time"] else dates
        self.found = {name: layout.own[name] for name in columns}
        self.steps.adjusted_close = self.found.get("adj_close", "")
        if self._origin == "table" or self._has_level_rows is None:
            # The option may be meant for a command's other files, and not for its trades.
            may_be = self.levels and columns.keys() >= {"side", "size"} and "bid" not in columns
            if may_be and not layout.levels_in_rows and book_levels.has_book_sides(columns["side"]):
                self._used.add("levels")
            self._has_level_rows = layout.levels_in_rows or bool(may_be and "levels" in self._used)
        ticks = {}
        for name, column in columns.items():
            role = "recv_time" if name == "time" else name
            try:
                ticks[role] = self._read_column(name, column, dates)
            except RowError as error:
                raise RowError(error.row, f"column '{self.found[name]}': {error.problem}") from None
        if dates is not None and self._clocks["time"].took_dates:
            self.found["time"] = f"{layout.own['date']} + {self.found['time']}"
        elif dates is not None:
            self._note_unread(layout.own["date"])
        if "row_type" in self.found:  # It is only checked.
            self._note_unread(self.found.pop("row_type"))
        return ticks

    def _note_unread(self, *names: str) -> None:
        if self._origin == "file":
            self.unread |= dict.fromkeys(names)

    def _read_column(self, name: str, column: pa.Array, dates: pa.Array | None = None) -> pa.Array:
        if holds_numbers(name):
            return fields.read_numbers(column)
        if name in ("time", "event_time"):
            clock = self._clocks.get(name) or self._clocks.setdefault(name, TimeColumn(self))
            # A program's small numbers are nanoseconds, unless it gives them a date.
            doubt = self._origin == "file" or (self._origin == "table" and dates is not None)
            column = clock.read(column, dates, doubt and name == "time")
        elif name in ("symbol", "source", "venue", "suffix"):
            column = fields.read_names(column)
        elif name in book_messages.COLUMNS:
            return book_messages.read_column(name, column)
        elif name == "side":
            read = book_levels.read_book_sides if self._has_level_rows else fields.read_sides
            return read(column)
        elif name == "buyer_maker":
            return fields.read_maker_flags(column)
        elif name == "update_type":
            return book_levels.read_update_types(column, self.found[name])
        elif name == "source_seq":
            return fields.read_sequence_numbers(column)
        if name in ("time", "symbol") and column.null_count:
            raise RowError(int(present(column).argmin()), "it is empty")
        return column

    def _settle_times(self, ticks: dict[str, pa.Array], layout: TableLayout) -> None:
        """Stamp each tick with when it was known, and refuse times that do not show that."""
        clock, times, shifts = self._clocks["time"], ticks["recv_time"], int(self._shift)
        rows = None  # of the ticks that are no adjustments, if some are
        if "factor" in ticks:
            is_adjustment = to_numpy(ticks["kind"]) == codes.ADJUSTMENT
            times = ticks["recv_time"] = on_their_dates(times, is_adjustment, clock)
            if len(rows := np.flatnonzero(~is_adjustment)) == 0:
                return
        if shifts < UNITS["d"]:  # Else a day's prices could count from its first instant.
            may_be_dates = self.bar_stamp is not None or layout.at.get("date") == layout.at["time"]
            if may_be_dates and not self.midnight:
                written = clock.written if rows is None else clock.written.take(to_arrow(rows))
                # A file's first batch may be all midnights by chance, so it is asked at its end.
                refuse_dates(
                    written if self._origin == "table" else written[:1], layout.own["time"]
                )
            if self._doubts is not None:
                self._doubts.see_times(clock, to_numpy(times), rows, may_be_dates)
        if shifts:
            later = to_numpy(times) + (shifts if rows is None else shifts * ~is_adjustment)
            ticks["recv_time"] = to_arrow(later, TIME)


def _one_name(name: str, count: int) -> pa.Array:
    return fields.read_names(to_text(np.zeros(count, np.int32), [name]))
