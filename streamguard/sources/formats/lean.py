"""QuantConnect Lean's equity and forex ticks: a zip for each symbol, day and kind."""

import re
from collections.abc import Iterator
from typing import Any

from streamguard.core.arrow import Array, nan_as_null, to_arrow
from streamguard.core.errors import InputError, option
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NUMBER, filled, first_row, read_columns
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_cells import nearest_folder
from streamguard.sources.vendor_columns import CarriedCells, local_times, plain_table, required
from streamguard.ticks.reader import TickReader
from streamguard.ticks.time_parser import LOCAL_TIME

CLOCK, UNIT = "the vendor's one stamp", "milliseconds since midnight"
_STEP = "tick|second|minute"
_NAME = re.compile(
    rf"(\d{{8}})_(.+?)_((?:trade|quote)_(?:{_STEP})|(?:{_STEP})_(?:trade|quote)\w*)\.csv", re.I
)
_FOREX_ZONES = {"oanda": "UTC", "fxcm": "UTC-05:00"}
_EQUITY_PRICE_SCALE = 10_000
_FOREX, _TRADES = ("time", "bid", "ask"), ("time", "price", "size")
_QUOTES = ("time", "bid", "bid_size", "ask", "ask_size")


def detect(file: RawFile) -> bool:
    return _NAME.match(file.name) is not None and not re.search(rb"(?i)bid|price", file.start)


def facts(file: RawFile) -> dict[str, Any]:
    name = _NAME.match(file.name)
    found = {"date": name[1], "symbol": name[2].upper()} if name else {}
    if broker := nearest_folder(file, _FOREX_ZONES):
        is_cfd = nearest_folder(file, ("cfd", "forex")) == "cfd"
        found["timezone"] = "UTC" if is_cfd else _FOREX_ZONES[broker]
    elif name and name[3].lower().endswith("tick"):
        # Lean's own tree is equity/MARKET/tick, and other markets keep other clocks.
        market = re.search(r"/equity/([^/]+)/tick/", "/".join([*file.folders, ""]).lower())
        if market is None or market[1] == "usa":
            found["timezone"] = "America/New_York"
    return found


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    head = first_row(file, 3)
    names = _layout(file, head.width)
    zones = f"{option('timezone', 'UTC')} for OANDA and for CFDs, or UTC-05:00 for FXCM's forex"
    if names != _FOREX:
        zones = f"the exchange's, such as {option('timezone', 'Asia/Kolkata')}"
    required(reader.timezone, "the zone", zones)
    columns = {at: (name, NUMBER) for at, name in enumerate(names)}
    carried, market = CarriedCells(), nearest_folder(file, _FOREX_ZONES) or "lean"
    for batch in read_columns(file, head, columns, rows, reader.decimal):
        found = {name: filled(batch, name) for name in names}
        times = local_times(found.pop("time"), "ms", reader, batch.place)
        if names == _QUOTES:
            carried.require_order(times, batch.place)
            found = _both_sides(found, carried)
        if names != _FOREX:
            for name in found.keys() & {"price", "bid", "ask"}:
                found[name] = found[name] / _EQUITY_PRICE_SCALE
        numbers = {name: nan_as_null(column) for name, column in found.items()}
        table = plain_table(to_arrow(times, LOCAL_TIME), **numbers)
        yield Batch(table, batch.place, markets=market)


def _layout(file: RawFile, width: int) -> tuple[str, ...]:
    name = _NAME.match(file.name)
    kind = name[3].lower() if name else {3: "tick_quote", 6: "trade_tick"}.get(width, "quote_tick")
    layout = {"tick_quote": _FOREX, "trade_tick": _TRADES, "quote_tick": _QUOTES}.get(kind)
    if layout is None or width not in {_FOREX: (3,), _TRADES: (3, 6), _QUOTES: (8,)}[layout]:
        raise InputError(
            f"Lean's {kind} files of {width} columns are not supported; only its equity and forex "
            "ticks are"
        )
    return layout


def _both_sides(rows: dict[str, Array], carried: CarriedCells) -> dict[str, Array]:
    """An equity row holds one side, so the other is carried forward."""
    whole_quotes = {}
    for side, other in (("bid", "ask"), ("ask", "bid")):
        # A row with neither side withdraws one without saying which, so neither still stands.
        is_set = (rows[side] != 0) | (rows[other] == 0)
        for name in (side, f"{side}_size"):
            whole_quotes[name] = carried.fill(name, rows[name], is_set)
    return whole_quotes
