"""Databento's DBN files.

Databento's library decodes the metadata and gives the layout of a record, so that NumPy can take
the records in bulk.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from streamguard.core.arrow import TIME, Array, to_arrow, to_text
from streamguard.core.errors import InputError, missing_extra, option
from streamguard.core.times import UNITS, parse_time
from streamguard.sources.batch import Batch, Place, by_way_of, numbered
from streamguard.sources.formats import databento_records
from streamguard.sources.formats.databento_records import (
    LEVELS,
    PRICE_SCALE,
    DatabentoRecords,
    distinct,
    is_sampled,
    markets_of,
    require_supported,
    ticks_of,
)
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_columns import plain_table
from streamguard.ticks.reader import TickReader

CLOCK, UNIT = databento_records.CLOCK, "epoch nanoseconds"
# Each schema's record class, and the record types that it may have.
_SCHEMAS = {
    "trades": ("TradeMsg", [0]),
    "mbp-1": ("MBP1Msg", [1]),
    "tbbo": ("MBP1Msg", [1, 197]),
    "mbp-10": ("MBP10Msg", [10]),
    "bbo-1s": ("BBOMsg", [195]),
    "bbo-1m": ("BBOMsg", [196]),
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
        require_supported(schema)
        record_class, rtypes = _SCHEMAS[schema]
        layout = np.dtype(getattr(dbn, record_class)._dtypes + [("ts_out", "u8")] * metadata.ts_out)
        symbols, done = _Symbols(metadata, by_id=reader.symbol is not None), 0
        while data := stream.read((rows * _BYTES_PER_ROW // layout.itemsize + 1) * layout.itemsize):
            records = np.frombuffer(data, layout, len(data) // layout.itemsize)
            place, done = numbered("record", done), done + len(records)
            foreign = np.logical_and.reduce([records["rtype"] != rtype for rtype in rtypes])
            foreign |= records["length"] != layout.itemsize // 4
            if foreign.any():
                raise InputError(f"{place(int(foreign.argmax()))}: it is not a {schema} record")
            if len(data) % layout.itemsize:
                raise InputError(f"{place(len(records))}: the file is cut short here")
            origins, columns = ticks_of(_decoded(records, schema), schema)
            times = records["ts_recv"].astype(np.int64)
            codes, names = symbols.of(records["instrument_id"], times, place)
            if not is_sampled(schema):
                stamps = records["ts_event"][origins]
                is_known = stamps != dbn.UNDEF_TIMESTAMP
                columns["event_time"] = to_arrow(stamps.view(np.int64), TIME, is_known)
            table = plain_table(
                to_arrow(times[origins], TIME), symbol=to_text(codes[origins], names), **columns
            )
            markets = markets_of(metadata.dataset, records["publisher_id"], origins)
            yield Batch(table, by_way_of(origins, place), markets=markets)


def _metadata(dbn: Any, stream: IO[bytes]) -> Any:
    prefix = stream.read(_PREFIX_BYTES)
    size = int.from_bytes(prefix[4:], "little")
    if not prefix.startswith(b"DBN") or size > _MAX_METADATA_BYTES:
        export = option("format", "databento-export")
        raise InputError(f"this is not a DBN file. For CSV, JSON or Parquet, give {export}")
    try:
        return dbn.Metadata.decode(prefix + stream.read(size))
    except (dbn.DBNError, ValueError) as error:
        raise InputError(f"its DBN metadata is cut short or not readable: {error}") from None


def _decoded(records: Array, schema: str) -> DatabentoRecords:
    sides = records["side"].view(np.uint8)
    actions = np.zeros_like(sides) if is_sampled(schema) else records["action"].view(np.uint8)
    return DatabentoRecords(
        flags=records["flags"].copy(),
        is_trade=actions == ord("T"),
        takers=(sides == ord("B")).astype(np.int8) - (sides == ord("A")),
        prices=records["price"],
        sizes=records["size"],
        levels=partial(_by_level, records, depth=LEVELS[schema]),
        scale=PRICE_SCALE,
    )


def _by_level(records: Array, field: str, depth: int) -> Array:
    """A view with a column for each level."""
    top, fields = records[f"{field}_00"], dict(records.dtype.fields or {})
    step = fields[f"{field}_01"][1] - fields[f"{field}_00"][1] if depth > 1 else 0
    return np.lib.stride_tricks.as_strided(top, (len(top), depth), (top.strides[0], step))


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
        keys, codes = distinct((times // UNITS["d"]) << 32 | instruments)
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
