"""Copies with other values of what a pipeline holds: tables, arrays, long lists and models."""

import copy
from importlib import import_module
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array
from streamguard.spec.named_values import MOST_NUMBERS

MOST_WHOLE_NUMBERS = 100  # A list of lags or of window lengths may well be longer than a dozen.
_TABLES = ("DataFrame", "LazyFrame", "Series", "Table", "RecordBatch", "ChunkedArray")


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_table(value: Any) -> bool:
    if library_of(value) in ("pandas", "polars", "pyarrow"):
        return type(value).__name__ in _TABLES or isinstance(value, pa.Array)
    if isinstance(value, np.ndarray):
        most = MOST_NUMBERS if value.dtype.kind == "f" else MOST_WHOLE_NUMBERS
        return value.size > most and value.dtype.kind not in "mMSU"
    numbers = _numbers_in(value, 3) if type(value) in (dict, list, tuple) else []
    fractions = sum(not isinstance(number, Integral) for number in numbers)
    return fractions > MOST_NUMBERS or len(numbers) > MOST_WHOLE_NUMBERS


def _numbers_in(value: Any, depth: int) -> list[Any]:
    if isinstance(value, dict | list | tuple) and depth:
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in _numbers_in(item, depth - 1)]
    return [value] if isinstance(value, Real) else []


def is_fitted(value: Any) -> bool:
    kind = type(value)
    if not (hasattr(kind, "predict") or hasattr(kind, "fit_transform")):
        return False
    if not hasattr(kind, "fit"):
        return True
    from_fit = any(
        n.endswith("_") and not n.startswith("_") for n in getattr(value, "__dict__", ())
    )
    return from_fit or bool(getattr(value, "__sklearn_is_fitted__", bool)())


def altered(value: Any) -> Any:
    """Times and indexes stay, so that a join still finds its rows."""
    library, kind = library_of(value), type(value).__name__
    if is_fitted(value):
        return _AlteredModel(value)
    if isinstance(value, np.ndarray):
        return _altered_array(value)
    if library == "pandas" and kind in _TABLES:
        new = value.to_frame() if kind == "Series" else value.copy()
        for at, dtype in enumerate(new.dtypes):
            if dtype.kind not in "mM":
                column = new.iloc[:, at]
                plain = column.to_numpy(float, na_value=np.nan) if dtype.kind == "f" else column
                values = _altered_array(np.asarray(plain))
                new.isetitem(at, type(column)(values, column.index, dtype))
        return new.iloc[:, 0].rename(value.name) if kind == "Series" else new
    if library == "polars" and kind in _TABLES:
        table = value.collect() if kind == "LazyFrame" else value
        new = import_module("polars").from_arrow(altered(table.to_arrow()))
        return new.lazy() if kind == "LazyFrame" else new
    if isinstance(value, pa.Table | pa.RecordBatch):
        return value.from_arrays([altered(c) for c in value.columns], schema=value.schema)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return _altered_column(value)
    if isinstance(value, dict):
        return {key: altered(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(altered, value))
    if isinstance(value, int | float | np.number):
        kind_of_number: Any = type(value)
        return kind_of_number(not value if isinstance(value, bool) else value * 1.5 + 1)
    return value


def _altered_column(column: Any) -> Any:
    if pa.types.is_temporal(column.type):
        return column
    if pa.types.is_floating(column.type) or column.type == pa.bool_():
        return pa.array(_altered_array(column.to_numpy(zero_copy_only=False)), column.type)
    return column.take(np.random.default_rng(0).permutation(len(column)))


def _altered_array(values: Array) -> Array:
    random = np.random.default_rng(0)
    if values.dtype.kind == "b":
        return ~values
    if values.dtype.kind != "f":
        is_count = values.dtype.kind in "iu" and values.size and values.min() == values.max()
        return values + 1 if is_count else np.roll(values, max(1, values.size // 3))
    size = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    # Up in some rows and down in others, to cross a threshold from either side.
    ways = random.choice([-1, 1], values.shape) * (1 + random.random(values.shape)) / 4
    return (np.where(np.isfinite(values), values, size) + size * ways).astype(values.dtype)


class _AlteredModel:
    """Answers as a model does, with other numbers, until the pipeline fits it afresh."""

    def __init__(self, model: Any) -> None:
        self._model, self._is_refitted = model, False

    def __getattr__(self, name: str) -> Any:
        if name in ("fit", "fit_transform", "fit_predict"):
            self._model, self._is_refitted = copy.deepcopy(self._model), True
        found = getattr(self._model, name)
        if self._is_refitted:
            return found
        if not callable(found):
            return altered(found)
        return lambda *arguments, **named: altered(found(*arguments, **named))
