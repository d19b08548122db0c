"""Deriving every sample from the stored ticks in SQL, for a group of symbols at a time."""

from collections.abc import Iterator

import msgspec

from streamguard.store.sql import identifier
from streamguard.verify.features import feature_faults, own_values
from streamguard.verify.rules import Checker
from streamguard.verify.tick_tables import TickTables, flag, groups

_NO_VALUES = "SELECT 0 AS symbol, 0 AS t0, NULL::DOUBLE AS value WHERE false"


def symbol_faults(checker: Checker, symbols: list[str]) -> Iterator[str]:
    """Check that every decision about these symbols' ticks, and every sample, follows the rules."""
    for group in groups(checker, symbols):
        tables = TickTables(checker, group)
        yield from tables.check("ticks")
        if tables.has_decisions:
            yield from tables.check("cleaning")
        if checker.snapshot.spec.cleaning is not None:
            yield from tables.check("outliers")
        yield from _sample_faults(tables)
        yield from tables.check("gaps")
        yield from tables.check("units")


def _sample_faults(tables: TickTables) -> Iterator[str]:
    spec = tables.checker.snapshot.spec
    label, scale = spec.label, spec.label.volatility
    sampler = next(k for k, v in msgspec.structs.asdict(spec.sampling).items() if v is not None)
    for name in ("moves", f"sampling_{sampler}", "expected"):
        tables.make(name)
    yield from tables.check("samples")
    for name, values in own_values(tables):
        yield from feature_faults(tables, name, values)
        if name == scale:
            tables.make("volatility", column=identifier(name), **values.bindings())
    tables.make(
        "labels",
        volatility=_NO_VALUES if scale is None else "FROM volatility",
        has_barriers=flag(any((scale, label.take_profit_bps, label.stop_loss_bps))),
    )
    yield from tables.check("labels")
    yield from tables.check("overlaps")
