"""Deriving every sample from the stored ticks in SQL, for a group of symbols at a time."""

from collections.abc import Iterator, Mapping

import msgspec

from streamguard.core.times import format_time
from streamguard.spec.spec import DEPTH_KINDS, TRADE_KINDS, Cleaning, Feature, Spec
from streamguard.store.sql import identifier, literal
from streamguard.ticks.prices import price_source
from streamguard.verify.rules import Checker

# The ticks and samples of a group. A larger symbol is a group by itself, and may spill to disk.
GROUP_ROWS = 2_000_000
# The sums of overlaps.sql have room for this many symbols of 36 years each.
GROUP_SYMBOLS = 1_000
_NO_VALUES = "SELECT 0 AS symbol, 0 AS t0, NULL::DOUBLE AS value WHERE false"


def features_in_sql(spec: Spec) -> dict[str, Feature]:
    """The features that have a query in sql/checks/features."""
    without = (*DEPTH_KINDS, "expression")
    return {name: f for name, f in spec.kernel_features.items() if f.kind not in without}


def symbol_faults(checker: Checker, symbols: list[str]) -> Iterator[str]:
    """Check that every decision about these symbols' ticks, and every sample, follows the rules."""
    known = checker.snapshot.head.ledger().symbols
    sizes = {
        name: known[name].ticks + known[name].samples if name in known else 0 for name in symbols
    }
    for group in _groups(sizes):
        yield from _Group(checker, group).faults()


def _groups(sizes: Mapping[str, int]) -> Iterator[list[str]]:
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


class _Group:
    """Makes the tables of sql/checks/tables in turn, and runs each check once it has its tables."""

    def __init__(self, checker: Checker, symbols: list[str]) -> None:
        self._checker, self._symbols, self._spec = checker, symbols, checker.snapshot.spec

    def faults(self) -> Iterator[str]:
        names = f"[{', '.join(map(literal, self._symbols))}]"
        self._make("ticks", symbols=names, cleans=_flag(self._spec.cleaning is not None))
        yield from self._check("ticks")
        if self._has_rows("adjustments"):
            self._make("factors")
        self._make("updates")
        if self._spec.cleaning is not None:
            yield from self._cleaning_faults(self._spec.cleaning)
        yield from self._label_faults()
        yield from self._feature_faults()
        yield from self._check("gaps")
        yield from self._check("units")

    def _cleaning_faults(self, cleaning: Cleaning) -> Iterator[str]:
        limits = {key: literal(value) for key, value in msgspec.structs.asdict(cleaning).items()}
        self._make(
            "suspects", compares_trades=_flag(not price_source(self._spec).is_trades), **limits
        )
        if any(map(self._has_rows, ("suspect_quotes", "suspect_trades", "interruptions"))):
            self._make("decisions", **limits)
            yield from self._check("cleaning")
        if self._has_rows("suspect_trades"):
            self._make("outliers", **limits)
        yield from self._check("outliers")
        if self._has_rows("unexplained"):
            self._make("unexplained")

    def _label_faults(self) -> Iterator[str]:
        spec, label = self._spec, self._spec.label
        sampler = next(k for k, v in msgspec.structs.asdict(spec.sampling).items() if v is not None)
        for name in ("moves", f"sampling_{sampler}", "expected"):
            self._make(name)
        yield from self._check("samples")
        scale = None if label.volatility is None else spec.features[label.volatility]
        volatility = _NO_VALUES
        if scale is not None:
            column = identifier(label.volatility or "")
            stored = f"SELECT symbol, t0, {column} AS value FROM claimed"
            volatility = stored if scale.expression else self._values_of(scale)
        self._make(
            "labels",
            volatility=volatility,
            has_barriers=_flag(any((scale, label.take_profit_bps, label.stop_loss_bps))),
        )
        yield from self._check("labels")
        yield from self._check("overlaps")

    def _feature_faults(self) -> Iterator[str]:
        features = features_in_sql(self._spec)
        if any(feature.kind in TRADE_KINDS for feature in features.values()):
            self._make("trades")
        for name, feature in features.items():
            computed = self._values_of(feature)
            yield from self._check(
                "feature", column=identifier(name), name=literal(name), computed=computed
            )

    def _values_of(self, feature: Feature) -> str:
        return self._checker.query(f"features/{feature.kind}", {"window": literal(feature.window)})

    def _make(self, tables: str, /, **values: str) -> None:
        self._checker.connection.execute(self._checker.query(f"tables/{tables}", values))

    def _has_rows(self, table: str) -> bool:
        return bool(self._checker.connection.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall())

    def _check(self, check: str, /, **values: str) -> Iterator[str]:
        for number, time, fault in self._checker.first_rows(check, values):
            when = format_time(self._checker.snapshot.calendar.to_wall(time or 0))
            yield f"{self._symbols[number - 1]} at {when}: {fault}"


def _flag(value: bool) -> str:
    return "true" if value else "false"
