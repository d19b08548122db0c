"""What the engine made of stored ticks, applied to windows of them: units and outliers."""

from collections import defaultdict
from typing import Literal

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, to_numpy

Arrays = dict[str, Array]
TABLES = {"units": "scale", "outliers": "price"}  # each with the column that matters here
_QUOTES = (
    "time",
    ("bid", "ask", "bid_prices", "ask_prices"),
    ("bid_size", "ask_size", "bid_sizes", "ask_sizes"),
)
_TRADES = ("trade_time", ("trade_price",), ("trade_size",))
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


class Corrections:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
        # What the next quote is bound to find, as long as a heartbeat keeps its promise.
        self.ahead: dict[tuple[str, str], list[tuple[int, float]]] = {}

    def add(self, table: str, rows: pa.Table) -> None:
        columns = (to_numpy(rows[name]).tolist() for name in ("time", TABLES[table]))
        for symbol, time, number in zip(rows["symbol"].to_pylist(), *columns, strict=True):
            self._rows[table, symbol].append((time, number))

    def _of(self, table: str, symbol: str) -> tuple[Array, Array]:
        rows = self._rows.get((table, symbol), []) + self.ahead.get((table, symbol), [])
        return np.array([row[0] for row in rows], np.int64), np.array([row[1] for row in rows])

    def applied(self, symbol: str, arrays: Arrays) -> Arrays:
        """The arrays without outliers, and in the units of the symbol's first tick.

        `scale` is added: what the prices of each update have been divided by.
        """
        arrays = arrays | {"scale": np.ones(len(arrays["time"]))}
        times, prices = self._of("outliers", symbol)
        if len(times):
            kept = np.ones(len(arrays["trade_time"]), bool)
            starts, stops = (arrays["trade_time"].searchsorted(times, s) for s in _SIDES)
            for at in np.flatnonzero(starts < stops):
                tied = slice(starts[at], stops[at])
                kept[tied] &= arrays["trade_price"][tied] != prices[at]
            arrays = arrays | {k: v[kept] for k, v in arrays.items() if k.startswith("trade_")}
        times, scales = self._of("units", symbol)
        if len(times):
            for clock, price_names, size_names in (_TRADES, _QUOTES):
                scale = np.append(1.0, scales)[times.searchsorted(arrays[clock], "right")]
                arrays = arrays | {name: (arrays[name].T / scale).T for name in price_names}
                arrays |= {name: (arrays[name].T * scale).T for name in size_names}
            arrays |= {"mid": (arrays["bid"] + arrays["ask"]) / 2, "scale": scale}
        return arrays
