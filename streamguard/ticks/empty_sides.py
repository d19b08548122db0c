"""Quotes that leave one side empty, which some feeds do when that side has not changed."""

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, to_arrow, whole, with_columns
from streamguard.core.errors import InputError, option
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.fields import paired
from streamguard.ticks.streams import NO_TIME, OrderedStreams, numbers
from streamguard.ticks.venues import QUOTE_LIFETIME

_FEWEST_ASKED_ABOUT = 3


class EmptySideWatch:
    """Counts the quotes that would be ignored for having only one side."""

    def __init__(self) -> None:
        self._quotes = self._one_sided = 0
        self._empty = [0, 0]  # bids and asks

    def see(self, ticks: pa.Table, zero_withdraws: bool) -> None:
        bid, ask = numbers(ticks, "bid"), numbers(ticks, "ask")
        if not (is_whole := (bid > 0) & (ask > 0)).all():
            self._see_doubtful(bid[~is_whole], ask[~is_whole], zero_withdraws)
        self._quotes += int(np.count_nonzero(is_whole))

    def _see_doubtful(self, bid: Array, ask: Array, zero_withdraws: bool) -> None:
        has_bid, has_ask = ((x == x) & ((x != 0) | zero_withdraws) for x in (bid, ask))
        self._quotes += int(np.count_nonzero(has_bid | has_ask))
        self._one_sided += int(np.count_nonzero(has_bid != has_ask))
        self._empty[0] += int(np.count_nonzero(has_ask & np.isnan(bid)))
        self._empty[1] += int(np.count_nonzero(has_bid & np.isnan(ask)))

    def finish(self, were_carried: bool) -> None:
        count = self._one_sided
        # A market that lacks a side lacks the same one for long. A feed of changes lacks either.
        is_many = 2 * count > self._quotes or (
            not were_carried and 10 * min(self._empty) > self._quotes
        )
        if is_many and count >= _FEWEST_ASKED_ABOUT:
            carrying = (
                "Only an empty cell is filled, from an earlier row: a price of 0 withdraws its side"
                if were_carried
                else f"If an empty side has not changed, give {option('empty_side', 'unchanged')}"
            )
            raise InputError(
                f"{count:,} of the {self._quotes:,} quotes have only one side, and would be "
                f"ignored. {carrying}. If there was no such side, give "
                f"{option('empty_side', 'missing')}"
            )


class CarriedSides:
    """Fills each empty side with its symbol's latest, for as long as a quote may stand."""

    def __init__(self) -> None:
        self._streams = OrderedStreams("carrying a side forward")

    def apply(self, ticks: pa.Table) -> pa.Table:
        times, symbols = values(ticks, "recv_time"), whole(ticks["symbol"])
        if "venue" in ticks.column_names:
            symbols = paired(symbols, whole(ticks["venue"]), " on ")
        streams, filled = self._streams, {}
        streams.follow(symbols, times)
        is_quote = values(ticks, "kind") == codes.QUOTE
        for side in ("bid", "ask"):
            prices, size = numbers(ticks, side), f"{side}_size"
            columns = {side: prices, f"{side}_time": times}
            latest = streams.latest(prices == prices, columns, NO_TIME)
            stands = is_quote & (times - QUOTE_LIFETIME <= latest.pop(f"{side}_time"))
            if size in ticks.column_names:  # It may change while its price does not.
                sizes = numbers(ticks, size)
                latest |= streams.latest((prices == prices) | (sizes == sizes), {size: sizes}, 0)
            for name, column in latest.items():
                filled[name] = to_arrow(column, valid=stands & (column == column))
        return with_columns(ticks, **filled)
