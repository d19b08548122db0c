"""What a round trip costs."""

from dataclasses import dataclass

import numpy as np

from streamguard.core.arrow import Array, rows_by_code
from streamguard.core.errors import InputError, option
from streamguard.evaluation.dataset import Dataset

_MOST_UNQUOTED = 0.05


@dataclass(frozen=True)
class Costs:
    """In basis points a round trip, for each row."""

    expected: Array  # from the entry quote alone, which is all that a decision may read
    paid: Array
    basis: str


def round_trip_costs(data: Dataset, cost_bps: float | None, fee_bps: float) -> Costs:
    fees = f", plus fees of {fee_bps:g} bps a side" if fee_bps else ""
    if cost_bps is not None:
        flat = np.full(len(data), cost_bps + 2 * fee_bps)
        return Costs(flat, flat, f"a stated {cost_bps:g} bps a round trip{fees}")
    if data.quotes is not None:
        spreads = np.stack([data.quotes.entry_spread_bps, data.quotes.exit_spread_bps])
        share = float((~(spreads >= 0)).any(axis=0).mean())
        if share > _MOST_UNQUOTED and not np.isnan(spreads).all():
            raise InputError(
                f"the quoted spread is missing or negative in {share:.0%} of the rows, and at most "
                f"{_MOST_UNQUOTED:.0%} are filled in. Repair it, or state "
                f"{option('cost_bps')}"
            )
    if data.quotes is None or not (data.quotes.entry_spread_bps > 0).any():
        raise InputError(
            "this data has no quoted spread, and trading is never free. State the cost of a round "
            f"trip with {option('cost_bps')}, or give a table the column entry_spread_bps"
        )
    entry, leave = data.quotes.entry_spread_bps.copy(), data.quotes.exit_spread_bps.copy()
    quoted = np.isfinite(entry) & (entry > 0)
    for rows in rows_by_code(data.symbol):
        # Nobody trades for free at a locked quote, so it counts as the symbol's usual spread.
        own = rows[quoted[rows]]
        usual = np.median(data.quotes.entry_spread_bps[own if len(own) else quoted])
        for spreads in (entry, leave):
            spreads[rows[~(np.isfinite(spreads[rows]) & (spreads[rows] > 0))]] = usual
    basis = f"half the quoted spread at entry and half at exit{fees}"
    return Costs(entry + 2 * fee_bps, (entry + leave) / 2 + 2 * fee_bps, basis)
