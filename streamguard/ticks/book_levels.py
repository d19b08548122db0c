"""Book messages from tables that have a column for each level, or a row for each."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, concat, from_text, to_arrow, to_numpy, with_columns
from streamguard.core.errors import InputError, RowError
from streamguard.core.limits import LARGEST_NUMBER, MAX_BOOK_LEVELS, SMALLEST_PRICE
from streamguard.core.times import format_time
from streamguard.ticks.batches import in_time_order, values
from streamguard.ticks.book_messages import checked_side
from streamguard.ticks.column_names import without_option
from streamguard.ticks.fields import BOOK_SIDES, read_choices, words_of
from streamguard.ticks.schema import QUOTE_NUMBERS
from streamguard.ticks.streams import NO_TIME, OrderedStreams, numbers

_SIDES = BOOK_SIDES | {"b": 1, "buy": 1, "s": -1, "sell": -1}
_IS_SNAPSHOT = dict.fromkeys(("snap", "snapshot", "partial", "true", "1"), 1)
_IS_SNAPSHOT |= dict.fromkeys(("set", "update", "delta", "diff", "change", "false", "0"), 0)
_NO_TRADES = {*BOOK_SIDES, *_IS_SNAPSHOT} - {"true", "false", "0", "1"}
_NO_TRADES |= {
    "add",
    "new",
    "insert",
    "modify",
    "cancel",
    "delete",
    "quote",
    "best_bid",
    "best_ask",
}
_MOST_HELD_ROWS = 10 * MAX_BOOK_LEVELS


def not_trades(own: str) -> str:
    return (
        f"a table with the column {own!r} is no list of trades, and single orders cannot be read. "
        "Levels of a book need side, price, their new total size, and 'snapshot' or 'update' in "
        f"that column. For trades, keep only their rows, and then give {without_option(own)}"
    )


def refuse_orders(types: pa.Array, is_trade: Array, own: str) -> None:
    """A column such as `type` may say that a row with a price is a quote or an order."""
    if pa.types.is_nested(types.type):
        return
    positions, words = words_of(types)
    is_other = np.array([word.lower() in _NO_TRADES for word in words] + [False])
    if is_other.any() and (wrong := is_other[positions] & is_trade).any():
        row = int(wrong.argmax())
        raise RowError(
            row,
            f"it has a price, but its {own!r} is {words[positions[row]]!r}, so it may be no trade. "
            "Keep only the rows of trades, and write quotes with bid and ask. If every row with a "
            f"price is a trade, give {without_option(own)}",
        )


def has_book_sides(sides: pa.Array) -> bool:
    return not BOOK_SIDES.keys().isdisjoint(word.lower() for word in words_of(sides)[1])


def read_book_sides(column: pa.Array) -> pa.Array:
    return to_arrow(read_choices(column, _SIDES, "is not bid or ask"))


def read_update_types(column: pa.Array, own: str) -> pa.Array:
    return to_arrow(read_choices(column, _IS_SNAPSHOT, f"shows that {not_trades(own)}"))


def from_columns(ticks: dict[str, pa.Array], depth: int) -> Array:
    """Replace the columns of levels by `bids` and `asks`. Returns the rows that have a level."""
    count, sides = len(ticks["recv_time"]), {}
    for side in ("bid", "ask"):
        names = [f"{name}:{n + 1}" for n in range(depth) for name in (side, f"{side}_size")]
        pairs = np.stack([to_numpy(ticks.pop(name), null=np.nan) for name in names]).T.reshape(
            -1, 2
        )
        offsets = np.arange(count + 1) * depth
        if not pairs[:, 0].min() > 0:
            exists = ~_is_empty(pairs[:, 0], pairs[:, 1])
            pairs, offsets = pairs[exists], _offsets(exists)[offsets]
        sides[f"{side}s"] = pairs.reshape(-1), offsets
    has_levels = np.asarray(np.diff(sides["bids"][1] + sides["asks"][1]) > 0)
    is_message = np.ones(count, bool)
    for other in ticks.keys() & {"price", "factor"}:
        is_message &= has_levels | np.isnan(to_numpy(ticks[other], null=np.nan))
    ticks |= {name: checked_side(*side, is_message) for name, side in sides.items()}
    ticks["snapshot"] = to_arrow(is_message)
    return has_levels


def _is_empty(prices: Array, sizes: Array) -> Array:
    """A level that a book lacks has a price of 0, or neither a price nor a size."""
    return np.asarray((prices == 0) | (np.isnan(prices) & ~(sizes > 0)))


def _offsets(chosen: Array) -> Array:
    return np.append(0, np.cumsum(chosen))


def as_level_rows(ticks: dict[str, pa.Array], are_snapshots: bool) -> None:
    """Check rows of one level each, and lay them out for `LevelRows`.

    They get `bid`, `ask` and their sizes, `is_snapshot`, and in `level` what no two rows of one
    snapshot share.
    """
    count = len(ticks["recv_time"])
    ticks.pop("snapshot", None)
    flags = ticks.pop("update_type", None)
    ticks["is_snapshot"] = (
        to_arrow(np.full(count, are_snapshots, np.int8)) if flags is None else flags
    )
    is_snapshot = to_numpy(ticks["is_snapshot"]) == 1
    for names in (("price", "size"), ("bid", "bid_size"), ("ask", "ask_size")):
        if names[0] in ticks:
            prices, sizes = (to_numpy(ticks[name], null=np.nan) for name in names)
            _require_levels(prices, sizes, is_snapshot)
    if "price" in ticks:
        sides, given, size = to_numpy(ticks.pop("side")), ticks.pop("price"), ticks.pop("size")
        ticks["level"] = to_arrow((to_numpy(ticks.get("level", given)) + 1) * sides)
        for name, sign in (("bid", 1), ("ask", -1)):
            ticks[name], ticks[f"{name}_size"] = to_arrow(prices * (sides == sign)), size


def _require_levels(prices: Array, sizes: Array, is_snapshot: Array) -> None:
    is_small = prices.max() <= LARGEST_NUMBER and sizes.max() <= LARGEST_NUMBER
    if not (is_small and prices.min() >= SMALLEST_PRICE and sizes.min() >= 0):
        sound = (prices >= SMALLEST_PRICE) & (sizes >= 0)
        sound &= np.maximum(prices, sizes) <= LARGEST_NUMBER
        sound |= is_snapshot & _is_empty(prices, sizes)
        if not sound.all():
            problem = "a level needs a price above 0 and a size of 0 or more"
            raise RowError(int(sound.argmin()), problem)


class LevelRows:
    """Makes one message of a symbol's rows that share a time, a number and `is_snapshot`."""

    def __init__(self) -> None:
        self._held: list[pa.Table] = []
        self._streams = OrderedStreams("a book with its levels in rows")

    def apply(self, rows: pa.Table) -> pa.Table:
        """The messages that are whole. A symbol's last may go on in the next batch, so it waits."""
        reached = values(rows[-1:], "recv_time")[0]
        rows = in_time_order(concat([*self._held, rows]).combine_chunks())
        times = values(rows, "recv_time")
        start = int(np.searchsorted(times, reached))
        symbols, names = from_text(rows["symbol"][start:])
        latest, waits = np.full(len(names), NO_TIME), np.zeros(len(rows), bool)
        latest[symbols] = times[start:]
        waits[start:] = times[start:] == latest[symbols]
        count = int(np.count_nonzero(waits))
        if count > _MOST_HELD_ROWS:
            raise InputError(
                f"over {_MOST_HELD_ROWS:,} levels have the time {format_time(reached)}"
            )
        if count == len(rows) - start:
            self._held = [rows[start:]]
            return self._messages(rows[:start])
        self._held = [rows.filter(to_arrow(waits))]
        return self._messages(rows.filter(to_arrow(~waits)))

    def rest(self) -> list[pa.Table]:
        held, self._held = self._held, []
        return [self._messages(rows) for rows in held]

    def _messages(self, rows: pa.Table) -> pa.Table:
        if len(rows) == 0:
            return rows
        times, symbols = values(rows, "recv_time"), from_text(rows["symbol"])[0]
        if ((times[1:] == times[:-1]) & (symbols[1:] < symbols[:-1])).any():
            order = np.lexsort((symbols, times))
            rows, symbols = rows.take(to_arrow(order)), symbols[order]
        starts = _message_starts(rows, [times, symbols])
        messages = rows.drop_columns([*QUOTE_NUMBERS, "level"]).take(to_arrow(starts))
        self._streams.follow(messages["symbol"], times[starts])
        try:
            return with_columns(messages, **_sides(rows, np.append(starts, len(rows))))
        except RowError as error:
            time = format_time(times[starts[error.row]])
            raise InputError(f"the book at {time}: {error.problem}") from None


def _message_starts(rows: pa.Table, keys: list[Array]) -> Array:
    is_start, is_snapshot = np.zeros(len(rows), bool), values(rows, "is_snapshot")
    is_start[0] = True
    numbered = [values(rows, "last_update")] if "last_update" in rows.column_names else []
    for key in (*keys, is_snapshot, *numbered):
        is_start[1:] |= key[1:] != key[:-1]
    if is_snapshot.any():  # Two may share a coarse stamp. The second starts as the first did.
        starts, levels = np.flatnonzero(is_start), numbers(rows, "level")
        firsts = np.repeat(levels[starts], np.diff(starts, append=len(rows)))
        is_start |= (levels == firsts) & (is_snapshot == 1)
    return np.flatnonzero(is_start)


def _sides(rows: pa.Table, bounds: Array) -> Mapping[str, pa.Array]:
    sides = {}
    for side in ("bid", "ask"):
        prices = numbers(rows, side)
        chosen = np.flatnonzero(prices > 0)
        flat = np.stack([prices[chosen], numbers(rows, f"{side}_size")[chosen]], axis=1)
        sides[f"{side}s"] = checked_side(flat.reshape(-1), np.searchsorted(chosen, bounds))
    return sides
