"""The best bid and offer over venues, after each of their quotes."""

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import kernel


@kernel
def best_of_side(
    sign: float,
    lifetime: int,
    times: Array,
    symbols: Array,
    venues: Array,
    prices: Array,
    sizes: Array,
    standing_until: Array,
    standing_prices: Array,
    standing_sizes: Array,
    best_prices: Array,
    best_sizes: Array,
) -> None:
    """`sign` is 1 for bids and -1 for asks. The standing arrays are by symbol and venue."""
    for row in range(len(times)):
        time, symbol, venue = times[row], symbols[row], venues[row]
        is_usable = 0 < prices[row] < np.inf and not sizes[row] < 0
        standing_until[symbol, venue] = time + lifetime
        standing_prices[symbol, venue] = sign * prices[row] if is_usable else -np.inf
        standing_sizes[symbol, venue] = sizes[row]
        best, size = -np.inf, 0.0
        # Two plain loops compile with no branches, which prices would keep mispredicting.
        for other in range(standing_prices.shape[1]):
            has_lapsed = time > standing_until[symbol, other]
            price = -np.inf if has_lapsed else standing_prices[symbol, other]
            standing_prices[symbol, other], best = price, max(best, price)
        for other in range(standing_prices.shape[1]):
            own_size = standing_sizes[symbol, other]
            size += own_size if standing_prices[symbol, other] == best else 0.0
        best_prices[row] = sign * best if best > -np.inf else np.nan
        best_sizes[row] = size if best > -np.inf else np.nan
