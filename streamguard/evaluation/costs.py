"""What a round trip costs."""

from dataclasses import dataclass

import numpy as np

from streamguard.core.arrow import Array, rows_by_code
from streamguard.core.errors import InputError, option
from streamguard.evaluation.fills import Fills, Prices

_MOST_UNQUOTED = 0.05


@dataclass(frozen=True)
class Costs:
    """In basis points a round trip."""

    stated_bps: float | None
    fee_bps: float
    usual_spread_bps: Array  # of each row's symbol

    @property
    def basis(self) -> str:
        fees = f", plus fees of {self.fee_bps:g} bps a side" if self.fee_bps else ""
        if self.stated_bps is None:
            return f"half the quoted spread at entry and half at exit{fees}"
        return f"a stated {self.stated_bps:g} bps a round trip{fees}"

    def expected(self, prices: Prices) -> Array:
        """For every row, as known when it is decided."""
        return self._at(prices.seen_spread_bps, np.arange(len(self.usual_spread_bps)))

    def paid(self, fills: Fills, rows: Array) -> Array:
        return (self._at(fills.entry_spread_bps, rows) + self._at(fills.exit_spread_bps, rows)) / 2

    def _at(self, spreads: Array, rows: Array) -> Array:
        if self.stated_bps is not None:
            return np.full(len(rows), self.stated_bps + 2 * self.fee_bps)
        # Nobody trades for free at a locked quote, so it counts as the symbol's usual spread.
        quoted = np.where(_is_quoted(spreads[rows]), spreads[rows], self.usual_spread_bps[rows])
        return quoted + 2 * self.fee_bps


def round_trip_costs(
    prices: Prices, symbol: Array, cost_bps: float | None, fee_bps: float
) -> Costs:
    usual = np.zeros(len(symbol))
    if cost_bps is not None:
        return Costs(cost_bps, fee_bps, usual)
    if not (quoted := _is_quoted(prices.seen_spread_bps)).any():
        raise InputError(
            "this data has no quoted spread, and trading is never free. State the cost of a round "
            f"trip with {option('cost_bps')}, or give a table the column entry_spread_bps"
        )
    for fills in prices.fills.values():
        share = 1 - ((fills.entry_spread_bps >= 0) & (fills.exit_spread_bps >= 0)).mean()
        if share > _MOST_UNQUOTED:
            raise InputError(
                f"the quoted spread is missing or negative in {share:.0%} of the rows, and at most "
                f"{_MOST_UNQUOTED:.0%} are filled in. Repair it, or state {option('cost_bps')}"
            )
    for rows in rows_by_code(symbol):
        own = rows[quoted[rows]]
        usual[rows] = np.median(prices.seen_spread_bps[own if len(own) else quoted])
    return Costs(None, fee_bps, usual)


def _is_quoted(spreads: Array) -> Array:
    return np.asarray(np.isfinite(spreads) & (spreads > 0))
