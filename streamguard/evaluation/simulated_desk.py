"""A simulated desk whose true edge is known, for trying the verdict out.

Each name is quoted once a minute, and all share a market factor. The only signal is the side of the
book with more size, which flips at random. Labels last 30 minutes, and end by the close.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, from_text, rows_by_code, to_numpy
from streamguard.core.times import SECOND, UNITS, parse_time

HORIZON_MINUTES, MINUTE_VOLATILITY = 30, 5e-4
_MINUTE, _QUOTES_A_DAY, _WARM_UP_DAYS = UNITS["m"], 391, 5
_FLIP_CHANCE = 1 / 120
_MOMENTUM_MINUTES = {
    "30m": 30,
    "1d": _QUOTES_A_DAY,
    "3d": 3 * _QUOTES_A_DAY,
    "5d": 5 * _QUOTES_A_DAY,
}


@dataclass(frozen=True)
class Desk:
    ticks: pa.Table
    leak_minutes: int
    rows: Array  # the ticks after which a sample is taken
    ret: Array
    spread_bps: float

    def pipeline(self, ticks: pa.Table) -> pa.Table:
        """Features at the minute after each quote. `vwap` averages prices that come after it."""
        bid, ask, bid_size, ask_size = (
            to_numpy(ticks[name]) for name in ("bid", "ask", "bid_size", "ask_size")
        )
        mid, volume = (bid + ask) / 2, bid_size + ask_size
        names = [f"momentum_{name}" for name in _MOMENTUM_MINUTES] + ["vwap"] * bool(
            self.leak_minutes
        )
        columns = {name: np.full(len(ticks), np.nan) for name in names}
        for rows in rows_by_code(from_text(ticks["symbol"])[0]):
            for name, lag in _MOMENTUM_MINUTES.items():
                columns[f"momentum_{name}"][rows[lag:]] = mid[rows[lag:]] / mid[rows[:-lag]] - 1
            if ahead := self.leak_minutes:
                value, size = np.cumsum((mid * volume)[rows]), np.cumsum(volume[rows])
                vwap = (value[ahead:] - value[:-ahead]) / (size[ahead:] - size[:-ahead])
                columns["vwap"][rows[:-ahead]] = vwap / mid[rows[:-ahead]] - 1
        t0 = pa.array((to_numpy(ticks["time"]) // _MINUTE + 1) * _MINUTE, TIME)
        imbalance = (bid_size - ask_size) / volume
        return pa.table({"t0": t0, "symbol": ticks["symbol"], "imbalance": imbalance} | columns)

    @property
    def table(self) -> pa.Table:
        """The features, labels and spreads, for `sg.evaluate`."""
        table = self.pipeline(self.ticks).take(self.rows)
        t1 = pa.array(to_numpy(table["t0"]) + HORIZON_MINUTES * _MINUTE, TIME)
        more = {"t1": t1, "ret": self.ret, "entry_spread_bps": np.full(len(table), self.spread_bps)}
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | more)


def simulate_desk(
    seed: int = 0,
    *,
    names: int = 40,
    days: int = 20,
    edge_bps: float = 0.0,
    spread_bps: float = 2.4,
    correlation: float = 0.3,
    leak_minutes: int = 0,
) -> Desk:
    """A label's expected return is `edge_bps`, in the direction of `imbalance`."""
    random = np.random.default_rng(seed)
    dates = np.busday_offset(np.datetime64("2024-04-01"), np.arange(_WARM_UP_DAYS + days)).astype(
        "M8[ns]"
    )
    opens = dates.astype(np.int64) + parse_time("1970-01-01T13:30Z")
    times = (opens[:, None] + np.arange(_QUOTES_A_DAY) * _MINUTE - SECOND).ravel()
    shape = (len(times), names)
    lean = np.where(random.random(shape) < _FLIP_CHANCE, -1, 1).cumprod(axis=0)
    lean *= random.choice([-1, 1], names)
    noise = np.sqrt(correlation) * random.normal(size=(len(times), 1))
    noise = noise + np.sqrt(1 - correlation) * random.normal(size=shape)
    # The lean may flip during a label, so each minute's drift is more than a thirtieth of the edge.
    drift = edge_bps * 1e-4 / ((1 - 2 * _FLIP_CHANCE) ** np.arange(HORIZON_MINUTES)).sum()
    steps = 1 + MINUTE_VOLATILITY * noise + drift * np.roll(lean, 1, axis=0)
    mid = (100 * steps.cumprod(axis=0)).ravel()
    sizes = random.integers(5, 10, (2, len(mid))) * 100.0
    ticks = {
        "time": pa.array(np.repeat(times, names), TIME),
        "symbol": pa.array([f"N{n:02}" for n in range(names)]).take(np.arange(len(mid)) % names),
        "bid": mid * (1 - spread_bps * 0.5e-4),
        "ask": mid * (1 + spread_bps * 0.5e-4),
        "bid_size": sizes[0] + 500 * (lean.ravel() > 0),
        "ask_size": sizes[1] + 500 * (lean.ravel() < 0),
    }
    day, minute = np.divmod(np.arange(len(mid)) // names, _QUOTES_A_DAY)
    rows = np.flatnonzero((day >= _WARM_UP_DAYS) & (minute < _QUOTES_A_DAY - HORIZON_MINUTES))
    ret = mid[rows + HORIZON_MINUTES * names] / mid[rows] - 1
    return Desk(pa.table(ticks), leak_minutes, rows, ret, spread_bps)
