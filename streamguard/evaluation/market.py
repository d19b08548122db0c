"""One symbol's stored prices, as someone who traded it would have met them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    Array,
    present,
    to_mask,
    to_numpy,
)
from streamguard.core.times import EARLIEST, LATEST
from streamguard.evaluation.dataset import IN_BPS
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Label
from streamguard.store import sql
from streamguard.store.ledger import Ledger, SymbolLedger
from streamguard.store.snapshot import Snapshot
from streamguard.ticks.prices import price_source, stands
from streamguard.validation.triple_barrier import triple_barrier

_BATCH_TICKS, _BATCH_SYMBOLS = 500_000, 50


@dataclass(frozen=True)
class Market:
    """Updates and gaps on the wall clock. Prices and sizes are in the units of the first tick."""

    time: Array
    mid: Array
    spread: Array
    bid_size: Array
    ask_size: Array
    side: Array  # of a trade, or 0
    is_adjusted: bool  # whether the symbol has any adjustment
    jumps: Array  # the times of the quotes that cleaning ignored as such
    gap_starts: Array
    gap_ends: Array
    unexplained: Array  # which of the gaps

    def standing(self, times: Array) -> Array:
        """The last update before each time, or -1."""
        return np.searchsorted(self.time, times) - 1

    def unless_jumped(self, updates: Array, times: Array) -> Array:
        """These standing updates, or the next where a later jump has put the price in doubt."""
        if not len(self.jumps):
            return updates
        jumped = np.searchsorted(self.jumps, times) > np.searchsorted(
            self.jumps, self.time[updates], "right"
        )
        return np.where(jumped, self.following(updates), updates)

    def following(self, updates: Array) -> Array:
        """The update after each. Where the quotes end, only the last is left."""
        return np.minimum(updates + 1, len(self.time) - 1)

    @cached_property
    def _two_sided(self) -> Array:
        """For each update, the first from it on that has no side of size 0, or else the last."""
        last = len(self.time) - 1
        own = np.where((self.bid_size == 0) | (self.ask_size == 0), last, np.arange(last + 1))
        return np.minimum.accumulate(own[::-1])[::-1]

    def with_size(self, updates: Array) -> Array:
        """A side of size 0 is no price, and leaves no mid, so an order waits for both sides."""
        return np.asarray(self._two_sided[updates])

    def moves_while_closed(self, calendar: Calendar) -> Array:
        """The sum of the log returns across nights and gaps, up to each update."""
        reopens = self.gap_ends
        if calendar.sessions is not None:
            reopens = np.append(reopens, to_numpy(calendar.sessions["opens"]))
        after, moves = np.searchsorted(self.time, reopens), np.zeros(len(self.time))
        after = after[(after > 0) & (after < len(self.time))]
        moves[after] = np.log(self.mid[after] / self.mid[after - 1])
        return np.cumsum(moves)

    def spans_unexplained(self, entry: Array, leave: Array) -> Array:
        """Whether an unexplained move lies between these pairs of updates."""
        moves = self.gap_ends[self.unexplained]
        before, by = (np.searchsorted(moves, self.time[at], "right") for at in (entry, leave))
        return np.asarray(by > before)

    def forced_exits(
        self, t0: Array, label: Label, hold: int | None, volatility: Array, calendar: Calendar
    ) -> Array:
        """When positions with no label close: as planned, or else just after the gap.

        The plan is the label's, or to close `hold` after `t0` with no barriers.
        """

        def barrier(bps: float | None, multiple: float | None) -> Array | float | None:
            if hold is not None:
                return None
            return np.fmax(multiple * volatility * IN_BPS, label.floor_bps) if multiple else bps

        opened = calendar.to_trading(t0) + int(label.entry_delay)
        horizon = max(1, int(label.horizon if hold is None else hold) - int(label.entry_delay))
        time = calendar.to_trading(self.time)
        # One more price lets the labels of a symbol that has ended show their barriers.
        planned = triple_barrier(
            np.append(time, max(time[-1], opened.max()) + horizon + 1),
            np.append(self.mid, self.mid[-1]),
            opened,
            horizon=horizon,
            take_profit_bps=barrier(label.take_profit_bps, label.take_profit_vol),
            stop_loss_bps=barrier(label.stop_loss_bps, label.stop_loss_vol),
        )["t1"]
        exits = np.where(present(planned), to_numpy(planned), opened + horizon)
        starts, ends = (
            np.append(calendar.to_trading(times), LATEST)
            for times in (self.gap_starts, self.gap_ends)
        )
        gap = np.searchsorted(ends, opened)
        # A touch by the last quote before the gap ends the position 1 ns after that quote.
        touched = exits < opened + horizon
        exits = np.where(starts[gap] + touched < exits, ends[gap] + 1, exits)
        return np.asarray(calendar.to_wall(exits))


def read_markets(snapshot: Snapshot, symbols: Sequence[str]) -> Iterator[Market]:
    """In the order given. Only a few symbols' ticks are in memory at a time."""
    snapshot.require_intact(snapshot.head.segments_of("gaps"))
    values = snapshot.bindings() | {"price_kind": sql.literal(price_source(snapshot.spec).kind)}
    with snapshot.connect([]) as connection:

        def query(name: str, batch: list[str]) -> list[pa.Table]:
            listed = f"[{', '.join(map(sql.literal, batch))}]"
            text = sql.render(f"evaluation/{name}", values | {"symbols": listed})
            table = connection.sql(text).to_arrow_table()
            starts = np.searchsorted(to_numpy(table["position"]), np.arange(len(batch) + 1))
            return [table[start:stop] for start, stop in pairwise(starts)]

        for batch in _batches(symbols, snapshot.head.ledger()):
            yield from map(
                _market, *(query(name, batch) for name in ("prices", "adjustments", "gaps"))
            )


def _batches(symbols: Sequence[str], ledger: Ledger) -> Iterator[list[str]]:
    """Each query opens every segment, so symbols with few ticks share one."""
    batch: list[str] = []
    ticks = 0
    for symbol in symbols:
        batch.append(symbol)
        ticks += ledger.symbols.get(symbol, SymbolLedger()).ticks
        if ticks >= _BATCH_TICKS or len(batch) == _BATCH_SYMBOLS or symbol == symbols[-1]:
            yield batch
            batch, ticks = [], 0


def _market(prices: pa.Table, adjustments: pa.Table, gaps: pa.Table) -> Market:
    time, counts = to_numpy(prices["time"]), to_mask(prices["accepted"]).copy()
    # No later quote could confirm a jump that ends the quotes, and it may well have been a crash.
    counts[-1:] |= time[-1:] > time.max(initial=EARLIEST, where=counts)
    rows = np.flatnonzero(counts)
    time, jumps = time[rows], np.sort(time[~counts])
    standing = stands(time, np.append(time, LATEST)[1:])
    rows, time = rows[standing], time[standing]
    bid, ask, bid_size, ask_size = (
        to_numpy(prices[name], null=np.nan)[rows] for name in ("bid", "ask", "bid_size", "ask_size")
    )
    if len(adjustments):
        products = np.cumprod(np.append(1.0, to_numpy(adjustments["factor"])))
        factor = products[np.searchsorted(to_numpy(adjustments["time"]), time, "right")]
        factor = factor / factor[:1]
        bid, ask, bid_size, ask_size = (
            bid / factor,
            ask / factor,
            bid_size * factor,
            ask_size * factor,
        )
    return Market(
        time=time,
        mid=(bid + ask) / 2,
        spread=ask - bid,
        bid_size=bid_size,
        ask_size=ask_size,
        side=to_numpy(prices["side"])[rows],
        is_adjusted=len(adjustments) > 0,
        jumps=jumps,
        gap_starts=to_numpy(gaps["start_time"]),
        gap_ends=to_numpy(gaps["end_time"]),
        unexplained=to_mask(gaps["unexplained"]),
    )
