"""What the walk-forward positions made: by pricing, latency, symbol, hour and day."""

import math
from dataclasses import dataclass

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.times import UNITS, format_duration
from streamguard.evaluation.block_bootstrap import Blocks
from streamguard.evaluation.costs import Costs
from streamguard.evaluation.dataset import IN_BPS, Dataset
from streamguard.evaluation.fills import Fills, Prices
from streamguard.evaluation.findings import (
    AtLatency,
    Capacity,
    Daily,
    Edge,
    Estimate,
    Pricing,
    Subtotal,
)
from streamguard.evaluation.trading import RoundTrips, priced, trade

TRIMMED_SHARE = 0.01


@dataclass(frozen=True)
class Profit:
    data: Dataset
    prices: Prices
    costs: Costs
    trades: dict[Pricing, RoundTrips]  # the same positions under each
    tested: Array
    blocks: Blocks  # of the tested rows

    @property
    def _positions(self) -> RoundTrips:
        return next(iter(self.trades.values()))

    @property
    def _days(self) -> Array | None:
        """None if the test is too short for any daily figure."""
        first, last = self.tested[[0, -1]]
        is_short = self.data.ends[last] - self.data.t0[first] < UNITS["d"]
        return None if is_short else np.unique(self.data.day[self.tested])

    def _mean(self, rows: Array, values: Array) -> Estimate:
        return self.blocks.mean(rows - self.tested[0], values)

    def edge(self, pricing: Pricing, counts: bool, size: float | None) -> Edge | None:
        data, prices, trades = self.data, self.prices, self.trades[pricing]
        rows, net, fills = trades.rows, trades.net, prices.fills[pricing]
        if (count := len(rows)) == 0:
            return None
        gross, mean = self._mean(rows, trades.gross), self._mean(rows, net)
        timing = trades.gross - trades.side * self._drift_bps(fills)[data.symbol[rows]]
        bounce = None if prices.bounce is None else prices.bounce.of(rows, trades.side)
        closed = prices.while_closed.get(pricing, np.zeros(len(data)))[rows]
        like_dividends = -closed * IN_BPS * (trades.side < 0)
        kept = np.argsort(net)[: max(1, count - math.ceil(TRIMMED_SHARE * count))]
        ended, caught = data.ended[rows], data.censored[rows]
        spreads = (fills.entry_spread_bps[rows] + fills.exit_spread_bps[rows]) / 2
        spreads, days = spreads[np.isfinite(spreads)], self._days
        return Edge(
            pricing=pricing,
            counts=counts,
            round_trips=count,
            round_trips_per_day=None if days is None else count / len(days),
            gross_bps=gross,
            cost_bps=float(trades.cost.mean()),
            net_bps=mean,
            beyond_drift_bps=self._mean(rows, timing),
            break_even_cost_bps=max(gross.value, 0.0),
            later_half_net_bps=float(net[count // 2 :].mean()),
            trimmed_net_bps=self._mean(rows[kept], net[kept]),
            trimmed_cost_bps=float(trades.cost[kept].mean()),
            clearly_loses=mean.is_below(0)
            or (mean.high is None and self.blocks.is_clearly_negative(rows - self.tested[0], net)),
            quoted_spread_bps=float(spreads.mean()) if spreads.any() else None,
            bounce_bps=None if bounce is None else float(bounce.mean()),
            beyond_bounce_bps=None if bounce is None else self._mean(rows, trades.gross - bounce),
            without_sides=int(np.isnan(prices.bounce.spread[rows]).sum()) if prices.bounce else 0,
            net_while_open_bps=(
                self._mean(rows, net - like_dividends) if like_dividends.sum() > 0 else None
            ),
            caught_by_gaps=int(caught.sum()),
            caught_by_gaps_net_bps=float(net[caught].sum()),
            in_ended_symbols=int(ended.sum()),
            in_ended_symbols_net_bps=float(net[ended].sum()),
            assumed_to_lose=int(data.blind[rows].sum()),
            over_unexplained_moves=int(prices.unexplained[rows].sum()),
            capacity=self._capacity(size),
        )

    def _drift_bps(self, fills: Fills) -> Array:
        """What a round trip in each symbol earns for someone who buys at every chance."""
        side = np.zeros(len(self.data), np.int8)
        side[self.tested] = ~self.prices.unexplained[self.tested]
        bought = trade(self.data, side, fills, self.costs)
        symbol, count = self.data.symbol[bought.rows], len(self.data.symbol_names)
        trips = np.bincount(symbol, minlength=count)
        return np.asarray(np.bincount(symbol, bought.gross, count) / np.maximum(trips, 1))

    def _capacity(self, size: float | None) -> Capacity | None:
        rows, side = self._positions.rows, self._positions.side
        quoted = np.where(side > 0, self.prices.ask_size[rows], self.prices.bid_size[rows])
        if not len(quoted := quoted[np.isfinite(quoted)]):
            return None
        fits, median = np.quantile(quoted, [0.1, 0.5], method="lower").tolist()
        return Capacity(median, fits, size, None if size is None else float((quoted < size).mean()))

    def by_latency(self) -> list[AtLatency]:
        rows, side = self._positions.rows, self._positions.side
        return [
            AtLatency(
                format_duration(latency),
                {p: self._mean(rows, priced(rows, side, f, self.costs).net) for p, f in by.items()},
            )
            for latency, by in self.prices.by_latency.items()
            if len(rows)
        ]

    def by_symbol(self) -> list[Subtotal]:
        found = self._subtotals(self.data.symbol, self.data.symbol_names)
        return sorted(found, key=lambda part: -part.round_trips * next(iter(part.net_bps.values())))

    def by_hour(self) -> list[Subtotal]:
        """The trading clock keeps the local time of day."""
        zone = "local" if self.data.has_hours else "UTC"
        names = [f"{hour:02}:00 {zone}" for hour in range(24)]
        return self._subtotals(self.data.t0 // UNITS["h"] % 24, names)

    def _subtotals(self, codes: Array, names: list[str]) -> list[Subtotal]:
        codes = codes[self._positions.rows]
        counts = np.bincount(codes)
        totals = {pricing: np.bincount(codes, own.net) for pricing, own in self.trades.items()}
        return [
            Subtotal(names[n], int(count), {p: float(net[n] / count) for p, net in totals.items()})
            for n, count in enumerate(counts)
            if count
        ]

    def daily(self, pricing: Pricing) -> Daily | None:
        if (days := self._days) is None:
            return None
        trades = self.trades[pricing]
        net = np.bincount(np.searchsorted(days, self.data.day[trades.rows]), trades.net, len(days))
        total = np.append(0, np.cumsum(net))
        worst, fifth, median, best = np.quantile(net, [0, 0.05, 0.5, 1]).tolist()
        return Daily(
            days=days.astype("M8[D]").astype(str).tolist(),
            net_bps=net.astype(float).tolist(),
            mean=float(net.mean()),
            deviation=float(net.std(ddof=len(net) > 1)),
            worst=worst,
            fifth_percentile=fifth,
            median=median,
            best=best,
            losing_share=float((net < 0).mean()),
            max_drawdown=float((np.maximum.accumulate(total) - total).max()),
        )
