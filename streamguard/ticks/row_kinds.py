"""Whether each row of a table is a quote, a trade or an adjustment."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, present, to_arrow, to_numpy
from streamguard.core.errors import RowError
from streamguard.ticks import codes
from streamguard.ticks.adjustments import adjustment_rows
from streamguard.ticks.book_messages import SIDES
from streamguard.ticks.column_names import without_option
from streamguard.ticks.table_layout import TableLayout


def mark_kinds(ticks: dict[str, pa.Array], has_levels: Array | None, layout: TableLayout) -> None:
    """Add `kind`. `has_levels` is for a table whose books came with their levels in columns."""

    def has(name: str) -> Array:
        return ~np.isnan(to_numpy(ticks[name], null=np.nan))

    is_quote = has("bid") | has("ask") if "bid" in ticks else has_levels
    is_trade = has("price") if "price" in ticks else np.zeros(len(ticks["symbol"]), bool)
    if is_quote is not None and (both := is_trade & is_quote).any():
        if "size" in ticks:
            raise RowError(int(both.argmax()), _quote_or_trade(layout))
        is_trade &= ~both  # With no size it is only the last price.
        ticks["price"] = to_arrow(to_numpy(ticks["price"]), valid=is_trade)
    others = [present(ticks[side]) for side in SIDES if side in ticks]
    others += [] if is_quote is None else [is_quote]
    if others:
        kinds = np.where(is_trade, np.int8(codes.TRADE), np.int8(codes.QUOTE))
    else:
        kinds = np.full(len(is_trade), codes.TRADE, np.int8)
    if "factor" in ticks:
        is_tick = np.logical_or.reduce([is_trade, *others]) if others or "price" in ticks else None
        rows = adjustment_rows(ticks["factor"], is_tick, layout.own["factor"])
        kinds[rows] = codes.ADJUSTMENT
        ticks["factor"] = to_arrow(to_numpy(ticks["factor"]), valid=rows)
    ticks["kind"] = to_arrow(kinds)


def _quote_or_trade(layout: TableLayout) -> str:
    prices = [own for name, own in layout.own.items() if name.partition(":")[0] in ("bid", "ask")]
    return (
        "it has a bid or an ask and also a price, so it is not clear whether a trade happened. If "
        f"that is only the last price, give {without_option(layout.own['price'])} to read the "
        f"quotes. If each row is a trade, give {without_option(*prices)}. For both, put them in "
        "rows of their own"
    )
