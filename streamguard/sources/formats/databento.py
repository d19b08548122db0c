"""Databento's DBN files of the schemas mbp-1, mbp-10, tbbo and trades.

Databento's library decodes the metadata and gives the layout of a record, so that NumPy can take
the records in bulk.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, to_arrow, to_numpy, to_text
from streamguard.core.errors import InputError, missing_extra, option
from streamguard.core.times import UNITS, parse_time
from streamguard.sources.batch import Batch, Place, by_way_of, numbered
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_columns import (
    Side,
    Trades,
    book_columns,
    interleave,
    plain_table,
    trade_columns,
)
from streamguard.ticks.reader import TickReader

CLOCK, UNIT = "receive time (ts_recv)", "epoch nanoseconds"
# Each schema's record class, and its levels, which is also its record type.
_SCHEMAS = {
    "trades": ("TradeMsg", 0),
    "mbp-1": ("MBP1Msg", 1),
    "tbbo": ("MBP1Msg", 1),
    "mbp-10": ("MBP10Msg", 10),
}
_PREFIX_BYTES, _MAX_METADATA_BYTES, _BYTES_PER_ROW = 8, 1 << 30, 40


def detect(file: RawFile) -> bool:
    return file.start.startswith(b"DBN") and file.start[3:4] < b"\t"


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    try:
        import databento_dbn as dbn
    except ImportError:
        raise missing_extra("reading DBN", "databento") from None
    with file.open() as stream:
        metadata = _metadata(dbn, stream)
        schema = "mixed" if metadata.schema is None else str(metadata.schema)
        if schema not in _SCHEMAS:
            raise InputError(f"the DBN schema {schema} is not supported; {', '.join(_SCHEMAS)} are")
        record_class, depth = _SCHEMAS[schema]
        layout = np.dtype(getattr(dbn, record_class)._dtypes + [("ts_out", "u8")] * metadata.ts_out)
        symbols, done = _Symbols(metadata, by_id=reader.symbol is not None), 0
        while data := stream.read((rows * _BYTES_PER_ROW // layout.itemsize + 1) * layout.itemsize):
            records = np.frombuffer(data, layout, len(data) // layout.itemsize)
            place, done = numbered("record", done), done + len(records)
            foreign = (records["rtype"] != depth) | (records["length"] != layout.itemsize // 4)
            if foreign.any():
                raise InputError(f"{place(int(foreign.argmax()))}: it is not a {schema} record")
            if len(data) % layout.itemsize:
                raise InputError(f"{place(len(records))}: the file is cut short here")
            origins, columns = _ticks(dbn, records, schema, depth)
            times = records["ts_recv"].astype(np.int64)
            codes, names = symbols.of(records["instrument_id"], times, place)
            stamps = records["ts_event"][origins]
            table = plain_table(
                to_arrow(times[origins], TIME),
                event_time=to_arrow(stamps.view(np.int64), TIME, stamps != dbn.UNDEF_TIMESTAMP),
                symbol=to_text(codes[origins], names),
                **columns,
            )
            publishers, venues = _distinct(records["publisher_id"])
            markets = [f"{metadata.dataset}.{publisher}" for publisher in publishers]
            yield Batch(table, by_way_of(origins, place), markets=(venues[origins], markets))


def _metadata(dbn: Any, stream: IO[bytes]) -> Any:
    prefix = stream.read(_PREFIX_BYTES)
    size = int.from_bytes(prefix[4:], "little")
    if not prefix.startswith(b"DBN") or size > _MAX_METADATA_BYTES:
        raise InputError("this is not a DBN file")
    try:
        return dbn.Metadata.decode(prefix + stream.read(size))
    except (dbn.DBNError, ValueError) as error:
        raise InputError(f"its DBN metadata is cut short or not readable: {error}") from None


def _ticks(dbn: Any, records: Array, schema: str, depth: int) -> tuple[Array, dict[str, pa.Array]]:
    def prices(fixed: Array) -> Array:
        return np.where(fixed == dbn.UNDEF_PRICE, np.nan, fixed / dbn.FIXED_PRICE_SCALE)

    def side(name: str) -> Side:
        found = prices(_by_level(records, f"{name}_px", depth)[quoted])
        found[(flags[quoted] & dbn.F_MAYBE_BAD_BOOK) != 0] = np.nan
        return Side(found, _by_level(records, f"{name}_sz", depth)[quoted])

    flags = records["flags"].copy()
    traded = (records["action"].view(np.uint8) == ord("T")) & ((flags & dbn.F_SNAPSHOT) == 0)
    traded &= records["price"] != dbn.UNDEF_PRICE
    takers = records["side"].view(np.uint8)[traded]
    sides = (takers == ord("B")).astype(np.int8) - (takers == ord("A"))
    trades = Trades(prices(records["price"][traded]), records["size"][traded], sides)
    if depth == 0:
        return np.flatnonzero(traded), trade_columns(trades)
    if schema == "tbbo":  # Its book is the one that the trade met.
        quoted = np.ones(len(records), bool)
        origins, is_book = interleave(quoted, traded)
    else:  # Only after the last record of an event is the book one that the venue had.
        quoted = (flags & dbn.F_LAST) != 0
        origins, is_trade = interleave(traded, quoted)
        is_book = ~is_trade
    books = book_columns(side("bid"), side("ask"), is_book)
    return origins, books | trade_columns(trades, ~is_book)


def _by_level(records: Array, field: str, depth: int) -> Array:
    """A view with a column for each level."""
    top, fields = records[f"{field}_00"], dict(records.dtype.fields or {})
    step = fields[f"{field}_01"][1] - fields[f"{field}_00"][1] if depth > 1 else 0
    return np.lib.stride_tricks.as_strided(top, (len(top), depth), (top.strides[0], step))


def _distinct(numbers: Array) -> tuple[list[int], Array]:
    if (numbers == numbers[0]).all():
        return [int(numbers[0])], np.zeros(len(numbers), np.int32)
    encoded = to_arrow(numbers).dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded)


class _Symbols:
    """An instrument's number stands for a symbol only on certain days."""

    def __init__(self, metadata: Any, by_id: bool) -> None:
        self._by_id = by_id
        self._intervals: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
        for asked, intervals in metadata.mappings.items():
            for interval in intervals:
                number, name = interval["symbol"], asked
                if str(metadata.stype_out) != "instrument_id":
                    number, name = name, number
                elif str(metadata.stype_in) == "continuous":
                    name = f"{asked}:{number}"  # As one symbol, each roll would be a return.
                days = (
                    parse_time(interval[end]) // UNITS["d"] for end in ("start_date", "end_date")
                )
                self._intervals[number].append((next(days), next(days), name))

    def of(self, instruments: Array, times: Array, place: Place) -> tuple[Array, list[str]]:
        keys, codes = _distinct((times // UNITS["d"]) << 32 | instruments)
        names = []
        for code, key in enumerate(keys):
            day, number = divmod(key, 1 << 32)
            known = self._intervals.get(str(number), [])
            name = next((name for start, end, name in known if start <= day < end), None)
            if name is None and not self._by_id:
                raise InputError(
                    f"{place(int((codes == code).argmax()))}: the metadata has no symbol for the "
                    f"instrument {number} on that day. For a file of one instrument, give "
                    + option("symbol", "NAME")
                )
            names.append(name or str(number))
        return codes, names
