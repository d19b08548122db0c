"""The fill simulator: the prices at which a position on each row would have opened and closed.

A decision reaches the market `latency` later. The standing pricing fills it at the quote that
stands then, which may be stale or false. The next pricing fills it at the update after that.
"""

from dataclasses import dataclass, field

import numpy as np

from streamguard.core.arrow import Array, rows_by_code
from streamguard.core.errors import InputError, option
from streamguard.core.times import UNITS, format_time
from streamguard.evaluation.dataset import IN_BPS
from streamguard.evaluation.findings import Pricing
from streamguard.evaluation.market import read_markets
from streamguard.store.snapshot import Snapshot
from streamguard.ticks.prices import price_source

LATENCIES = (0, *(milliseconds * UNITS["ms"] for milliseconds in (1, 10, 100, 1000)))
PRICINGS: tuple[Pricing, ...] = ("standing", "next")


@dataclass(frozen=True)
class Fills:
    """For each row, under one pricing. Spreads are whole, and NaN where they are not known."""

    ret: Array  # from the mid at entry to the mid at exit
    entry_spread_bps: Array
    exit_spread_bps: Array


@dataclass(frozen=True)
class Prices:
    """All that the market showed to each row's position."""

    fills: dict[Pricing, Fills]
    seen_spread_bps: Array  # at t0, which is all that a decision may read
    bid_size: Array  # at entry; NaN where it is not known
    ask_size: Array
    unexplained: Array  # True for a position that is open over an unexplained move
    bounce_bps: Array | None = None  # of each symbol, where trades give the price
    by_latency: dict[int, dict[Pricing, Fills]] = field(default_factory=dict)


@dataclass(frozen=True)
class Orders:
    """A position for each row, on the wall clock."""

    symbol: Array  # positions in `symbol_names`
    symbol_names: list[str]
    t0: Array
    t1: Array
    has_t1: Array  # The others close by the rules of the spec's label.
    volatility: Array  # what their barriers are multiples of


def simulate_fills(snapshot: Snapshot, orders: Orders, latency: int) -> tuple[Prices, Array, Array]:
    """The prices, each row's `t1`, and its return as a label would have it."""
    spec, calendar, count = snapshot.spec, snapshot.calendar, len(orders.t0)
    # Latencies other than the chosen one only draw a chart, and need half the memory for that.
    by_latency = {
        each: {p: Fills(*np.empty((3, count), "f8" if each == latency else "f4")) for p in PRICINGS}
        for each in sorted({*LATENCIES, latency})
    }
    seen_spread, bid_size, ask_size, ret = np.empty((4, count))
    t1, unexplained = orders.t1.copy(), np.zeros(count, bool)
    bounce = np.zeros(len(orders.symbol_names)) if price_source(spec).is_trades else None
    groups = rows_by_code(orders.symbol)
    names = [orders.symbol_names[orders.symbol[rows[0]]] for rows in groups]
    for name, rows, market in zip(names, groups, read_markets(snapshot, names), strict=True):
        t0 = orders.t0[rows]
        if (seen := market.standing(t0)).min() < 0:
            raise InputError(
                f"the store has no price for {name!r} before {format_time(t0.min())}, so that row "
                f"cannot be filled. Give as {option('store')} one that holds its ticks"
            )
        seen_spread[rows] = market.spread[seen] / market.mid[seen] * IN_BPS
        if len(caught := rows[~orders.has_t1[rows]]):
            t1[caught] = market.forced_exits(
                orders.t0[caught], spec.label, orders.volatility[caught], calendar
            )
        closed = t1[rows]
        opened = np.minimum(calendar.later(t0, spec.label.entry_delay), closed)
        ret[rows] = market.mid[market.standing(closed)] / market.mid[market.standing(opened)] - 1
        for each, fills in by_latency.items():
            arrivals = opened + each, closed + each
            before = [market.standing(times) for times in arrivals]
            entry, leave = map(market.unless_jumped, before, arrivals)
            following = [market.following(updates) for updates in before]
            for own, (first, last) in zip(fills.values(), ([entry, leave], following), strict=True):
                mid = market.mid[first]
                own.ret[rows] = market.mid[last] / mid - 1
                own.entry_spread_bps[rows] = market.spread[first] / mid * IN_BPS
                own.exit_spread_bps[rows] = market.spread[last] / mid * IN_BPS
            if each == latency:
                bid_size[rows], ask_size[rows] = market.bid_size[entry], market.ask_size[entry]
                unexplained[rows] = market.spans_unexplained(entry, following[1])
        if bounce is not None:
            bounce[orders.symbol[rows[0]]] = market.bounce_bps()
    fills = by_latency[latency]
    return Prices(fills, seen_spread, bid_size, ask_size, unexplained, bounce, by_latency), t1, ret
