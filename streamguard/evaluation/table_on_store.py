"""A user's table beside the store that it came from, whose ticks price it and check its returns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.core.arrow import (
    TIME,
    Array,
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
from streamguard.evaluation.from_store import OPEN, lacks_features
from streamguard.evaluation.from_table import (
    Layout,
    has_return,
    in_order,
    numbers,
    read_table,
    same_samples,
)
from streamguard.store.snapshot import Snapshot
from streamguard.validation.inputs import read_times

_MOST_FLAT = 0.05  # A table may lack fewer by chance.
_BLIND = "_blind"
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
    from_store: list[str],
    is_audited: bool,
    latency: int,
) -> tuple[Dataset, Prices]:
    """`table` comes from `tradable_rows`, and `from_store` names the store's features."""
    _refuse_dropped_flat_rows(table, samples, layout.returns)
    table = _with_lacking_samples(table, layout, samples, from_store, is_audited)
    labelled = has_return(table, layout.returns)
    own, stored = same_samples(table, samples)
    volatility, ended = np.full(len(table), np.nan), np.zeros(len(table), bool)
    volatility[own] = numbers(samples, snapshot.spec.label.volatility or "ret")[stored]
    ended[own] = to_mask(samples[OPEN])[stored]
    t0, t1 = to_numpy(table["t0"]), to_numpy(table["t1"])
    orders = Orders(*from_text(table["symbol"]), t0, t1, labelled, volatility)
    prices, t1, true = simulate_fills(snapshot, orders, latency)
    claimed = np.where(labelled, numbers(table, layout.returns), true)
    filled = with_columns(table, **{"t1": to_arrow(t1, TIME), layout.returns: to_arrow(claimed)})
    data = read_table(filled, layout, labelled)
    data.ended, data.blind = ended & ~labelled, to_mask(table[_BLIND])
    data.left_out[own] = present(samples["ret"])[stored] & ~labelled[own]
    # The tolerance lets a column pass through float32 or a text file, or hold log returns.
    agrees = [np.isclose(claimed, each, 1e-4, _SLACK) for each in (true, np.log1p(true))]
    data.wrong_returns = int(np.count_nonzero(~np.logical_or(*agrees)))
    return data, prices


def _alongside(table: pa.Table, samples: pa.Table) -> Array:
    """The samples of the table's symbols and period."""
    own, stored = read_times(table["t0"], "t0").values, to_numpy(samples["t0"])
    of_its_symbols = to_mask(pc.is_in(samples["symbol"], table["symbol"].unique()))
    return np.asarray((stored >= own.min()) & (stored <= own.max()) & of_its_symbols)


def _refuse_dropped_flat_rows(table: pa.Table, samples: pa.Table, returns: str) -> None:
    """It is the commonest way to select on the future, and a store's labels can reveal it."""
    table = table.filter(has_return(table, returns))
    claimed, true = numbers(table, returns), numbers(samples, "ret")
    if not claimed.all():
        return
    alongside, (own, stored) = _alongside(table, samples), same_samples(table, samples)
    flat = np.count_nonzero(true[alongside] == 0)
    are_its_labels = len(own) == len(table) and np.allclose(claimed[own], true[stored], 1e-6, 0)
    if flat > _MOST_FLAT * alongside.sum() and are_its_labels:
        raise InputError(
            f"the table has the store's returns, but none of its {flat:,} flat rows. Nobody knows "
            "at t0 that a row will be flat, so dropping them selects on the future. Keep them"
        )


def _with_lacking_samples(
    table: pa.Table, layout: Layout, samples: pa.Table, from_store: list[str], is_audited: bool
) -> pa.Table:
    """If the table's rows are the store's samples, a model would have traded the others too.

    Those without a label come back always. So do the rest, unless an audit has seen how the rows
    were chosen, or the table has labels of its own.
    """
    own, stored = same_samples(table, samples)
    has_t1, labelled = present(table["t1"]), present(samples["ret"])
    t1 = np.zeros(len(table), np.int64)
    t1[has_t1] = read_times(table["t1"].filter(to_arrow(has_t1)), "t1").values
    has_own_labels = (t1[own] != to_numpy(samples["t1"])[stored])[labelled[stored]].any()
    lacking = _alongside(table, samples) & (len(own) == len(table))
    if is_audited or has_own_labels or len(from_store) < len(layout.features):
        lacking &= ~labelled
    lacking[stored] = False
    blind = lacks_features(samples, from_store) | (len(from_store) < len(layout.features))
    added = samples.select(["symbol", "t0", *from_store]).append_column(_BLIND, to_arrow(blind))
    numeric = {*layout.features, layout.returns, "label", "weight"} & set(table.column_names)
    plain = {name: nan_as_null(numbers(table, name)) for name in numeric} | {
        "symbol": table["symbol"],
        "t0": to_arrow(read_times(table["t0"], "t0").values, TIME),
        "t1": to_arrow(t1, TIME, has_t1),
    }
    added = with_columns(added, t0=added["t0"].cast(TIME)).filter(to_arrow(lacking))
    return in_order(concat([make_table(plain), added]))
