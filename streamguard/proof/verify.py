"""Running the three checks on a store, or on one training set exported from it."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np

from streamguard.columns import to_arrow
from streamguard.errors import DamagedStore, InputError
from streamguard.proof import integrity
from streamguard.proof.rules import MOST_FAULTS, Checker
from streamguard.spec import Weights, convert
from streamguard.store import sql
from streamguard.store.snapshot import Snapshot, reading
from streamguard.times import parse_time

DEFAULT_STOPS = 1000


@dataclass
class Verdict:
    """The faults that each check found. A check that is absent did not run."""

    checks: dict[str, list[str]] = field(default_factory=dict)
    rows: int = 0
    snapshot: int | None = None

    @property
    def ok(self) -> bool:
        return not any(self.checks.values())

    def __bool__(self) -> bool:
        return self.ok

    @property
    def faults(self) -> list[str]:
        return [fault for faults in self.checks.values() for fault in faults]

    def add(self, check: str, faults: Iterable[str]) -> bool:
        found = self.checks.setdefault(check, [])
        found += islice(faults, MOST_FAULTS)
        return not found


def verify(
    store: str | os.PathLike[str],
    file: str | os.PathLike[str] | None = None,
    *,
    replay: bool = False,
    stops: int | None = DEFAULT_STOPS,
    seed: int = 0,
) -> Verdict:
    """Check a whole store, or the training set in `file`.

    A replay stops at `stops` rows, chosen by `seed`, or at every row if that is None.
    """
    if stops is not None and stops < 0:
        raise InputError(f"a replay cannot stop at {stops} rows")
    verdict = Verdict()
    try:
        with reading(Path(store).resolve()) as latest, tempfile.TemporaryDirectory() as scratch:
            if verdict.add("integrity", integrity.store_faults(latest)):
                path = None if file is None else Path(file)
                _check_contents(verdict, latest, path, replay, stops, seed, Path(scratch))
    except DamagedStore as error:
        verdict.add("integrity", [str(error)])
    return verdict


def _check_contents(
    verdict: Verdict,
    pinned: Snapshot,
    file: Path | None,
    replay: bool,
    stops: int | None,
    seed: int,
    scratch: Path,
) -> None:
    cutoff, verdict.rows = None, pinned.commit.samples
    if file is not None:
        table, claims = integrity.read_export(file)
        if fault := integrity.origin_fault(pinned, table, claims):
            raise DamagedStore(f"{file}: {fault}")
        pinned = pinned.earlier(claims.snapshot)
        cutoff, verdict.rows = parse_time(claims.cutoff), len(table)
        found = integrity.certificate_faults(pinned, table, claims)
        verdict.add("integrity", (f"{file}: {fault}" for fault in found))
    verdict.snapshot = pinned.commit.snapshot
    with pinned.connect([]) as connection:
        connection.execute(
            f"SET TimeZone = 'UTC'; SET temp_directory = {sql.literal(str(scratch))}"
        )
        checker = Checker(connection, pinned, cutoff)
        faults = checker.store_faults()
        if file is not None:
            numbered = table.append_column("_row", to_arrow(np.arange(len(table)) + 1))
            connection.register("exported", numbered)
            weights = sql.weight_bindings(convert(claims.weights, Weights))
            faults = chain(checker.export_faults(weights), faults)
        verdict.add("rules", faults)
        if replay:
            from streamguard.proof.replay import replay_faults  # Only this check needs numba.

            verdict.add("replay", replay_faults(checker, stops, seed, scratch))
