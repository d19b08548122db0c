"""How kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_KERNEL_SOURCES = (
    "engine/*.py",
    "ticks/codes.py",
    "ticks/prices.py",
    "core/limits.py",
    "core/jit.py",
    "spec/tree.py",
    "spec/kinds.py",
    "spec/expressions.py",
    "spec/spec.py",
)
# numba's cache notices an edit only to the file of the cached function itself. A kernel that
# calls into other files closes over this value, which makes it part of the cache key.
SOURCES_HASH = hashlib.sha256(
    b"".join(path.read_bytes() for part in _KERNEL_SOURCES for path in sorted(_PACKAGE.glob(part)))
).hexdigest()

# Kernels allocate nothing, so they can run without reference counts (`_nrt`), which would
# otherwise be updated for each array on each tick.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def part(function: Function) -> Function:
    """Compile a piece of a kernel. It is inlined, and cannot be called from Python."""
    compile_part = numba.njit(
        forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS
    )
    return cast(Function, compile_part(function))


def rare_part(function: Function) -> Function:
    """A piece that few ticks reach. It is called, so that it does not swell the hot loop."""
    compile_part = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
    return cast(Function, compile_part(function))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on first use and once for each install."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no folder that it can write to.
        _note_no_cache()
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


@cache
def _note_no_cache() -> None:
    logging.getLogger("streamguard").warning(
        "there is no writable folder for compiled code, so each start compiles it again. "
        "Set NUMBA_CACHE_DIR to one"
    )
