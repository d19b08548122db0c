"""Running sums that keep their rounding error, and so about 32 digits.

A 1 ms label is the difference of two readings of a sum that has run for years. One float64
would leave it about five digits.
"""

from streamguard.core.arrow import Array
from streamguard.core.jit import part


@part
def add(total: float, error: float, term: float) -> tuple[float, float]:
    rounded = total + term
    term_kept = rounded - total
    error += (total - (rounded - term_kept)) + (term - term_kept)
    folded = rounded + error
    return folded, error - (folded - rounded)


@part
def growth(total: float, error: float, earlier_total: float, earlier_error: float) -> float:
    return (total - earlier_total) + (error - earlier_error)


@part
def add_at(readings: Array, position: int, term: float) -> None:
    readings[position], readings[position + 1] = add(
        readings[position], readings[position + 1], term
    )


@part
def growth_at(now: Array, earlier: Array, position: int) -> float:
    return growth(now[position], now[position + 1], earlier[position], earlier[position + 1])
