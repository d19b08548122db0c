"""Databento's CSV, JSON and Parquet as one kind of table, with the columns of its CSV."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import (
    TEXT,
    TIME,
    Array,
    to_arrow,
    to_mask,
    to_numpy,
    whole,
    with_columns,
)
from streamguard.core.casting import convert
from streamguard.core.errors import InputError, RowError
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NULLS, NUMBER, STRING, WHOLE, read_columns
from streamguard.sources.formats.databento_records import (
    LEVELS,
    NO_PRICE,
    is_sampled,
)
from streamguard.sources.json_records import read_records
from streamguard.sources.parquet_records import parquet_schema, read_parquet
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import (
    columns_named,
    complete,
    header_with,
    placing,
    require_columns,
)
from streamguard.ticks.column_names import key_of
from streamguard.ticks.reader import TickReader

_HEADER = ["ts_event", "rtype", "publisher_id", "instrument_id"]  # Every record has these.
_LEVEL = {"bid_px": STRING, "ask_px": STRING, "bid_sz": WHOLE, "ask_sz": WHOLE}  # as in JSON


def is_json(file: RawFile) -> bool:
    return file.start.lstrip().startswith(b"{")


def is_export(file: RawFile) -> bool:
    if is_json(file):
        return re.search(rb'"hd"\s*:\s*\{[^}]*"rtype"', file.start) is not None
    return set(_HEADER) <= set(parquet_schema(file).names) or bool(header_with(file, _HEADER))


def _fields(schema: str | None) -> dict[str, pa.DataType]:
    """The columns that are read. Before the schema is known, that is only the one that tells it."""
    if schema is None:
        return {"rtype": WHOLE}
    fields = dict.fromkeys(["rtype", "publisher_id", "instrument_id", "flags"], WHOLE)
    fields["ts_recv"] = STRING
    if not is_sampled(schema):
        fields |= {"ts_event": STRING, "action": TEXT, "side": TEXT}
        fields |= {"price": NUMBER, "size": NUMBER}
    return fields | {f"{part}_{n:02}": NUMBER for n in range(LEVELS[schema]) for part in _LEVEL}


def read_export(
    file: RawFile, reader: TickReader, schema: str | None, rows: int
) -> Iterator[Batch]:
    """The records with the CSV's columns."""
    fields = _fields(schema)
    if is_json(file):
        return _from_json(file, fields, LEVELS.get(schema or "", 0), rows)
    if names := parquet_schema(file).names:
        require_columns(names, fields)
        wanted = [*fields, *["symbol"] * ("symbol" in names)]
        return read_parquet(file, wanted, rows // (len(fields) // 8 + 1) + 1000)
    if (head := header_with(file, _HEADER)) is None:
        raise InputError(f"Databento's exports have the fields {', '.join(_HEADER)}")
    if "symbol" in map(key_of, head.names):
        fields["symbol"] = TEXT
    columns = columns_named(head, fields)
    for at, (name, _) in columns.items():
        if _is_inner_price(name) and head.separator == "," and reader.decimal != ",":
            columns[at] = name, STRING  # See `_inner_prices`.
        elif name.startswith("ts_"):
            columns[at] = name, _quick_type([row[at] for row in head.sample[:20] if len(row) > at])
    return read_columns(file, head, columns, rows, reader.decimal)


def _is_inner_price(name: str) -> bool:
    return re.fullmatch(r"(bid|ask)_px_0[1-8]", name) is not None


def _quick_type(times: list[str]) -> pa.DataType:
    """Arrow converts the vendor's own two spellings as it parses."""
    if all(re.fullmatch(r"\d{19}", time) for time in times):
        return WHOLE
    is_iso = all(re.fullmatch(r"[-\d]{10}[T ][:.\d]{8,18}(Z|\+00:00)", time) for time in times)
    return TIME if is_iso else STRING


def _from_json(
    file: RawFile, fields: dict[str, pa.DataType], depth: int, rows: int
) -> Iterator[Batch]:
    # JSON has 64-bit numbers as text.
    kinds = {name: WHOLE if kind == WHOLE else STRING for name, kind in fields.items()}
    kinds = {name: kind for name, kind in kinds.items() if name[:6] not in _LEVEL}
    header = pa.struct({name: kinds.pop(name) for name in _HEADER if name in kinds})
    kinds |= {"hd": header, "size": WHOLE, "symbol": STRING}
    if depth:
        kinds["levels"] = pa.list_(pa.struct(_LEVEL))
    for batch in read_records(file, pa.schema(kinds), rows):
        names = [name.removeprefix("hd.") for name in batch.table.column_names]
        table = batch.table.rename_columns(names)
        with placing(batch.place):
            if depth:
                table = with_columns(table, **_levels_as_columns(complete(batch, "levels"), depth))
            if "price" in names:
                price = convert(whole(table["price"]), NUMBER, "a number")
                table = with_columns(table, price=price)
        yield batch._replace(table=table)


def _levels_as_columns(lists: pa.Array, depth: int) -> dict[str, pa.Array]:
    if (wrong := to_numpy(lists.value_lengths()) != depth).any():
        raise RowError(int(wrong.argmax()), f"its schema has {depth} levels, and it does not")
    columns: dict[str, pa.Array] = {}
    for part, cells in zip(_LEVEL, lists.flatten().flatten(), strict=True):
        try:
            numbers = to_numpy(convert(cells, NUMBER, "a number"), null=np.nan)
        except RowError as error:
            raise RowError(error.row // depth, error.problem) from None
        columns |= {f"{part}_{n:02}": to_arrow(numbers[n::depth]) for n in range(depth)}
    return columns


def numbers_in(batch: Batch, name: str) -> Array:
    column = whole(batch.table[name])
    if pa.types.is_integer(column.type):
        return to_numpy(column.cast(NUMBER, safe=False), null=np.nan)
    with placing(batch.place, name):
        return to_numpy(convert(column, NUMBER, "a number"), null=np.nan)


def by_level(batch: Batch, part: str, depth: int) -> Array:
    """`bid_px` and the like, with a column for each level."""
    names = [f"{part}_{n:02}" for n in range(depth)]
    try:
        return np.stack([numbers_in(batch, name) for name in names]).T
    except InputError:
        return _inner_prices(batch, names)


def _inner_prices(batch: Batch, names: list[str]) -> Array:
    """Prices with a stray space, as in `2 33.53`, where the levels around them bear them out."""
    spaced = {}
    for name in filter(_is_inner_price, names):
        if pa.types.is_string((text := whole(batch.table[name])).type):
            spaced[name] = to_mask(pc.match_substring_regex(text, r"\S +\S"))
            text = pc.replace_substring_regex(text, r"\s", "")
            is_empty = pc.match_substring_regex(text, f"^({'|'.join(map(re.escape, NULLS))})$")
            text = pc.if_else(is_empty, pa.nulls(len(text), STRING), text)
            batch = batch._replace(table=with_columns(batch.table, **{name: text}))
    prices = np.stack([numbers_in(batch, name) for name in names]).T
    for name, rows in spaced.items():
        before, own, after = prices[:, names.index(name) - 1 :][:, :3].T
        is_between = ((own - before) * (after - own) > 0) & (np.maximum(before, after) < NO_PRICE)
        with placing(batch.place, name):
            if (wrong := rows & ~is_between).any():
                raise RowError(int(wrong.argmax()), "it has a space inside, and is not a price")
    return prices
