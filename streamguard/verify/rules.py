"""The second check: the queries in sql/checks, which share nothing with the engine."""

from collections.abc import Iterator, Mapping
from typing import Any

import duckdb
import msgspec

from streamguard.core.times import format_time
from streamguard.store import sql
from streamguard.store.snapshot import Snapshot
from streamguard.store.sql import identifier, literal
from streamguard.store.tables import columns_of
from streamguard.ticks.prices import price_source

MOST_FAULTS = 10
_GATHERED_ROWS, _FEWEST_GATHERED, _MOST_GATHERED = 4_000_000, 3, 1_000
_FEATURES_IN_SQL = ("imbalance", "spread", "momentum", "volatility")


class Checker:
    """Runs the queries on one snapshot. With a cutoff, the table `exported` holds the set."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, pinned: Snapshot, cutoff: int | None):
        self.connection, self.snapshot, self.cutoff = connection, pinned, cutoff
        spec = pinned.spec
        settings = msgspec.structs.asdict(spec.sampling) | msgspec.structs.asdict(spec.label)
        settings |= {
            "max_lateness": spec.max_lateness,
            "lookback": spec.lookback,
            "whole_days": spec.hours is not None and spec.hours.whole_days,
            "fold_every": spec.walk_forward.every,
            "cutoff": cutoff,
            "start": None if cutoff is None else pinned.train_start(cutoff),
            "price_kind": price_source(spec).kind,
        }
        self.values = pinned.bindings() | {key: literal(v) for key, v in settings.items()}
        if spec.label.volatility is not None:
            self.values["volatility"] = f"c.{identifier(spec.label.volatility)}"
        self.values["checked"] = self.values["stored_samples"] if cutoff is None else "exported"

    def query(self, name: str, values: Mapping[str, str] = {}) -> str:
        return sql.render(f"checks/{name}", {**self.values, **values})

    def _first_rows(self, name: str, values: Mapping[str, str]) -> list[tuple[Any, ...]]:
        query = self.query(name, values).rstrip().removesuffix(";")
        return self.connection.execute(f"{query}\nLIMIT {MOST_FAULTS}").fetchall()

    def faults(self, name: str, values: Mapping[str, str] = {}) -> list[str]:
        found = self._first_rows(name, values)
        return [fault for (fault,) in found]

    def _faults_of(self, symbol: str, name: str, values: Mapping[str, str]) -> list[str]:
        found = self._first_rows(name, values)
        to_wall = self.snapshot.calendar.to_wall
        return [f"{symbol} at {format_time(to_wall(t0 or 0))}: {fault}" for t0, fault in found]

    def symbol_faults(self, symbols: list[str]) -> Iterator[str]:
        """Check that every sample of these symbols follows from the ticks."""
        spec = self.snapshot.spec
        sampler = next(k for k, v in msgspec.structs.asdict(spec.sampling).items() if v is not None)
        for symbol, one in self._in_turn(symbols):
            for name in ("updates", f"sampling_{sampler}", "expected"):
                self.connection.execute(self.query(name, one))
            for name in ("ticks", "samples", "labels"):
                yield from self._faults_of(symbol, name, one)
            for name, feature in spec.kernel_features.items():
                if feature.kind in _FEATURES_IN_SQL:
                    window = {"window": literal(feature.window or 0)}
                    which = {
                        "feature": f"c.{identifier(name)}",
                        "name": literal(name),
                        "computed": self.query(f"feature_{feature.kind}", window),
                    }
                    yield from self._faults_of(symbol, "feature", which)

    def _in_turn(self, symbols: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
        """Each symbol with its rows. Small ones are read from the store many at a time."""
        commit, known = self.snapshot.commit, len(self.snapshot.head.ledger().symbols)
        at_once = _GATHERED_ROWS * known // (commit.ticks + commit.samples + 1)
        at_once = min(max(at_once, 1), _MOST_GATHERED)
        for start in range(0, len(symbols), at_once):
            group = symbols[start : start + at_once]
            if are_gathered := len(group) >= _FEWEST_GATHERED:
                names = f"[{', '.join(map(literal, group))}]"
                self.connection.execute(self.query("gather", {"symbols": names}))
            for number, symbol in enumerate(group, 1):
                source = {table: self.values[f"stored_{table}"] for table in ("ticks", "samples")}
                own = f"symbol = {literal(symbol)}"
                if are_gathered:
                    source, own = {t: f"gathered_{t}" for t in source}, f"_number = {number}"
                yield symbol, {f"own_{t}": f"(FROM {source[t]} WHERE {own})" for t in source}

    def symbols(self) -> list[str]:
        tables = (self.values[name] for name in ("stored_ticks", "stored_samples", "checked"))
        query = " UNION ".join(f"SELECT DISTINCT symbol FROM {table}" for table in tables)
        return sorted(symbol for (symbol,) in self.connection.execute(query).fetchall() if symbol)

    def export_faults(self, weights: Mapping[str, str]) -> Iterator[str]:
        yield from self.faults("boundaries")
        yield from self.differences(self.values["stored_samples"], "the store")
        yield from self.faults("weights", weights)

    def differences(
        self,
        reference: str,
        reference_name: str,
        tolerance: float = 0.0,
        only: list[str] | None = None,
        values: Mapping[str, str] = {},
    ) -> list[str]:
        """Compare the checked rows with those of another table, in all columns or `only` some."""
        sides = {**values, "reference": reference, "reference_name": literal(reference_name)}
        cases = [
            self.query(
                "difference",
                sides
                | {
                    "column": identifier(name),
                    "name": literal(name),
                    "tolerance": literal(tolerance if kind == "DOUBLE" else 0.0),
                },
            )
            for name, kind in columns_of("samples", self.snapshot.spec).items()
            if name not in ("symbol", "t0", "snapshot") and (only is None or name in only)
        ]
        return self.faults("same_rows", sides | {"differences": "".join(cases)})
