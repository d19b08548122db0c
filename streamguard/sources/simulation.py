"""A made-up order book, for the demo and for benchmarks."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, make_table, to_arrow, to_text
from streamguard.core.times import SECOND


def simulate(
    symbols: list[str],
    start: int,
    ticks: int,
    per_second: float,
    seed: int = 0,
    trade_share: float = 0.15,
) -> pa.Table:
    """Plain ticks of all the symbols together, in time order.

    Prices move a cent at a time, and lean towards the side of the book with less size.
    """
    random = np.random.default_rng(seed)
    times = start + np.cumsum(random.exponential(SECOND / per_second, ticks).astype(np.int64))
    owners = random.integers(len(symbols), size=ticks)
    bid_cents, pressure = np.empty(ticks), np.empty(ticks)
    for owner in range(len(symbols)):
        rows = np.flatnonzero(owners == owner)
        lean = np.repeat(random.uniform(-0.8, 0.8, len(rows) // 40 + 1), 40)[: len(rows)]
        moves = np.where(random.random(len(rows)) < 0.5 + lean / 8, 1, -1)
        walk = np.cumsum(moves * (random.random(len(rows)) < 0.2))
        bid_cents[rows], pressure[rows] = 1_000 + np.abs(4_000 + 700 * owner + walk), lean
    bid, ask = bid_cents / 100, (bid_cents + random.choice([1, 1, 1, 2], ticks)) / 100
    lots = np.ceil(random.exponential(12, (2, ticks)) * [1 + pressure, 1 - pressure]) * 100
    is_trade = random.random(ticks) < trade_share
    columns = {"time": to_arrow(times, TIME), "symbol": to_text(owners, symbols)}
    for name, numbers in (("bid", bid), ("ask", ask), ("bid_size", lots[0]), ("ask_size", lots[1])):
        columns[name] = to_arrow(numbers, valid=~is_trade)
    if trade_share:
        bought = random.random(ticks) < 0.5 + pressure / 4
        columns["price"] = to_arrow(np.where(bought, ask, bid), valid=is_trade)
        columns["size"] = to_arrow(np.ceil(lots.min(axis=0) / 300) * 100, valid=is_trade)
        columns["side"] = to_arrow(np.where(bought, 1, -1).astype(np.int8), valid=is_trade)
    return make_table(columns)
