"""Compiling a user's function, and the loop that slides its windows over the ticks."""

from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from streamguard.spec.source_code import compiled_from, is_library, names_in, outer_values

_SLIDE = 1024  # ticks that a window moves along its buffer before it is taken back to the start

# A tick is copied into the buffer when the window reaches it, and wiped when the window leaves
# it. Unsigned positions spare each index a test for a negative one.
_ADVANCE = """
        start, stop, origin = {c}_start, {c}_stop, {c}_origin
        since, until, count = starts[n], t0[n], uint64(len({c}))
        while start < stop and {c}[start] < since:
            {wipe}
            start += one
        if start == stop:
            while start < count and {c}[start] < since:
                start += one
            stop = origin = start
        elif start - origin > max(stop - start, slide):
            for at in range(start, stop):
                {move}
            origin = start
        while stop < count and {c}[stop] < until:
            {copy}
            stop += one
        {c}_start, {c}_stop, {c}_origin = start, stop, origin
"""


def must_return(columns: int) -> str:
    if columns:
        return f"it must return a tuple or an array of {columns} numbers, one for each column"
    return "it must return one number"


def sliding_loop(
    function: Any, parameters: tuple[str, ...], clocks: dict[str, str], columns: int
) -> Any:
    """`clocks` names the times of each array that the function asks for.

    With `columns` above 0, the function returns that many numbers.
    The loop takes `t0, starts, values, row`, then each distinct clock, and then for each array
    its ticks, its buffer, and a read-only view of that buffer.
    """
    # Only names from the fixed list of parameters get into this text.
    distinct = list(dict.fromkeys(clocks.values()))
    inputs = [*distinct, *(f"{a}_ticks, {a}_room, {a}_shown" for a in clocks)]
    lines = [f"def loop(t0, starts, values, row, {', '.join(inputs)}):"]
    lines += [f"    {c}_start = {c}_stop = {c}_origin = uint64(0)" for c in distinct]
    lines += ["    for n in range(len(t0)):", "        row[0] = n"]
    for clock in distinct:
        steps = {
            "wipe": "{a}_room[start - origin] = 0",
            "move": "{a}_room[at - start] = {a}_room[at - origin]; {a}_room[at - origin] = 0",
            "copy": "{a}_room[stop - origin] = {a}_ticks[stop]",
        }
        arrays = [name for name in clocks if clocks[name] == clock]
        steps = {key: "; ".join(step.format(a=a) for a in arrays) for key, step in steps.items()}
        lines.append(_ADVANCE.format(c=clock, **steps))
    window = "{a}_shown[{c}_start - {c}_origin : {c}_stop - {c}_origin]"
    call = ("t0[n]" if a == "t0" else window.format(a=a, c=clocks[a]) for a in parameters)
    lines.append(f"        result = function({', '.join(call)})")
    if columns:
        lines.append(f"        if len(result) != {columns}: raise TypeError(wrong_length)")
    results = [f"result[{at}]" for at in range(columns)] or ["result"]
    lines += [f"        values[n, {at}] = {result}" for at, result in enumerate(results)]
    scope = {"function": function, "uint64": np.uint64, "one": np.uint64(1)}
    scope |= {"slide": np.uint64(_SLIDE), "wrong_length": must_return(columns)}
    exec("\n".join(lines), scope)
    return numba.njit(scope["loop"], nogil=True)


def with_bounds_checks(function: FunctionType) -> Callable[..., Any]:
    """Its helpers are compiled anew too, however they are reached and even if they were before."""
    package = (function.__module__ or "").partition(".")[0]
    done: dict[FunctionType, Any] = {}

    def is_own(module: str | None, file: str | None) -> bool:
        home = (module or "").partition(".")[0]
        return home == package or not is_library(home, file)

    def checked(value: Any, names: list[str], modules: tuple[ModuleType, ...] = ()) -> Any:
        if isinstance(value, ModuleType) and value not in modules:
            if not is_own(value.__name__, getattr(value, "__file__", None)):
                return value
            copy, inside = ModuleType(value.__name__), (*modules, value)
            named = (name for name in names if name in vars(value))
            vars(copy).update({name: checked(vars(value)[name], names, inside) for name in named})
            return copy
        helper = compiled_from(value)
        if isinstance(helper, FunctionType) and is_own(
            helper.__module__, helper.__code__.co_filename
        ):
            return done[helper] if helper in done else compiled(helper)
        return value

    def compiled(original: FunctionType) -> Any:
        code, scope = original.__code__, dict(original.__globals__)
        cells = {name: CellType() for name in code.co_freevars}
        copy = FunctionType(code, scope, original.__name__, None, tuple(cells.values()))
        names = names_in(code)
        copy.__defaults__ = tuple(checked(value, names) for value in original.__defaults__ or ())
        copy.__kwdefaults__ = original.__kwdefaults__
        # Before its helpers, which may lead back to it.
        done[original] = numba.njit(copy, boundscheck=True, error_model="numpy")
        for name, value in outer_values(original).items():
            if name in cells:
                cells[name].cell_contents = checked(value, names)
            else:
                scope[name] = checked(value, names)
        return done[original]

    result: Callable[..., Any] = compiled(function)
    return result
