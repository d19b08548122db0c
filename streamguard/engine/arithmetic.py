"""One step of an expression, over a block of values. Null is NaN, and no result is infinite."""

import math

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import kernel, part
from streamguard.spec.tree import ARITHMETIC

# In the order of `ARITHMETIC`. The last is no word of the language.
(
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    POWER,
    LESS,
    AT_MOST,
    EQUAL,
    UNEQUAL,
    LEAST,
    GREATEST,
    COALESCE,
    NEGATIVE,
    ABSOLUTE,
    LOGARITHM,
    ROOT,
    SIGN,
    WHERE,
    QUOTIENT_OF_SUM,
) = range(len(ARITHMETIC) + 1)


@part
def finite(value: float) -> float:
    return value if abs(value) < math.inf else np.nan


@part
def _unless_null(value: float, x: float, y: float) -> float:
    return np.nan if math.isnan(x) | math.isnan(y) else value


@part
def _quotient_of_sum(total: float, error: float, count: float) -> float:
    """With its own rounding corrected, so that the mean of equal values is exactly that value."""
    rough = (total + error) / count
    scaled = rough * (2.0**27 + 1)
    leading = scaled - (scaled - rough)  # Its product with a count has no rounding.
    rest = (total - leading * count) - (rough - leading) * count + error
    return finite(rough + rest / count if abs(rest) < math.inf else rough)


@part
def apply(op: int, count: int, out: Array, x: Array, y: Array, z: Array) -> None:
    """Each loop has no branch that the compiler cannot turn into vector code."""
    if op == ADD:
        for at in range(count):
            out[at] = finite(x[at] + y[at])
    elif op == SUBTRACT:
        for at in range(count):
            out[at] = finite(x[at] - y[at])
    elif op == MULTIPLY:
        for at in range(count):
            out[at] = finite(x[at] * y[at])
    elif op == DIVIDE:
        for at in range(count):
            out[at] = finite(x[at] / y[at])
    elif op == POWER:
        for at in range(count):
            out[at] = _unless_null(finite(x[at] ** y[at]), x[at], y[at])
    elif op <= UNEQUAL:
        if_less, if_equal = 1.0 * (op != EQUAL), 1.0 * (LESS < op < UNEQUAL)
        if_greater = 1.0 * (op == UNEQUAL)
        for at in range(count):
            result = if_less if x[at] < y[at] else if_equal if x[at] == y[at] else if_greater
            out[at] = _unless_null(result, x[at], y[at])
    elif op <= GREATEST:
        for at in range(count):
            first, second = x[at], y[at]
            result = first if (first < second) == (op == LEAST) else second
            out[at] = _unless_null(result, first, second)
    elif op == COALESCE:
        for at in range(count):
            first, second = x[at], y[at]
            out[at] = second if math.isnan(first) else first
    elif op == NEGATIVE:
        for at in range(count):
            out[at] = 0.0 - x[at]
    elif op == ABSOLUTE:
        for at in range(count):
            out[at] = abs(x[at])
    elif op == LOGARITHM:
        for at in range(count):  # Most updates leave the mid as it was.
            out[at] = 0.0 if x[at] == 1 else finite(math.log(x[at]))
    elif op == ROOT:
        for at in range(count):
            out[at] = math.sqrt(x[at])
    elif op == SIGN:
        for at in range(count):
            out[at] = 1.0 if x[at] > 0 else -1.0 if x[at] < 0 else abs(x[at])
    elif op == WHERE:
        for at in range(count):
            first, second = y[at], z[at]
            out[at] = _unless_null(second if x[at] == 0 else first, x[at], 0.0)
    else:
        for at in range(count):
            out[at] = _quotient_of_sum(x[at], y[at], z[at])


@kernel
def _calculate(op: int, out: Array, x: Array, y: Array, z: Array) -> None:
    apply(op, len(out), out, x, y, z)


def calculate(op: str, *args: Array) -> Array:
    """For the steps that combine several symbols, and so run outside any one symbol's program."""
    out = np.empty(len(args[0]))
    _calculate(ARITHMETIC.index(op), out, *(args * 3)[:3])
    return out
