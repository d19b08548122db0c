"""The second check: the queries in sql/checks, which share nothing with the engine."""

from collections.abc import Iterator, Mapping
from typing import Any

import duckdb
import msgspec

from streamguard.store import sql
from streamguard.store.snapshot import Snapshot
from streamguard.store.sql import identifier, literal
from streamguard.store.tables import columns_of
from streamguard.ticks.prices import price_source

MOST_FAULTS = 10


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
            # Rows of format 1 came from differences of running sums, which lose a last bit's move.
            "old_slack": 0.0 if "cleaning" in pinned.head.spec_tables else 1e-11,
        }
        self.values = pinned.bindings() | {key: literal(v) for key, v in settings.items()}
        self.values["checked"] = self.values["stored_samples"] if cutoff is None else "exported"

    def query(self, name: str, values: Mapping[str, str] = {}) -> str:
        return sql.render(f"checks/{name}", {**self.values, **values})

    def first_rows(self, name: str, values: Mapping[str, str] = {}) -> list[tuple[Any, ...]]:
        query = self.query(name, values).rstrip().removesuffix(";")
        return self.connection.execute(f"{query}\nLIMIT {MOST_FAULTS}").fetchall()

    def faults(self, name: str, values: Mapping[str, str] = {}) -> list[str]:
        found = self.first_rows(name, values)
        return [fault for (fault,) in found]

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
