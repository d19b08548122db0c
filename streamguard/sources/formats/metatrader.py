"""MetaTrader 5's exported ticks, in which a cell is empty if it has not changed."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import TEXT, Array, from_text, nan_as_null, to_arrow, to_mask, to_numpy
from streamguard.core.casting import shown
from streamguard.core.errors import InputError, RowError, option
from streamguard.sources.batch import Batch, by_way_of
from streamguard.sources.csv_parser import NUMBER, WHOLE, CsvHead, read_columns
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import (
    columns_named,
    complete,
    header_with,
    placing,
    whole_numbers,
)
from streamguard.sources.vendor_columns import (
    CarriedCells,
    Trades,
    interleave,
    plain_table,
    required,
    spread,
    trade_columns,
)
from streamguard.ticks.column_names import key_of
from streamguard.ticks.incomplete_times import joined
from streamguard.ticks.reader import TickReader
from streamguard.ticks.time_parser import LOCAL_TIME, TimeParser

CLOCK, UNIT = "the broker's one stamp", "dates and times of day"
_TIME_OF_DAY = pa.time64("ns")
_COLUMNS = {"date": TEXT, "time": _TIME_OF_DAY, "bid": NUMBER, "ask": NUMBER}
_OPTIONAL = {"last": NUMBER, "volume": NUMBER, "flags": WHOLE}
_BID, _ASK, _LAST, _VOLUME, _BUY, _SELL = 2, 4, 8, 16, 32, 64
_CHANGED = {"bid": _BID, "ask": _ASK, "last": _LAST, "volume": _VOLUME}
_WITH_SECONDS = r"^\s*\d\d?:\d\d:\d\d"


def _head(file: RawFile) -> CsvHead | None:
    return header_with(file, list(_COLUMNS))


def detect(file: RawFile) -> bool:
    if not re.search(rb"(?i)<bid>|flags", file.start) or (head := _head(file)) is None:
        return False
    keys = set(map(key_of, head.names))
    is_marked = keys >= _OPTIONAL.keys() or any(name.strip()[:1] == "<" for name in head.names)
    return is_marked and keys.isdisjoint({"symbol", "ticker"})


def facts(file: RawFile) -> dict[str, Any]:
    name = re.match(r"(.+)_\d{12}_\d{12}", file.name)
    return {"symbol": name and name[1]}


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    if (head := _head(file)) is None:
        raise InputError("MetaTrader's ticks have a header with <DATE>, <TIME>, <BID> and <ASK>")
    required(
        reader.timezone,
        "the zone of the broker's server, which is often not UTC",
        f"it, such as {option('timezone', 'UTC+02:00')}, or America/New_York+7 for a broker whose "
        "day ends at 17:00 in New York all year",
    )
    required(reader.symbol, "the symbol", option("symbol", "NAME"))
    keys = list(map(key_of, head.names))
    wanted = _COLUMNS | {name: kind for name, kind in _OPTIONAL.items() if name in keys}
    at = keys.index("time")
    if not any(re.match(_WITH_SECONDS, row[at]) for row in head.sample if len(row) > at):
        wanted["time"] = pa.string()  # Arrow would take 09:30 for a whole time.
    carried, dates, is_first = CarriedCells(), TimeParser(date_order=reader.date_order), True
    for batch in read_columns(file, head, columns_named(head, wanted), rows, reader.decimal):
        with placing(batch.place):
            times = _local_times(batch, dates)
            carried.require_order(times, batch.place)
            origins, columns = _ticks(batch, carried, is_first)
        table, is_first = plain_table(to_arrow(times[origins], LOCAL_TIME), **columns), False
        yield Batch(table, by_way_of(origins, batch.place), markets="metatrader")


def _local_times(batch: Batch, parser: TimeParser) -> Array:
    days, times = complete(batch, "date"), complete(batch, "time")
    if times.type == _TIME_OF_DAY:
        codes, words = from_text(days)
        if all(re.fullmatch(r"\d{4}\.\d\d\.\d\d", word) for word in words):
            try:
                midnights = parser.read(pc.replace_substring(days.dictionary, ".", "-"))
            except RowError as error:
                raise RowError(int(np.argmax(codes == error.row)), error.problem) from None
            return np.asarray(to_numpy(midnights)[codes] + to_numpy(times))
    elif not (is_whole := to_mask(pc.match_substring_regex(times, _WITH_SECONDS))).all():
        raise RowError(
            row := int(is_whole.argmin()),
            f"{shown(times, row)} is not a time with hours, minutes and seconds. A spreadsheet "
            "may have cut it: use the file as MetaTrader exported it",
        )
    return to_numpy(parser.read(joined(days, times)))


def _ticks(batch: Batch, carried: CarriedCells, is_first: bool) -> tuple[Array, dict[str, Any]]:
    names, count = batch.table.column_names, len(batch.table)
    flags = to_numpy(whole_numbers(batch, "flags")) if "flags" in names else np.zeros(count, int)
    if not (flags & (_LAST | _VOLUME)).any():  # Most brokers give no trades at all.
        names = [
            n for n in names if n not in ("last", "volume") or batch.table[n].null_count < count
        ]
    is_set, standing = {}, {}
    for name in _CHANGED.keys() & names:
        cells = to_numpy(batch.table[name], null=np.nan)
        is_set[name] = cells == cells
        if (is_zero := cells == 0).any():  # Some programs write 0 in place of an empty cell.
            is_set[name] &= ~is_zero | (flags & _CHANGED[name] != 0)
        standing[name] = carried.fill(name, cells, is_set[name])
    quoted = is_set["bid"] | is_set["ask"]
    traded = np.zeros(count, bool)
    if "last" in is_set and "volume" in is_set:
        traded = flags & (_LAST | _VOLUME) != 0 if "flags" in names else is_set["volume"]
        traded = traded & (standing["volume"] > 0) & (np.abs(standing["last"]) > 0)
        if "flags" not in names:
            traded[0] &= not (is_first and quoted[0])  # The first row says how things stand.
            _refuse_unflagged(traded & quoted)
    if not traded.any():
        origins = np.flatnonzero(quoted)
        kept = slice(None) if len(origins) == count else origins
        return origins, {name: nan_as_null(standing[name][kept]) for name in ("bid", "ask")}
    origins, is_trade = interleave(traded, quoted)
    sides = (flags[traded] & _BUY != 0).astype(np.int8) - (flags[traded] & _SELL != 0)
    trades = Trades(standing["last"][traded], standing["volume"][traded], sides)
    quotes = {
        name: nan_as_null(spread(standing[name][quoted], ~is_trade, np.nan))
        for name in ("bid", "ask")
    }
    return origins, quotes | trade_columns(trades, is_trade)


def _refuse_unflagged(unclear: Array) -> None:
    if unclear.any():
        raise RowError(
            int(unclear.argmax()),
            "it has a quote and a last price, and with no <FLAGS> it is not clear whether a trade "
            "happened. Export the ticks with that column, or delete <LAST> to read only quotes",
        )
