"""Running the three checks on a store, or on one training set exported from it."""

import glob
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from streamguard.core.errors import DamagedStore, InputError
from streamguard.core.times import parse_time
from streamguard.core.workers import Workers, workers
from streamguard.spec import custom
from streamguard.spec.spec import Spec, Weights, convert
from streamguard.store import sql
from streamguard.store.snapshot import Snapshot, reading
from streamguard.verify import integrity
from streamguard.verify.derivation import symbol_faults
from streamguard.verify.features import outside_faults
from streamguard.verify.rules import MOST_FAULTS, Checker

DEFAULT_STOPS = 1000


@dataclass
class Verification:
    """The faults that each check found. A check that is absent did not run.

    `features` gives the check that each feature had. "rules" shares nothing with the engine,
    "replay" runs the same code again on the past alone, and "none" means that it had neither.
    """

    checks: dict[str, list[str]] = field(default_factory=dict)
    rows: int = 0
    snapshot: int | None = None
    features: dict[str, str] = field(default_factory=dict)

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
        found += islice(faults, MOST_FAULTS - len(found))
        return not found


def verify(
    store: str | os.PathLike[str],
    file: str | os.PathLike[str] | None = None,
    *,
    replay: bool = False,
    stops: int | None = DEFAULT_STOPS,
    seed: int = 0,
    spec: Spec | None = None,
    scheduler: str | None = None,
) -> Verification:
    """Check a whole store, or the training set in `file`.

    A replay stops at `stops` rows, chosen by `seed`, or at every row if that is None. With
    `scheduler`, the address of a Dask cluster, its workers share the symbols. A replay of custom
    features needs the `spec` that holds their code.
    """
    if stops is not None and stops < 0:
        raise InputError(f"a replay cannot stop at {stops} rows")
    result = Verification()
    try:
        with reading(Path(store).resolve()) as latest, workers(scheduler) as pool:
            spec = spec and spec.given_to(latest.head.spec_tables)
            if spec is not None and spec.sha256 != latest.spec.sha256:
                raise InputError(f"{store} was made with {latest.spec.difference(spec)}")
            if result.add("integrity", integrity.store_faults(latest)):
                job = _job(result, latest, None if file is None else Path(file))
                _run(result, job, pool, _Stops(stops, seed) if replay else None)
    except DamagedStore as error:
        result.add("integrity", [str(error)])
    return result


class _Stops(NamedTuple):
    stops: int | None
    seed: int


@dataclass
class _Job:
    """What any process needs to run a part of the checks."""

    root: Path
    snapshot: int
    export: integrity.Export | None

    @contextmanager
    def checker(self) -> Iterator[Checker]:
        with reading(self.root, self.snapshot) as pinned, pinned.connect([]) as connection:
            # Or DuckDB joins every pair of rows in an ASOF JOIN whose size it has underestimated.
            connection.execute("SET TimeZone = 'UTC'; SET asof_loop_join_threshold = 0")
            if self.export is not None:
                path = sql.literal(glob.escape(str(self.export.path)))
                connection.execute(
                    sql.render("checks/exported", pinned.bindings([]) | {"path": path})
                )
            yield Checker(connection, pinned, self.export and parse_time(self.export.claims.cutoff))

    def set_faults(self) -> list[str]:
        with self.checker() as checker:
            if self.export is None:
                return checker.faults("folds")
            weights = sql.weight_bindings(convert(self.export.claims.weights, Weights))
            return [*checker.export_faults(weights), *checker.faults("folds")]

    def symbol_faults(self, symbols: list[str]) -> list[str]:
        with self.checker() as checker:
            return list(islice(symbol_faults(checker, symbols), MOST_FAULTS))

    def outside_faults(self, symbols: list[str]) -> list[str]:
        with self.checker() as checker:
            return list(islice(outside_faults(checker, symbols), MOST_FAULTS))

    def replay_faults(self, symbols: list[str], replay: _Stops, code: Any) -> list[str]:
        from streamguard.verify.replay import replay_faults  # Only this check needs numba.

        custom.DEFINED.update(code)
        with self.checker() as checker, tempfile.TemporaryDirectory() as scratch:
            return list(replay_faults(checker, symbols, *replay, Path(scratch)))


def _job(result: Verification, latest: Snapshot, file: Path | None) -> _Job:
    export, pinned, result.rows = None, latest, latest.commit.samples
    if file is not None:
        export = integrity.read_export(file)
        if fault := integrity.origin_fault(latest, export):
            raise DamagedStore(f"{file}: {fault}")
        pinned, result.rows = latest.earlier(export.claims.snapshot), export.rows
        found = integrity.certificate_faults(pinned, export)
        result.add("integrity", (f"{file}: {fault}" for fault in found))
    result.snapshot = pinned.commit.snapshot
    return _Job(latest.root, pinned.commit.snapshot, export)


def _run(result: Verification, job: _Job, pool: Workers, replay: _Stops | None) -> None:
    with job.checker() as checker:
        symbols, spec = checker.symbols(), checker.snapshot.spec
    result.features = dict.fromkeys(spec.features, "none" if replay is None else "replay")
    result.features |= dict.fromkeys(spec.trees, "rules")
    tasks: list[tuple[str, Callable[[], list[str]]]] = [("rules", job.set_faults)]
    if replay is not None:
        result.add("rules", [])
        result.add("replay", [])
        code = custom.portable_code(spec.code_hashes)
        tasks += [
            ("replay", partial(job.replay_faults, part, replay, code))
            for part in pool.share(symbols)
        ]
    tasks += [("rules", partial(job.symbol_faults, part)) for part in pool.share(symbols)]
    if not all(root.is_own for root in spec.trees.values()):
        tasks.append(("rules", partial(job.outside_faults, symbols)))
    for (check, _), faults in zip(tasks, pool.run([task for _, task in tasks]), strict=True):
        result.add(check, faults)
