"""Which quotes and trades are valid, and the reason when one is not."""

import math

from streamguard.core.jit import part
from streamguard.core.limits import LARGEST_NUMBER, SMALLEST_PRICE
from streamguard.ticks import codes


@part
def quote_fault(bid: float, ask: float, bid_size: float, ask_size: float) -> int:
    """An absent number is NaN, which fails every comparison."""
    negative_size = (bid_size < 0) | (ask_size < 0)
    huge_size = (bid_size > LARGEST_NUMBER) | (ask_size > LARGEST_NUMBER)
    if SMALLEST_PRICE <= bid <= ask <= LARGEST_NUMBER and not (negative_size | huge_size):
        return codes.ACCEPTED
    if math.isnan(bid) or math.isnan(ask):
        return codes.MISSING
    if math.isinf(bid) or math.isinf(ask) or math.isinf(bid_size) or math.isinf(ask_size):
        return codes.NOT_FINITE
    if bid <= 0 or ask <= 0:
        return codes.NOT_POSITIVE
    if bid > ask:
        return codes.CROSSED
    return codes.NEGATIVE_SIZE if negative_size else codes.OUT_OF_RANGE


@part
def trade_fault(price: float, size: float) -> int:
    return quote_fault(price, price, size, size)
