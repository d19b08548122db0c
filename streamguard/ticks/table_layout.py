"""What a table holds, as far as its header shows, and which columns are read for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from streamguard.core.errors import InputError, option
from streamguard.ticks.book_levels import not_trades
from streamguard.ticks.book_messages import SIDES
from streamguard.ticks.column_names import (
    VALUE_COLUMNS,
    column_option,
    find_columns,
    find_context,
    key_of,
    rivals,
    without_option,
)
from streamguard.ticks.incomplete_times import bars_from_start
from streamguard.ticks.reading_options import ReadingOptions
from streamguard.ticks.schema import NUMBERS, QUOTE_NUMBERS, WORDS

_PRICE, _SIZE = "price|px|p", "size|sz|siz|volume|vol|qty|quantity|amount|v|q"
# As in bid_price_1, BidPrice1, bid_px_00, bids[0].price, ask2, bp1 and a1_v.
_LEVEL = re.compile(
    rf"(?:(bid|ask|offer)s?|([ab])(?=\d*[pvq]))({_PRICE}|{_SIZE})?(\d{{1,4}})({_PRICE}|{_SIZE})?"
)
_MORE_WORDS = ("venue", "suffix", "buyer_maker", "update_type", "row_type", "date")
_NEVER_ASKED = ("date", "event_time", "row_type")  # No price or size depends on the choice.


@dataclass(frozen=True)
class TableLayout:
    at: Mapping[str, int]  # plain name: position. Levels in columns are `bid:1`, `bid_size:1`...
    own: Mapping[str, str]  # plain name: the table's own
    unread: tuple[str, ...]
    used: frozenset[str]  # the options that made a difference
    depth: int = 0  # of a book with its levels in columns
    levels_in_rows: bool = False

    @property
    def positions(self) -> list[int]:
        return sorted(set(self.at.values()))

    @property
    def roles(self) -> dict[int, str]:
        """The plain name at each position. A date that is the only stamp is the time."""
        return {at: name for name, at in self.at.items()} | {self.at["time"]: "time"}

    def narrowed(self) -> "TableLayout":
        """For the table of only the columns that are read."""
        positions = self.positions
        return replace(self, at={name: positions.index(at) for name, at in self.at.items()})


def holds_numbers(name: str) -> bool:
    return name.partition(":")[0] in (*NUMBERS, "value", "factor", "adj_close", "level")


def holds_words(name: str) -> bool:
    return name in WORDS or name in _MORE_WORDS


class _Choices(NamedTuple):
    """The options that a layout depends on."""

    columns: tuple[tuple[str, str], ...]
    without: str | None
    has_symbol: bool
    are_bars: bool
    venues: str | None
    levels: str | None
    origin: str
    has_venue: bool


def layout_of(
    header: list[str], options: ReadingOptions, origin: str, has_venue: bool
) -> TableLayout:
    """Refuses a header that lacks what a tick needs, or that can be read in two ways."""
    choices = _Choices(
        tuple(options.columns.items()),
        options.without,
        options.symbol is not None,
        options.bar_stamp is not None,
        options.venues,
        options.levels,
        origin,
        has_venue,
    )
    return _layout_of(tuple(header), choices)


@lru_cache(64)
def _layout_of(header: tuple[str, ...], choices: _Choices) -> TableLayout:
    return _Finder(list(header), choices).layout()


class _Finder:
    def __init__(self, header: list[str], choices: _Choices) -> None:
        self.header, self.choices, self.chosen = header, choices, dict(choices.columns)
        keys = set(map(key_of, header))
        left_out = [name for name in (choices.without or "").split(",") if name]
        self.names = ["" if key_of(n) in map(key_of, left_out) else n for n in header]
        self.used = {f"without:{name}" for name in left_out if key_of(name) in keys}
        self.found = find_columns(self.names, self.chosen)
        self.context = find_context(self.names, self.chosen)
        if choices.origin == "vendor":  # Its module has settled what its other columns mean.
            self.context = {}
        self.depth, self.levels_in_rows = 0, False

    def has(self, *names: str) -> bool:
        return not self.found.keys().isdisjoint(names)

    def take(self, *names: str) -> None:
        self.found |= {name: self.context[name] for name in names if name in self.context}

    def drop(self, *names: str) -> None:
        self.found = {name: at for name, at in self.found.items() if name not in names}

    def layout(self) -> TableLayout:
        wide = {} if self.has(*SIDES) else self._levels_in_columns()
        if self.has("value") and not (self.has("bid", "price") or "close" in self.context or wide):
            self._find_values()
        else:
            self._find_ticks(wide)
        if self.choices.has_symbol and not self.has("symbol", "known_at"):
            self.used.add("symbol")
        for name, at in self.found.items():
            self._refuse_clash(name, at)
        own = {name: self.header[at] for name, at in self.found.items()}
        for name, wanted in self.chosen.items():
            at = self.found.get(name, self.context.get(name, -1) if name == "close" else -1)
            if at >= 0 and key_of(self.header[at]) == key_of(wanted):
                self.used.add(f"columns:{name}")
        read = set(self.found.values())
        unread = tuple(
            n.strip() for at, n in enumerate(self.header) if at not in read and key_of(n)
        )
        return TableLayout(
            self.found, own, unread, frozenset(self.used), self.depth, self.levels_in_rows
        )

    def _find_values(self) -> None:
        if missing := [name for name in VALUE_COLUMNS if name not in self.found]:
            raise InputError(
                f"the column '{missing[-1]}' is missing. External values need name, value and "
                "known_at: when each became known, which is later than the time it describes"
            )
        self.found = {"time": self.found["known_at"]} | self.found

    def _find_ticks(self, wide: dict[str, int]) -> None:
        if not self.found.keys() >= set(VALUE_COLUMNS):
            self.drop(*VALUE_COLUMNS)
        self.take("date", "suffix")
        if "date" in self.found:
            self.found.setdefault("time", self.found["date"])
        if wide and not (self.choices.are_bars and "close" in self.context):
            self.drop(*QUOTE_NUMBERS)
            self.found |= wide
            self.depth = len(wide) // 4 if "bid:1" in wide else 0
        else:
            self._find_bars()
        if self.choices.are_bars:
            self.used.add("bar_stamp")
        self._find_rows()
        if not self.has("price"):
            self.drop("size", "side")
        elif not self.has("side"):
            self.take("buyer_maker")
        if self.choices.without and not self.has("bid", "ask"):
            self.drop("bid_size", "ask_size")
        has_quotes = self.levels_in_rows or self.has("bid", "bid:1", *SIDES)
        if has_quotes or self.choices.venues == "apart" or self.choices.levels:
            self.take("venue")
        self._require_columns()

    def _levels_in_columns(self) -> dict[str, int]:
        """The columns of a book's numbered levels. A book of one level is a plain quote."""
        numbered: dict[int, dict[str, int]] = {}
        for at, own in enumerate(self.names):
            match = _LEVEL.fullmatch(key_of(own))
            if match and not (match[3] and match[5]) and at not in self.found.values():
                side = "bid" if (match[1] or match[2]).startswith("b") else "ask"
                word = match[3] or match[5] or "price"
                name = side if word in _PRICE.split("|") else f"{side}_size"
                other = numbered.setdefault(int(match[4]), {}).setdefault(name, at)
                if other != at and word == "volume" and "amount" in key_of(self.names[other]):
                    numbered[int(match[4])][name] = at
                elif other != at and not (
                    word == "amount" and "volume" in key_of(self.names[other])
                ):
                    raise InputError(
                        f"both {self.names[other]!r} and {own!r} may be the {name} of one level. "
                        f"Leave one out, as with {without_option(own)}"
                    )
        if numbered and self.has("bid", "ask"):
            if min(numbered) != 2:
                return {}
            numbered[1] = {name: self.found[name] for name in QUOTE_NUMBERS if name in self.found}
        first = min(numbered, default=0)
        if first > 1 or not numbered.get(first, {}).keys() >= {"bid", "ask"}:
            return {}
        depth = next(n for n in range(len(numbered) + 1) if len(numbered.get(first + n, ())) < 4)
        if depth < 2:
            return numbered[first]
        return {
            f"{name}:{n + 1}": numbered[first + n][name]
            for n in range(depth)
            for name in QUOTE_NUMBERS
        }

    def _find_bars(self) -> None:
        close = self.context.get("close")
        if close is not None and not self.has("price", "bid", "ask"):
            self.found["price"] = close
        has_range = self.context.keys() >= {"open", "high", "low"}
        if close is None:
            has_range &= self.choices.origin == "file" and not self.has("bid") and self.has("price")
        if (has_range or close in self.found.values()) and not self.choices.are_bars:
            raise InputError(
                "these are bars, and a bar is known only at its close. Say what its stamp is: "
                f"{option('bar_stamp', 'end')}, or for example {bars_from_start('1m')}"
            )
        if close is not None and close == self.found.get("price"):
            self.take("adj_close")

    def _find_rows(self) -> None:
        """Rows that have a price and a size may be levels of a book, or orders."""
        if self.has(*SIDES) or self.choices.origin == "vendor":
            return
        context, has_quotes = self.context, self.has("bid", "bid:1")
        if self.has("snapshot") and self.has("price") and not has_quotes:
            context.setdefault("update_type", self.found.pop("snapshot"))
        if self.has("price") and "order_id" in context and "row_type" in context:
            context.setdefault("update_type", context["row_type"])
        if self.has("price") and "update_type" in context:
            own = self.header[context["update_type"]]
            if has_quotes:
                raise InputError(
                    f"a table with the column {own!r} is no list of trades. To read only its "
                    f"quotes, give {without_option(self.header[self.found['price']])}"
                )
            if "order_id" in context or not self.has("side"):
                raise InputError(not_trades(own))
            self.take("update_type")
            self.levels_in_rows = True
        elif "level" in context and self.has("bid", "price") and not self.depth:
            if self.choices.levels != "snapshots":
                own = self.header[context["level"]]
                raise InputError(
                    f"the column {own!r} shows that each row is one level of a book. If the rows "
                    f"of each time are the whole book, give {option('levels', 'snapshots')}. If "
                    f"it means something else, give {without_option(own)}"
                )
            self.take("level")
            self.used.add("levels")
            self.levels_in_rows = True
            if has_quotes:
                self.drop("price")
        elif self.has("price"):
            self.take("row_type")

    def _require_columns(self) -> None:
        needed = ["time"] + ["symbol"] * (not self.choices.has_symbol)
        if self.has("bid", "ask") or not self.has("price", "factor", "bid:1", *SIDES):
            needed += ["bid", "ask"]
        if self.has("bid_size", "ask_size") or (self.levels_in_rows and self.has("bid")):
            needed += ["bid_size", "ask_size"]
        if self.has("price") and not self.has("bid", "ask", "bid:1"):
            needed += ["size"] * (not self.choices.are_bars) + ["side"] * self.levels_in_rows
        if self.choices.venues == "apart" and not self.choices.has_venue:
            needed += ["venue"]
        for name in needed:
            if name not in self.found:
                or_symbol = f"{option('symbol')}, or " if name == "symbol" else ""
                is_unclear = name == "bid" and not self.has("ask")
                raise InputError(
                    f"the column '{self.chosen.get(name, name)}' is missing; the columns are "
                    f"{', '.join(map(repr, self.header[:30]))}. Ticks need time and symbol, then "
                    "bid and ask (with both sizes or neither) or price and size. "
                    f"Give {or_symbol}{column_option(name)} if it has another name"
                    + f", or for trades {column_option('price')}"
                    * is_unclear
                )

    def _refuse_clash(self, name: str, at: int) -> None:
        own = self.header[at]
        if name in _NEVER_ASKED or self.choices.origin == "vendor":
            return
        # A program that writes the plain name means it, and a message can be given no option.
        if self.choices.origin == "table" and own in (name, "recv_time"):
            return
        if name == "price" and at == self.context.get("close"):
            name = "close"
        others = rivals(self.names, name, at, self.chosen)
        if others := [n for n in others if self.names.index(n) not in self.found.values()]:
            raise InputError(
                f"both {own!r} and {others[0]!r} may be the column '{name}'. Say which with "
                f"{column_option(name, own.strip())} or {column_option(name, others[0].strip())}"
            )
