"""Databento's records as CSV, JSON or Parquet, with or without its `pretty` options."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import (
    from_text,
    to_arrow,
    to_numpy,
    to_text,
    whole,
)
from streamguard.core.errors import InputError, option
from streamguard.sources.batch import Batch, by_way_of
from streamguard.sources.csv_parser import STRING
from streamguard.sources.formats import databento_records
from streamguard.sources.formats.databento_records import (
    LEVELS,
    NO_PRICE,
    PRICE_SCALE,
    DatabentoRecords,
    distinct,
    is_sampled,
    markets_of,
    require_supported,
    ticks_of,
)
from streamguard.sources.formats.databento_tables import (
    by_level,
    is_export,
    is_json,
    numbers_in,
    read_export,
)
from streamguard.sources.parquet_records import parquet_schema
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import (
    complete,
    meanings,
    whole_numbers,
)
from streamguard.sources.vendor_columns import plain_table
from streamguard.ticks.incomplete_times import bars_from_start
from streamguard.ticks.reader import TickReader

CLOCK = databento_records.CLOCK
_SCHEMAS = {
    **{0: "trades", 1: "mbp-1", 10: "mbp-10", 195: "bbo-1s", 196: "bbo-1m", 197: "tbbo"},
    **{18: "status", 19: "definition", 20: "imbalance", 24: "statistics", 160: "mbo"},
    **{32: "ohlcv-1s", 33: "ohlcv-1m", 34: "ohlcv-1h", 35: "ohlcv-1d"},
    **{177: "cmbp-1", 192: "cbbo-1s", 193: "cbbo-1m", 194: "tcbbo"},
}  # by rtype
_ACTIONS = {"t": 1, "trade": 1} | dict.fromkeys(
    [*"acmrfn", "add", "cancel", "modify", "clear", "fill", "none"], 0
)
_SIDES = (
    dict.fromkeys(["b", "bid", "buy", "1"], 1)
    | dict.fromkeys(["a", "ask", "s", "sell", "-1"], -1)
    | dict.fromkeys(["n", "none", "0", ""], 0)
)
# A symbol that stands for several contracts, in turn or at once.
_OF_SEVERAL = re.compile(r"\.([cnv]\.\d+|FUT|OPT|SPOT)$")
_NO_TIME = str(2**64 - 1)
# No venue has a price this high, and in billionths it is only a cent.
_SURELY_BILLIONTHS = 1e7


def detect(file: RawFile) -> bool:
    return is_export(file)


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    if (first := next(read_export(file, reader, None, 1), None)) is None:
        return
    rtype = int(to_numpy(whole_numbers(first, "rtype"))[0])
    schema = _SCHEMAS.get(rtype, f"of rtype {rtype}")
    require_supported(schema, _for_bars(file, schema))
    if schema == "mbp-1" and "mbp-1" not in file.name and _starts_with_trades(file, reader):
        schema = "tbbo"  # The two have the same records.
    scale = reader.price_scale
    for batch in read_export(file, reader, schema, rows):
        _require_alike(batch, rtype, schema)
        scale = scale or _price_scale(file, batch)
        origins, columns = ticks_of(_records(batch, schema, scale or 1), schema)
        picked = to_arrow(origins)
        if not is_sampled(schema):
            columns["event_time"] = _defined(whole(batch.table["ts_event"])).take(picked)
        symbols = _symbols(batch, reader.symbol).take(picked)
        table = plain_table(complete(batch, "ts_recv").take(picked), symbol=symbols, **columns)
        markets = markets_of("databento", to_numpy(whole_numbers(batch, "publisher_id")), origins)
        yield Batch(table, by_way_of(origins, batch.place), batch.share, markets)


def _for_bars(file: RawFile, schema: str) -> str:
    if not schema.startswith("ohlcv") or is_json(file):
        return ""
    table = "parquet" if parquet_schema(file).names else "csv"
    return (
        f"For bars exported with pretty_px, give {option('format', table)} and "
        f"{bars_from_start(schema.removeprefix('ohlcv-'))}. Ticks are"
    )


def _starts_with_trades(file: RawFile, reader: TickReader) -> bool:
    return bool(meanings(next(read_export(file, reader, "mbp-1", 1)), "action", _ACTIONS).all())


def _require_alike(batch: Batch, rtype: int, schema: str) -> None:
    if (foreign := to_numpy(whole_numbers(batch, "rtype")) != rtype).any():
        raise InputError(
            f"{batch.place(int(foreign.argmax()))}: it is not a {schema} record, as the first is. "
            "Keep one schema to a file"
        )
    if schema == "tbbo" and not (are_trades := meanings(batch, "action", _ACTIONS)).all():
        raise InputError(
            f"{batch.place(int(are_trades.argmin()))}: it is no trade, but the file starts with "
            "trades alone, as tbbo does. If it is mbp-1, put that in the file's name"
        )


def _price_scale(file: RawFile, batch: Batch) -> float | None:
    """What the prices were multiplied by, once there are any."""
    names = {"price", "bid_px_00", "ask_px_00"}.intersection(batch.table.column_names)
    prices = np.abs(np.concatenate([numbers_in(batch, name) for name in names]))
    if len(prices := prices[(prices > 0) & (prices < NO_PRICE)]) == 0:
        return None
    if (prices != np.rint(prices)).any():
        return 1
    if prices.max() >= _SURELY_BILLIONTHS:
        if rounded := re.search(rb"\d[.,]\d{1,5}E\+1\d", file.start):
            raise InputError(
                f"a spreadsheet has saved {rounded[0].decode()!r}, which may be rounded. Use the "
                "file as the vendor gave it"
            )
        return PRICE_SCALE
    if schema := parquet_schema(file):
        return PRICE_SCALE if pa.types.is_integer(schema.field(min(names)).type) else 1
    if re.search(rb'[,;\t"]%d\.0+[,;\t"]' % prices[0], file.start):
        return 1
    raise InputError(
        f"its prices, such as {prices[0]:.0f}, may be whole or in billionths. Give "
        f"{option('price_scale', 1)} if they were exported with pretty_px, and otherwise "
        f"{option('price_scale', PRICE_SCALE)}"
    )


def _records(batch: Batch, schema: str, scale: float) -> DatabentoRecords:
    levels = partial(by_level, batch, depth=LEVELS[schema])
    flags = to_numpy(whole_numbers(batch, "flags"))
    if is_sampled(schema):
        none = np.empty(0)
        return DatabentoRecords(flags, none, none, none, none, levels, scale)
    is_trade, takers = meanings(batch, "action", _ACTIONS) == 1, meanings(batch, "side", _SIDES)
    prices, sizes = numbers_in(batch, "price"), numbers_in(batch, "size")
    return DatabentoRecords(flags, is_trade, takers, prices, sizes, levels, scale)


def _defined(times: pa.Array) -> pa.Array:
    if not (pa.types.is_string(times.type) or pa.types.is_uint64(times.type)):
        return times
    is_undefined = pc.starts_with(times.cast(STRING), _NO_TIME)
    return pc.if_else(is_undefined, pa.nulls(len(times), times.type), times)


def _symbols(batch: Batch, given: str | None) -> pa.Array:
    """Each contract of a continuous symbol is its own, or each roll would be a return."""
    instruments = to_numpy(whole_numbers(batch, "instrument_id"))
    codes, words = np.full(len(instruments), -1), list[str]()
    if "symbol" in batch.table.column_names:
        codes, words = from_text(batch.table["symbol"])
    if codes.min() < 0 and given is None:
        raise InputError(
            f"{batch.place(int(codes.argmin()))}: the instrument {instruments[codes.argmin()]} has "
            f"no symbol. Export it with map_symbols, or for a file of one instrument give "
            f"{option('symbol', 'NAME')}"
        )
    if codes.min() >= 0 and not any(_OF_SEVERAL.search(str(word).strip()) for word in words):
        return to_text(codes, list(map(str, words)))
    keys, positions = distinct((codes.astype(np.int64) + 1) << 32 | (instruments & 0xFFFFFFFF))
    names = []
    for code, number in (divmod(key, 1 << 32) for key in keys):
        word = str(words[code - 1]).strip() if code else ""
        names.append(f"{word}:{number}" if _OF_SEVERAL.search(word) else word or str(number))
    return to_text(positions, names)
