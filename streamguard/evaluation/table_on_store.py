"""A user's table beside the store that it came from, whose ticks price it and check its returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import (
    TIME,
    concat,
    from_text,
    make_table,
    nan_as_null,
    present,
    to_arrow,
    to_mask,
    to_numpy,
    with_columns,
)
from streamguard.core.errors import InputError, option
from streamguard.evaluation.dataset import Dataset
from streamguard.evaluation.fills import Orders, Prices, simulate_fills
from streamguard.evaluation.findings import Proof
from streamguard.evaluation.from_store import OPEN
from streamguard.evaluation.from_table import (
    Layout,
    has_return,
    in_order,
    numbers,
    read_table,
    same_samples,
)
from streamguard.evaluation.lacking_rows import BLIND, LEFT_OUT, alongside, is_in, lacking_rows
from streamguard.spec.hours import Calendar
from streamguard.store.snapshot import Snapshot
from streamguard.validation.inputs import read_times

_MOST_FLAT = 0.05  # A table may lack fewer by chance.
_SLACK = 1e-9  # of a return, for rounding


def _with_symbols(table: pa.Table, samples: pa.Table) -> pa.Table:
    if "symbol" in table.column_names:
        return table
    if len(symbols := samples["symbol"].unique()) != 1:
        raise InputError(
            f"the table has no column 'symbol', and the store has samples of {len(symbols):,} "
            f"symbols. Add the column, or leave out {option('store')}"
        )
    return with_columns(table, symbol=pa.repeat(symbols[0], len(table)))


def tradable_rows(table: pa.Table, samples: pa.Table, returns: str) -> pa.Table:
    """The rows with a return, and those that have none because the store has no label either."""
    table, kept = _with_symbols(table, samples), has_return(table, returns)
    own, stored = same_samples(table, samples)
    kept[own[~present(samples["ret"])[stored]]] = True
    return table.filter(kept)


def read_table_on_store(
    table: pa.Table,
    layout: Layout,
    snapshot: Snapshot,
    samples: pa.Table,
    proofs: Mapping[str, Proof],
    audits: Sequence[Any],
    latency: int,
) -> tuple[Dataset, Prices]:
    """`table` comes from `tradable_rows`."""
    _refuse_dropped_flat_rows(table, samples, layout.returns)
    table = _in_plain_types(table, layout)
    hold = _own_horizon(table, samples, layout.returns, snapshot.calendar)
    added = lacking_rows(table, samples, audits, proofs, snapshot.calendar)
    table = in_order(concat([table, added]))
    labelled = has_return(table, layout.returns)
    own, stored = same_samples(table, samples)
    volatility, ended = np.full(len(table), np.nan), np.zeros(len(table), bool)
    volatility[own] = numbers(samples, snapshot.spec.label.volatility or "ret")[stored]
    ended[own] = to_mask(samples[OPEN])[stored]
    t0, t1 = to_numpy(table["t0"]), to_numpy(table["t1"])
    orders = Orders(*from_text(table["symbol"]), t0, t1, labelled, volatility, hold)
    prices, t1, true = simulate_fills(snapshot, orders, latency)
    claimed = np.where(labelled, numbers(table, layout.returns), true)
    filled = with_columns(table, **{"t1": to_arrow(t1, TIME), layout.returns: to_arrow(claimed)})
    data = read_table(filled, layout, labelled)
    data.ended, data.blind = ended & ~labelled, to_mask(table[BLIND])
    data.left_out = to_mask(table[LEFT_OUT])
    # The tolerance lets a column pass through float32 or a text file, or hold log returns.
    agrees = [np.isclose(claimed, each, 1e-4, _SLACK) for each in (true, np.log1p(true))]
    data.wrong_returns = int(np.count_nonzero(~np.logical_or(*agrees)))
    return data, prices


def _refuse_dropped_flat_rows(table: pa.Table, samples: pa.Table, returns: str) -> None:
    """It is the commonest way to select on the future, and a store's labels can reveal it."""
    table = table.filter(has_return(table, returns))
    claimed, true = numbers(table, returns), numbers(samples, "ret")
    if not claimed.all():
        return
    beside, (own, stored) = alongside(table, samples), same_samples(table, samples)
    flat = np.count_nonzero(true[beside] == 0)
    are_its_labels = len(own) == len(table) and np.allclose(claimed[own], true[stored], 1e-6, 0)
    if flat > _MOST_FLAT * beside.sum() and are_its_labels:
        raise InputError(
            f"the table has the store's returns, but none of its {flat:,} flat rows. Nobody knows "
            "at t0 that a row will be flat, so dropping them selects on the future. Keep them"
        )


def _own_horizon(
    table: pa.Table, samples: pa.Table, returns: str, calendar: Calendar
) -> int | None:
    """The longest of the table's labels, unless they all end when the store's do.

    A row that was left out for what its label showed has shown it by then.
    """
    table = table.filter(has_return(table, returns))
    t0, t1 = to_numpy(table["t0"]), to_numpy(table["t1"])
    own, stored = same_samples(table, samples)
    differs = (t1[own] != to_numpy(samples["t1"])[stored]) & present(samples["ret"])[stored]
    if is_in(table, samples).all() and not differs.any():
        return None
    return int((calendar.to_trading(t1) - calendar.to_trading(t0)).max())


def _in_plain_types(table: pa.Table, layout: Layout) -> pa.Table:
    has_t1, t1 = present(table["t1"]), np.zeros(len(table), np.int64)
    t1[has_t1] = read_times(table["t1"].filter(to_arrow(has_t1)), "t1").values
    numeric = {*layout.features, layout.returns, "label", "weight"} & set(table.column_names)
    keys = {
        "symbol": table["symbol"],
        "t0": to_arrow(read_times(table["t0"], "t0").values, TIME),
        "t1": to_arrow(t1, TIME, has_t1),
    }
    return make_table({name: nan_as_null(numbers(table, name)) for name in numeric} | keys)
