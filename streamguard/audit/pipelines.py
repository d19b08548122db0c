"""Running a user's function or query on tables of ticks, in the form that it expects."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.audit.altered_tables import library_of
from streamguard.audit.altered_ticks import Ticks
from streamguard.audit.outside_tables import OutsideTables
from streamguard.core.arrow import as_arrow, concat, make_table, to_arrow
from streamguard.core.errors import InputError, option, suggestion
from streamguard.sources.merge import end_to_end
from streamguard.sources.overlap import find_repeats, spans_of, without_repeats
from streamguard.sources.tick_file import find_files, unseen
from streamguard.store.catalog import connect
from streamguard.ticks.batches import in_time_order
from streamguard.ticks.reader import TickReader
from streamguard.ticks.schema import NUMBERS

FRAMES = ("pandas", "polars", "arrow")
_KINDS = {"quotes": ("bid", "ask", "bid_size", "ask_size"), "trades": ("price", "size", "side")}


class UserPipeline:
    def __init__(
        self, code: Any, ticks: Any, time: str | None, frame: str | None, reader: TickReader
    ) -> None:
        if not (callable(code) or isinstance(code, str)):
            raise InputError(f"a pipeline is a function or a SQL query, not {type(code).__name__}")
        if frame is not None and frame not in FRAMES:
            raise InputError(f"{option('frame', frame)} is unknown. {suggestion(frame, FRAMES)}")
        self._code = code
        self._several = isinstance(ticks, Mapping) and all(
            _is_files(table) or hasattr(table, "columns") for table in ticks.values()
        )
        given = dict(ticks) if self._several else {"ticks": ticks}
        if not given:
            raise InputError("there are no tables of ticks")
        self._frames = {name: frame or _frame_of(table) for name, table in given.items()}
        self.ticks = {
            name: Ticks(_read(table, reader) if _is_files(table) else to_table(table), time)
            for name, table in given.items()
        }

    @cached_property
    def outside(self) -> OutsideTables:
        """Asked for after the first run, which may have filled a cache or fitted a model."""
        return OutsideTables(self._code)

    def run(self, tables: dict[str, pa.Table], other_values: bool = False) -> pa.Table:
        """With `other_values`, the tables that the pipeline itself holds are altered."""
        code = self.outside.with_other_values if other_values else self._code
        try:
            if isinstance(self._code, str):
                return self._query(self._code, tables)
            result = self._call(code, tables)
        except (Exception, SystemExit) as error:
            raise InputError(f"the pipeline raised {type(error).__name__}: {error}") from error
        try:
            return to_table(result)
        except InputError as error:
            raise InputError(f"the pipeline must return a table, but {error}") from None

    def _query(self, query: str, tables: dict[str, pa.Table]) -> pa.Table:
        # With more threads, DuckDB settles ties differently from run to run.
        with connect(threads=1) as connection:
            # DuckDB takes Arrow tables to be tiny, and would join them as of in quadratic time.
            connection.execute("SET TimeZone = 'UTC'; SET asof_loop_join_threshold = 0")
            for name, table in (tables | self._by_kind(tables, list(_KINDS))).items():
                connection.register(name, table)
            if self.outside.readers:
                return connection.sql(query).to_arrow_table()
            connection.execute("SET enable_external_access = false")
            with suppress(duckdb.PermissionException):
                return connection.sql(query).to_arrow_table()
        self.outside.readers.append("a file in SQL")
        return self._query(query, tables)

    def _call(self, function: Callable[..., Any], tables: dict[str, pa.Table]) -> Any:
        parameters: list[str] = []
        with suppress(TypeError, ValueError):  # Some built-in callables have no signature.
            signature = inspect.signature(function).parameters
            parameters = [name for name, p in signature.items() if p.default is p.empty]
        # A lone parameter gets the whole table, whatever it is called.
        offered = tables | self._by_kind(tables, parameters if len(parameters) > 1 else [])
        by_name = len(parameters) > 1 or (self._several and bool(parameters))
        if by_name and offered.keys() >= set(parameters):
            return function(**{name: self._framed(name, offered[name]) for name in parameters})
        framed = {name: self._framed(name, table) for name, table in tables.items()}
        return function(framed if self._several else framed["ticks"])

    def _by_kind(self, tables: dict[str, pa.Table], wanted: list[str]) -> dict[str, pa.Table]:
        """The quotes and the trades of a single table."""
        if self._several:
            return {}
        table, plain, parts = tables["ticks"], self.ticks["ticks"].plain, {}
        for kind, other in zip(_KINDS, reversed(_KINDS), strict=True):
            if kind in wanted and (marker := plain.get(_KINDS[kind][0])):
                rows = table.filter(pc.invert(pc.is_null(table[marker], nan_is_null=True)))
                foreign = [plain[n] for n in _KINDS[other] if n in plain]
                parts[kind] = rows.drop_columns([n for n in foreign if _is_empty(rows[n])])
        return parts

    def _framed(self, name: str, table: pa.Table) -> Any:
        frame = self._frames.get(name) or self._frames["ticks"]
        if frame == "arrow":
            return table
        library = import_module(frame)
        # A copy, since pipelines write into what they are given.
        return table.to_pandas().copy() if frame == "pandas" else library.from_arrow(table)


def to_table(table: Any) -> pa.Table:
    """Like `as_arrow`, but keeps a pandas index as columns and runs a lazy frame."""
    frame = _frame_of(table)
    table = table.collect() if frame == "polars" and hasattr(table, "collect") else table
    table = table.to_frame() if frame != "arrow" and hasattr(table, "to_frame") else table
    if frame == "polars":
        return table.to_arrow()
    if frame == "pandas":
        try:
            # Without this, an index of evenly spaced integers is kept as metadata only.
            return pa.Table.from_pandas(table, preserve_index=any(table.index.names) or None)
        except (pa.ArrowException, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"this {type(table).__name__} cannot be read: {error}") from None
    return as_arrow(table)


def _is_empty(column: pa.ChunkedArray) -> bool:
    return pc.all(pc.is_null(column, nan_is_null=True)).as_py() is not False


def _frame_of(table: Any) -> str:
    library = library_of(table)
    return library if library in FRAMES else "arrow"


def _is_files(value: Any) -> bool:
    names = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(name, str | os.PathLike) for name in names)


def _read(names: Any, reader: TickReader) -> pa.Table:
    """Plain ticks in time order, with `seq` to tell apart those that share a stamp."""
    files, _ = unseen(find_files(names, reader), set())
    ticks = in_time_order(concat(list(end_to_end(files))))
    ticks = without_repeats(ticks, find_repeats(spans_of(ticks), [ticks]))
    columns = {
        "time": ticks["recv_time"],
        "symbol": ticks["symbol"].cast(pa.string()),
        "seq": to_arrow(np.arange(len(ticks))),
    }
    kept = [name for name in (*NUMBERS, "side", "event_time") if name in ticks.column_names]
    return make_table(columns | {name: ticks[name] for name in kept})
