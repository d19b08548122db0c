"""Taking an object apart into plainer values, which can be hashed."""

import copyreg
import inspect
import types
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any


def _library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_data(value: Any) -> bool:
    is_array = hasattr(type(value), "__array__") or hasattr(type(value), "__arrow_c_stream__")
    return is_array and getattr(value, "ndim", 1) > 0


def columns_of(table: Any) -> list[Any] | None:
    """A table or a column as arrays, whatever chunks or blocks hold it. None for anything else."""
    library, kind = _library_of(table), type(table).__name__
    if library == "pandas" and kind == "DataFrame":
        return [table.columns, table.index, *(column.array for _, column in table.items())]
    if library == "pandas" and kind == "Series":
        return [table.name, table.index, table.array]
    if library == "pandas" and kind.endswith("Index"):
        values = table.to_numpy() if kind == "MultiIndex" else table.array
        return [list(table.names), values]
    if library == "polars" and kind in ("DataFrame", "Series"):
        return [table.to_arrow()]
    if library == "pyarrow" and kind in ("Table", "RecordBatch"):
        return [table.column_names, *table.columns]
    if library == "pyarrow" and kind.endswith("Array"):
        nulls = table.is_null().to_numpy(zero_copy_only=False)
        return [str(table.type), nulls, table.to_numpy(zero_copy_only=False)]
    return None


def parts_of(value: Any) -> list[Any]:
    """What an object is made from: as a rule, what a pickle of it would hold."""
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, types.MappingProxyType):
        return [dict(value)]
    if inspect.isdatadescriptor(value) and _library_of(value) in ("builtins", "collections"):
        return []  # a slot, or the field of a named tuple
    if _library_of(value) == "polars" and type(value).__name__ == "LazyFrame":
        raise TypeError("it is a query and not yet a table")
    if hasattr(value, "pyfunc") and _library_of(value) == "numpy":
        return [value.pyfunc, value.otypes]
    if hasattr(value, "__wrapped__") and _library_of(value) in ("builtins", "functools", "numba"):
        return [value.__wrapped__]
    reduce = copyreg.dispatch_table.get(type(value))
    made = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(made, str):
        raise TypeError("it shows nothing of its contents")
    parts = [list(part) if isinstance(part, Iterator) else part for part in made]
    if len(parts) > 2 and isinstance(parts[2], dict):
        state = _without_caches(value, parts[2].items())
        parts[2] = sorted(state, key=lambda pair: str(pair[0])) or None
    return parts


def _without_caches(value: Any, state: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    for name, item in state:
        if not isinstance(getattr(type(value), str(name), None), cached_property):
            yield name, item
