"""A store's samples, with the quotes at which each would have been traded."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, present, rows_by_code, to_numpy
from streamguard.core.errors import InputError
from streamguard.core.times import UNITS
from streamguard.evaluation.dataset import FEWEST_ROWS, IN_BPS, Dataset, Quotes, require_enough_rows
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Label
from streamguard.store import sql
from streamguard.store.reader import Store
from streamguard.store.status import notes
from streamguard.store.training_set import Rows
from streamguard.ticks.prices import price_source
from streamguard.validation.triple_barrier import triple_barrier

_DAY = UNITS["d"]


def read_store(store: Store, features: list[str]) -> Dataset:
    spec = store.spec
    with store.reading() as snapshot, snapshot.connect([]) as connection:
        calendar = snapshot.calendar
        values = snapshot.bindings() | {"from_trades": str(price_source(spec).is_trades)}

        def query(name: str, symbol: str | None = None) -> pa.Table:
            text = sql.render(f"evaluation/{name}", values | {"symbol": sql.literal(symbol)})
            return connection.sql(text).to_arrow_table()

        samples = query("samples")
        labelled = present(samples["ret"]) if len(samples) else np.zeros(0, bool)
        remarks = notes(spec, snapshot.head.ledger())
        if labelled.sum() < FEWEST_ROWS:
            try:
                require_enough_rows(int(labelled.sum()))
            except InputError as error:
                raise InputError(" ".join([f"{error}.", *remarks])) from None
        wall_time = to_numpy(samples["t0"])
        t0 = calendar.to_trading(wall_time)
        t1 = np.where(labelled, calendar.to_trading(to_numpy(samples["t1"])), 0)
        ret = to_numpy(samples["ret"]).copy()
        scale = to_numpy(samples[spec.label.volatility or "ret"], null=np.nan)
        codes, symbols = from_text(samples["symbol"])
        quotes = Quotes(*np.empty((4, len(samples))))
        for rows in rows_by_code(codes):
            market = _Market(partial(query, symbol=symbols[codes[rows[0]]]), calendar)
            opened = t0 + int(spec.label.entry_delay) if spec.label.entry_delay else t0
            caught = rows[~labelled[rows]]
            if len(caught):
                t1[caught] = market.forced_exits(opened[caught], spec.label, scale[caught])
            entry, leave = market.standing(opened[rows]), market.standing(t1[rows])
            ret[rows] = np.where(
                labelled[rows], ret[rows], market.mid[leave] / market.mid[entry] - 1
            )
            quotes.entry_spread_bps[rows] = market.spread[entry] / market.mid[entry] * IN_BPS
            quotes.exit_spread_bps[rows] = market.spread[leave] / market.mid[entry] * IN_BPS
            quotes.bid_size[rows] = market.bid_size[entry]
            quotes.ask_size[rows] = market.ask_size[entry]
    return Dataset(
        name=store.path.name,
        feature_names=features,
        X=Rows(samples, features).X,
        wall_time=wall_time,
        day=_days(calendar, wall_time),
        t0=t0,
        t1=t1,
        ends=t0 + spec.horizon,
        symbol=codes,
        symbol_names=symbols,
        ret=ret,
        labelled=labelled,
        quotes=None if price_source(spec).is_trades else quotes,
        embargo=spec.embargo,
        walk_forward_embargo=spec.walk_forward_embargo,
        train_window=spec.walk_forward.train and int(spec.walk_forward.train),
        weights=spec.weights,
        attribution=to_numpy(samples["attribution"]),
        spec_sha256=spec.sha256,
        notes=remarks,
    )


class _Market:
    """One symbol's updates and gaps, on the trading clock."""

    def __init__(self, query: Callable[[str], pa.Table], calendar: Calendar) -> None:
        self._query, self._calendar = query, calendar
        prices = query("prices")
        time = calendar.to_trading(to_numpy(prices["time"]))
        last_of_its_time = np.flatnonzero(np.append(np.diff(time), 1))
        bid, ask, self.bid_size, self.ask_size = (
            to_numpy(prices[name], null=np.nan)[last_of_its_time]
            for name in ("bid", "ask", "bid_size", "ask_size")
        )
        self.time, self.mid, self.spread = time[last_of_its_time], (bid + ask) / 2, ask - bid

    def standing(self, times: Array) -> Array:
        return np.searchsorted(self.time, times) - 1

    def forced_exits(self, opened: Array, label: Label, volatility: Array) -> Array:
        """When censored positions close: at a barrier before the gap, else just after the gap."""

        def barrier(bps: float | None, multiple: float | None) -> Array | float | None:
            return np.fmax(multiple * volatility * IN_BPS, label.floor_bps) if multiple else bps

        horizon = int(label.horizon) - int(label.entry_delay)
        planned = triple_barrier(
            self.time,
            self.mid,
            opened,
            horizon=horizon,
            take_profit_bps=barrier(label.take_profit_bps, label.take_profit_vol),
            stop_loss_bps=barrier(label.stop_loss_bps, label.stop_loss_vol),
        )["t1"]
        exits = np.where(present(planned), to_numpy(planned), opened + horizon)
        starts, ends = (
            np.append(self._calendar.to_trading(to_numpy(column)), np.iinfo(np.int64).max - 1)
            for column in self._query("gaps").columns
        )
        gap = np.searchsorted(ends, opened)
        # A touch by the last quote before the gap ends the position 1 ns after that quote.
        touched = exits < opened + horizon
        return np.where(starts[gap] + touched < exits, ends[gap] + 1, exits)


def _days(calendar: Calendar, times: Array) -> Array:
    """UTC dates or, with trading hours, the local date on which each session closes."""
    if calendar.sessions is None:
        return times // _DAY
    opens, closes, shift = (to_numpy(calendar.sessions[n]) for n in ("opens", "closes", "shift"))
    session = np.searchsorted(opens, times, side="right") - 1
    midnight = (closes - 1 - shift) // _DAY * _DAY + shift
    return np.asarray((midnight[session] + _DAY // 2) // _DAY)
