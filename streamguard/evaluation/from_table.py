"""A user's own table of labels, returns and features."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, present, to_numpy, with_columns
from streamguard.core.errors import InputError, option, suggestion
from streamguard.core.times import UNITS
from streamguard.evaluation.dataset import Dataset, listed, require_enough_rows
from streamguard.evaluation.fills import Fills, Prices
from streamguard.sources.labelled_table import read_labelled_table
from streamguard.spec.spec import SAMPLE_COLUMNS
from streamguard.validation import inputs

_SPREADS = ("entry_spread_bps", "exit_spread_bps")
_SAVED_INDEX = re.compile(r"|__index_level_\d+__|Unnamed: \d+")  # as pandas writes it
_NOT_FEATURES = {*SAMPLE_COLUMNS, "weight", *_SPREADS, "quoted_size"}
_FLAT = 1e-12
_OWN_COLUMNS = {
    "label": "The labels are the table's column 'label'.",
    "weight": "The training weights are the table's column 'weight'.",
}


@dataclass(frozen=True)
class Layout:
    """What the caller says of a table."""

    name: str
    features: list[str]
    returns: str
    embargo: Any
    horizon: Any


def as_table(source: Any) -> pa.Table:
    """From Arrow, pandas, Polars, a dict of columns, or a Parquet or CSV file."""
    source = read_labelled_table(source) if isinstance(source, Path) else source
    try:
        if hasattr(source, "iloc"):
            named = any(source.index.names)
            table = pa.Table.from_pandas(source.reset_index(drop=not named), preserve_index=False)
        elif hasattr(source, "to_arrow"):  # Polars would otherwise give text that cannot be sorted.
            table = source.to_arrow()
        else:
            table = pa.table(dict(source) if isinstance(source, Mapping) else source)
    except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            "give a store, or a table with the columns t0, t1, ret and features. This "
            f"{type(source).__name__} is neither: {error}"
        ) from None
    if len(set(table.column_names)) < table.num_columns:
        raise InputError("two of the table's columns have the same name. Rename one")
    return table


def chosen_features(wanted: Sequence[str] | None, available: list[str]) -> list[str]:
    names = available if wanted is None else [wanted] if isinstance(wanted, str) else wanted
    if not isinstance(names, Collection):
        raise InputError(f"features is {wanted!r}; give a list of names")
    for name in names:
        if name not in available:
            raise InputError(f"{name!r} is not a feature. {suggestion(str(name), available)}")
    if len(names) == 0:
        raise InputError("there are no features to learn from. A spec names them under [features]")
    return list(dict.fromkeys(map(str, names)))


def numbers(table: pa.Table, name: str) -> Array:
    """Float64, with NaN for null."""
    try:
        return to_numpy(table[name].cast(pa.float64(), safe=False), null=np.nan)
    except pa.ArrowException:
        otherwise = f"name the features to use with {option('features', flag='--feature')}"
        raise InputError(
            f"the column {name!r} holds {table[name].type}; it must hold numbers. Encode it, or "
            f"{'drop it' if name in _OWN_COLUMNS else otherwise}"
        ) from None


def checked(table: pa.Table, returns: str) -> pa.Table:
    """A table that has the columns and the rows for an evaluation, in order."""
    for name in ("t0", "t1", returns):
        if name not in table.column_names:
            raise InputError(
                f"the table has no column {name!r}. It needs t0, t1 and the returns, and has "
                f"{listed(table.column_names)}. Name the returns with {option('returns')}"
            )
    require_enough_rows(len(table))
    usable = table.select(["t0", "t1"]).filter(has_return(table, returns))
    require_enough_rows(len(usable))
    if "symbol" in table.column_names:
        table = with_columns(table, symbol=table["symbol"].cast(pa.string()))
    if not inputs.read_intervals(usable["t0"], usable["t1"])[0].dated:
        raise InputError(
            "t0 and t1 hold integers, but daily P&L needs datetimes. Convert them, as with "
            "pandas.to_datetime(column, unit=...)"
        )
    return in_order(table)


def has_return(table: pa.Table, returns: str) -> Array:
    return np.asarray(~np.isnan(numbers(table, returns)) & present(table["t1"]))


def in_order(table: pa.Table) -> pa.Table:
    return table.sort_by(
        [(key, "ascending") for key in ("t0", "symbol") if key in table.column_names]
    )


def same_samples(table: pa.Table, reference: pa.Table) -> tuple[Array, Array]:
    """The pairs of rows that have the same t0, and the same symbol if both tables have symbols."""
    if not (len(table) and len(reference)):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    by_symbol = "symbol" in table.column_names and "symbol" in reference.column_names

    def keys(rows: pa.Table, side: str) -> pa.Table:
        columns = {"t0": inputs.read_times(rows["t0"], "t0").values, side: np.arange(len(rows))}
        return pa.table(
            columns | ({"symbol": rows["symbol"].cast(pa.string())} if by_symbol else {})
        )

    pairs = keys(table, "own").join(
        keys(reference, "other"), ["t0", "symbol"] if by_symbol else "t0", join_type="inner"
    )
    return to_numpy(pairs["own"]), to_numpy(pairs["other"])


def feature_columns(table: pa.Table, wanted: Sequence[str] | None, returns: str) -> list[str]:
    others = [column for column in table.column_names if column not in {*_NOT_FEATURES, returns}]
    return chosen_features(wanted, [name for name in others if not _SAVED_INDEX.fullmatch(name)])


def read_table(table: pa.Table, layout: Layout, labelled: Array) -> Dataset:
    """Every row has a `t1` and a return, though only the `labelled` ones are the user's."""
    times, t1 = inputs.read_intervals(table["t0"], table["t1"])
    t0, ret = times.values, numbers(table, layout.returns)
    if ret[labelled].min() < -1 or ret[labelled].max() > 100:
        worst = ret[labelled].min() if ret.min() < -1 else ret[labelled].max()
        raise InputError(
            f"{layout.returns!r} holds {worst:g}. Returns must be fractions, so that 0.0001 is one "
            "basis point; in per cent or basis points they would dwarf any cost"
        )
    if (t1 == t0)[labelled].all():
        raise InputError("t1 equals t0 in every row. It must be the time at which the return ends")
    # A position that a gap held open must not lengthen the purge.
    ends = np.minimum(t1, t0 + (t1 - t0)[labelled].max())
    if layout.horizon is not None:
        ends = np.maximum(ends, t0 + times.length(layout.horizon, option("horizon")))
    embargo = int((ends - t0).max())
    if layout.embargo is not None:
        embargo = times.length(layout.embargo, option("embargo"))
    has_symbols = "symbol" in table.column_names
    symbols = inputs.read_symbols(table["symbol"] if has_symbols else None, len(table))
    return Dataset(
        name=layout.name,
        feature_names=layout.features,
        X=np.column_stack([numbers(table, column) for column in layout.features]),
        wall_time=t0,
        day=t0 // UNITS["d"],
        t0=t0,
        t1=t1,
        ends=ends,
        symbol=np.zeros(len(table), np.int32) if symbols is None else symbols,
        symbol_names=table["symbol"].unique().to_pylist() if has_symbols else [""],
        ret=ret,
        label=_labels(table, ret, labelled),
        labelled=labelled,
        ended=np.zeros(len(table), bool),
        left_out=np.zeros(len(table), bool),
        blind=np.zeros(len(table), bool),
        embargo=embargo,
        walk_forward_embargo=embargo,
        row_weights=_weights(table, labelled),
        notes=[note for name, note in _OWN_COLUMNS.items() if name in table.column_names],
    )


def _labels(table: pa.Table, ret: Array, labelled: Array) -> Array:
    if "label" not in table.column_names:
        return np.asarray(np.sign(ret) * (np.abs(ret) > _FLAT), np.int8)
    labels = np.where(labelled, numbers(table, "label"), 0)
    if len(wrong := labels[~np.isin(labels, (-1, 0, 1))]):
        raise InputError(
            f"the column 'label' holds {wrong[0]:g} in a row that has a return. A label is -1, 0 "
            "or 1. Repair the column, or drop it to learn the sign of the return"
        )
    return labels.astype(np.int8)


def _weights(table: pa.Table, labelled: Array) -> Array | None:
    if "weight" not in table.column_names:
        return None
    weights = np.where(labelled, numbers(table, "weight"), 0)
    if len(wrong := weights[~(np.isfinite(weights) & (weights >= 0))]) or not weights.any():
        raise InputError(
            f"the column 'weight' holds {f'{wrong[0]:g}' if len(wrong) else 'only 0'}. Weights are "
            "finite, at least 0, and not all 0. Repair the column, or drop it to use uniqueness"
        )
    return weights


def stated_prices(table: pa.Table, returns: str) -> Prices:
    """With no ticks to check them by, a table's own returns and spreads are its one pricing."""

    def column(name: str, otherwise: Array) -> Array:
        return numbers(table, name) if name in table.column_names else otherwise

    unknown = np.full(len(table), np.nan)
    entry, size = column(_SPREADS[0], unknown), column("quoted_size", unknown)
    fills = Fills(numbers(table, returns), entry, column(_SPREADS[1], entry))
    return Prices({"table": fills}, entry, size, size, np.zeros(len(table), bool), size == 0)
