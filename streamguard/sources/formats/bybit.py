"""Bybit's book archives, such as 2024-12-01_XRPUSDT_ob500.data: one websocket message a line."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, to_arrow, whole
from streamguard.core.errors import InputError
from streamguard.sources.batch import Batch
from streamguard.sources.json_records import read_records
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import complete, meanings, nearest_folder, placing
from streamguard.sources.vendor_columns import TEXT_LEVELS, levels_from_text, plain_table
from streamguard.ticks.reader import TickReader

CLOCK = "the exchange's stamp on each message (ts)"
_DATA = pa.struct({"s": pa.string(), "b": TEXT_LEVELS, "a": TEXT_LEVELS, "u": pa.int64()})
_MESSAGE = pa.schema(
    {"topic": pa.string(), "type": pa.string(), "ts": pa.int64(), "cts": pa.int64(), "data": _DATA}
)


def detect(file: RawFile) -> bool:
    is_json = file.start.lstrip().startswith(b"{")
    return is_json and re.search(rb'"topic"\s*:\s*"orderbook\.\d', file.start) is not None


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    # Spot and futures files look alike, and have the same names.
    is_spot = nearest_folder(file, ("spot", "linear", "inverse")) == "spot"
    topics: dict[str, str] = {}
    for batch in read_records(file, _MESSAGE, rows):
        _refuse_two_depths(batch, topics)
        with placing(batch.place):
            bids, asks = (levels_from_text(complete(batch, f"data.{side}")) for side in "ba")
        table = plain_table(
            complete(batch, "ts"),
            event_time=whole(batch.table["cts"]),
            symbol=complete(batch, "data.s"),
            snapshot=to_arrow(meanings(batch, "type", {"snapshot": 1, "delta": 0}) == 1),
            last_update=complete(batch, "data.u"),
            bids=bids,
            asks=asks,
        )
        yield Batch(table, batch.place, markets="bybit-spot" if is_spot else "bybit")


def _refuse_two_depths(batch: Batch, topics: dict[str, str]) -> None:
    """Each depth counts its messages for itself, so together they would break each other's book."""
    codes, names = from_text(complete(batch, "topic"))
    for code, topic in enumerate(names):
        if (first := topics.setdefault(topic.rpartition(".")[2], topic)) != topic:
            raise InputError(
                f"{batch.place(int(np.argmax(codes == code)))}: {topic[:80]!r} is a second book "
                f"beside {first[:80]!r}. Keep the lines of one of them"
            )
