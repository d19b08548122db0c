"""QuantConnect Lean's equity and forex ticks: a zip for each symbol, day and kind."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamguard.core.arrow import Array, nan_as_null, to_arrow
from streamguard.core.errors import InputError, option
from streamguard.sources.batch import Batch
from streamguard.sources.csv_parser import NUMBER, filled, first_row, read_columns
from streamguard.sources.raw_file import RawFile
from streamguard.sources.vendor_columns import local_times, plain_table, required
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
    if broker := _broker(file):
        found["timezone"] = _FOREX_ZONES[broker]
    elif name and name[3].lower().endswith("tick"):
        # Lean's own tree is equity/MARKET/tick, and other markets keep other clocks.
        market = re.search(r"/equity/([^/]+)/tick/", "/".join([*file.folders, ""]).lower())
        if market is None or market[1] == "usa":
            found["timezone"] = "America/New_York"
    return found


def _broker(file: RawFile) -> str | None:
    return next((name for name in map(str.lower, file.folders[::-1]) if name in _FOREX_ZONES), None)


def read(file: RawFile, reader: TickReader, rows: int) -> Iterator[Batch]:
    head = first_row(file, 3)
    names = _layout(file, head.width)
    zones = f"{option('timezone', 'UTC')} for OANDA, or UTC-05:00 for FXCM"
    required(reader.timezone, "the zone", zones)
    columns = {at: (name, NUMBER) for at, name in enumerate(names)}
    standing = dict.fromkeys(_QUOTES[1:], np.nan)
    for batch in read_columns(file, head, columns, rows, reader.decimal):
        found = {name: filled(batch, name) for name in names}
        times = local_times(found.pop("time"), "ms", reader, batch.place)
        if names == _QUOTES:
            found = _both_sides(found, standing)
        if names != _FOREX:
            for name in found.keys() & {"price", "bid", "ask"}:
                found[name] = found[name] / _EQUITY_PRICE_SCALE
        numbers = {name: nan_as_null(column) for name, column in found.items()}
        table = plain_table(to_arrow(times, LOCAL_TIME), **numbers)
        yield Batch(table, batch.place, markets=_broker(file))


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


def _both_sides(rows: dict[str, Array], standing: dict[str, float]) -> dict[str, Array]:
    """An equity row holds one side, so the other is carried forward, also from the last batch."""
    whole_quotes = {}
    for side, other in (("bid", "ask"), ("ask", "bid")):
        # A row with neither side withdraws one without saying which, so neither still stands.
        is_set = (rows[side] != 0) | (rows[other] == 0)
        latest = np.maximum.accumulate(np.arange(1, len(is_set) + 1) * is_set)
        for name in (side, f"{side}_size"):
            whole_quotes[name] = np.concatenate([[standing[name]], rows[name]])[latest]
            standing[name] = whole_quotes[name][-1]
    return whole_quotes
