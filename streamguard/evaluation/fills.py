"""The fill simulator: the prices at which a position on each row would have opened and closed.

A decision reaches the market `latency` later. The standing pricing fills it at the quote that
stands then, which may be stale or false. The next pricing fills it at the update after that.
"""

from dataclasses import dataclass, field

import numpy as np

from streamguard.core.arrow import Array, rows_by_code
from streamguard.core.errors import InputError, option
from streamguard.core.times import UNITS, format_time
from streamguard.evaluation.bounce import Bounce, measure_bounce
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
    met_no_size: Array  # True where an order arrived at a quote with a side of size 0
    bounce: Bounce | None = None  # where trades give the price
    by_latency: dict[int, dict[Pricing, Fills]] = field(default_factory=dict)
    # The part of each return that came across nights and gaps, in symbols with no adjustment.
    while_closed: dict[Pricing, Array] = field(default_factory=dict)
    unused_quotes: bool = False  # Trades give the price, though the store has quotes.


@dataclass(frozen=True)
class Orders:
    """A position for each row, on the wall clock."""

    symbol: Array  # positions in `symbol_names`
    symbol_names: list[str]
    t0: Array
    t1: Array
    has_t1: Array  # The others close by the rules of the spec's label.
    volatility: Array  # what their barriers are multiples of
    hold: int | None = None  # or, if given, this long after t0 on the trading clock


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
    met_no_size, while_closed = np.zeros(count, bool), {p: np.zeros(count) for p in PRICINGS}
    bounce = np.empty((3, count)) if price_source(spec).is_trades else None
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
                orders.t0[caught], spec.label, orders.hold, orders.volatility[caught], calendar
            )
        closed = t1[rows]
        opened = np.minimum(calendar.later(t0, spec.label.entry_delay), closed)
        ret[rows] = market.mid[market.standing(closed)] / market.mid[market.standing(opened)] - 1
        for each, fills in by_latency.items():
            arrivals = opened + each, closed + each
            before = [market.standing(times) for times in arrivals]
            standing = np.array(list(map(market.unless_jumped, before, arrivals)))
            reached = np.array([standing, market.following(np.array(before))])
            filled = market.with_size(reached)  # by pricing, then entry and exit
            for own, (first, last) in zip(fills.values(), filled, strict=True):
                mid = market.mid[first]
                own.ret[rows] = market.mid[last] / mid - 1
                own.entry_spread_bps[rows] = market.spread[first] / mid * IN_BPS
                own.exit_spread_bps[rows] = market.spread[last] / mid * IN_BPS
            if each != latency:
                continue
            entry = filled[0, 0]
            bid_size[rows], ask_size[rows] = market.bid_size[entry], market.ask_size[entry]
            unexplained[rows] = market.spans_unexplained(entry, filled[1, 1])
            met_no_size[rows] = (filled != reached).any(axis=(0, 1))
            if not market.is_adjusted:
                moved = market.moves_while_closed(calendar)[filled]
                for pricing, (at_entry, at_exit) in zip(PRICINGS, moved, strict=True):
                    while_closed[pricing][rows] = np.expm1(at_exit - at_entry)
            if bounce is not None:
                bounce[:, rows] = measure_bounce(market.mid, market.side, *filled[1])
    ledgers = snapshot.head.ledger().symbols
    prices = Prices(
        fills=by_latency[latency],
        seen_spread_bps=seen_spread,
        bid_size=bid_size,
        ask_size=ask_size,
        unexplained=unexplained,
        met_no_size=met_no_size,
        bounce=None if bounce is None else Bounce(*bounce),
        by_latency=by_latency,
        while_closed=while_closed,
        unused_quotes=bounce is not None and any(ledgers[name].quotes for name in names),
    )
    return prices, t1, ret
