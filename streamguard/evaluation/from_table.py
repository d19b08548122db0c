"""A user's own table of labels, returns and features."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, present, to_numpy
from streamguard.core.errors import InputError, option, suggestion
from streamguard.core.times import UNITS
from streamguard.evaluation.dataset import Dataset, Quotes, listed, require_enough_rows
from streamguard.sources.labelled_table import read_labelled_table
from streamguard.spec.spec import SAMPLE_COLUMNS
from streamguard.validation import inputs

_SPREADS = ("entry_spread_bps", "exit_spread_bps")
_SAVED_INDEX = re.compile(r"|__index_level_\d+__|Unnamed: \d+")  # as pandas writes it
_NOT_FEATURES = {*SAMPLE_COLUMNS, "weight", *_SPREADS, "quoted_size"}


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
    return list(dict.fromkeys(names))


def numbers(table: pa.Table, name: str) -> Array:
    """Float64, with NaN for null."""
    try:
        return to_numpy(table[name].cast(pa.float64(), safe=False), null=np.nan)
    except pa.ArrowException:
        raise InputError(
            f"the column {name!r} holds {table[name].type}; it must hold numbers. Encode it, or "
            f"name the features to use with {option('features', flag='--feature')}"
        ) from None


def usable_rows(table: pa.Table, returns: str) -> pa.Table:
    """The rows that have a return, in order of t0 and symbol."""
    for name in ("t0", "t1", returns):
        if name not in table.column_names:
            raise InputError(
                f"the table has no column {name!r}. It needs t0, t1 and the returns, and has "
                f"{listed(table.column_names)}. Name the returns with {option('returns')}"
            )
    require_enough_rows(len(table))
    table = table.filter(~np.isnan(numbers(table, returns)) & present(table["t1"]))
    require_enough_rows(len(table))
    if "symbol" in table.column_names:
        at = table.column_names.index("symbol")
        table = table.set_column(at, "symbol", table["symbol"].cast(pa.string()))
    if not inputs.read_intervals(table["t0"], table["t1"])[0].dated:
        raise InputError(
            "t0 and t1 hold integers, but daily P&L needs datetimes. Convert them, as with "
            "pandas.to_datetime(column, unit=...)"
        )
    return table.sort_by(
        [(key, "ascending") for key in ("t0", "symbol") if key in table.column_names]
    )


def read_table(
    table: pa.Table,
    name: str,
    features: Sequence[str] | None,
    returns: str,
    embargo: Any,
    horizon: Any,
) -> Dataset:
    """`table` comes from `usable_rows`."""
    others = [column for column in table.column_names if column not in {*_NOT_FEATURES, returns}]
    names = chosen_features(
        features, [column for column in others if not _SAVED_INDEX.fullmatch(column)]
    )
    times, t1 = inputs.read_intervals(table["t0"], table["t1"])
    t0, ret = times.values, numbers(table, returns)
    if ret.min() < -1 or ret.max() > 100:
        worst = ret.min() if ret.min() < -1 else ret.max()
        raise InputError(
            f"{returns!r} holds {worst:g}. Returns must be fractions, so that 0.0001 is one basis "
            "point; in per cent or basis points they would dwarf any cost"
        )
    if (t1 == t0).all():
        raise InputError("t1 equals t0 in every row. It must be the time at which the return ends")
    ends = t1 if horizon is None else np.maximum(t1, t0 + times.length(horizon, option("horizon")))
    length = int((ends - t0).max()) if embargo is None else times.length(embargo, option("embargo"))
    has_symbols = "symbol" in table.column_names
    symbols = inputs.read_symbols(table["symbol"] if has_symbols else None, len(table))
    return Dataset(
        name=name,
        feature_names=names,
        X=np.column_stack([numbers(table, column) for column in names]),
        wall_time=t0,
        day=t0 // UNITS["d"],
        t0=t0,
        t1=t1,
        ends=ends,
        symbol=np.zeros(len(table), np.int32) if symbols is None else symbols,
        symbol_names=table["symbol"].unique().to_pylist() if has_symbols else [""],
        ret=ret,
        labelled=np.ones(len(table), bool),
        quotes=_quotes(table),
        embargo=length,
        walk_forward_embargo=length,
    )


def _quotes(table: pa.Table) -> Quotes | None:
    def column(name: str, otherwise: Array) -> Array:
        return numbers(table, name) if name in table.column_names else otherwise

    if not {*_SPREADS, "quoted_size"} & set(table.column_names):
        return None
    unknown = np.full(len(table), np.nan)
    entry, size = column(_SPREADS[0], unknown), column("quoted_size", unknown)
    return Quotes(entry, column(_SPREADS[1], entry), size, size)
