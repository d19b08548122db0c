"""The tables that SQL derives from the stored ticks, for a group of symbols at a time."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from streamguard.core.times import format_time
from streamguard.spec import tree
from streamguard.spec.spec import Cleaning
from streamguard.store.sql import literal
from streamguard.ticks.prices import price_source
from streamguard.verify.rules import Checker

# The ticks and samples of a group. A larger symbol is a group by itself, and may spill to disk.
GROUP_ROWS = 2_000_000
# The sums of overlaps.sql have room for this many symbols of 36 years each.
GROUP_SYMBOLS = 1_000


def groups(checker: Checker, symbols: Iterable[str], more_rows: int = 0) -> Iterator[list[str]]:
    """`more_rows` are made for each symbol, beside its ticks and samples."""
    known = checker.snapshot.head.ledger().symbols
    stored = {
        name: known[name].ticks + known[name].samples if name in known else 0 for name in symbols
    }
    return _packed({name: rows + more_rows for name, rows in stored.items()})


def _packed(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    group: list[str] = []
    rows = 0
    for symbol, size in sizes.items():
        if group and (rows + size > GROUP_ROWS or len(group) == GROUP_SYMBOLS):
            yield group
            group, rows = [], 0
        group.append(symbol)
        rows += size
    if group:
        yield group


class TickTables:
    """Makes them at once, in place of those of the group before."""

    def __init__(self, checker: Checker, symbols: list[str]) -> None:
        self.checker, self.symbols, spec = checker, symbols, checker.snapshot.spec
        self.has_decisions = False
        self.make("ticks", symbols=text_list(symbols), cleans=flag(spec.cleaning is not None))
        if self.has_rows("adjustments"):
            self.make("factors")
        self.make("updates")
        if spec.cleaning is not None:
            self._clean(spec.cleaning)
        self.make("scales")
        self.make("rescaled_updates" if self.has_rows("divisors") else "priced_updates")
        of_trades = (*tree.TRADE_SERIES, *tree.VOLUME_SERIES)
        if any(each.op in of_trades for each in tree.walk(spec.trees.values())):
            self.make("trades")

    def _clean(self, cleaning: Cleaning) -> None:
        limits = {key: literal(value) for key, value in msgspec.structs.asdict(cleaning).items()}
        is_trades = price_source(self.checker.snapshot.spec).is_trades
        self.make("suspects", compares_trades=flag(not is_trades), **limits)
        if any(map(self.has_rows, ("suspect_quotes", "suspect_trades", "interruptions"))):
            self.make("decisions", **limits)
            self.has_decisions = True
        if self.has_rows("suspect_trades"):
            self.make("outliers", **limits)
        if self.has_rows("unexplained"):
            self.make("unexplained")

    def make(self, tables: str, /, **values: str) -> None:
        self.checker.connection.execute(self.checker.query(f"tables/{tables}", values))

    def has_rows(self, table: str) -> bool:
        return bool(self.checker.connection.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall())

    def check(self, check: str, /, **values: str) -> Iterator[str]:
        for number, time, fault in self.checker.first_rows(check, values):
            when = format_time(self.checker.snapshot.calendar.to_wall(time or 0))
            yield f"{self.symbols[number - 1]} at {when}: {fault}"


def flag(value: bool) -> str:
    return "true" if value else "false"


def text_list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"
