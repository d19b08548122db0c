"""The kernel, the SQL and a naive scan agree on random expressions."""

import math
import os

import pytest
from naive_expressions import lies_within
from random_expressions import Study
from support import samples

import streamguard as sg
from streamguard.verify import derivation, features

# STREAMGUARD_TEST_ROUNDS=N tries 8 * N seeds.
SEEDS = range(8 * int(os.environ.get("STREAMGUARD_TEST_ROUNDS", "0")) or 4)


def verified_bounds(path, monkeypatch):
    """The verdict, and what the SQL allowed for each feature, symbol and t0."""
    found, check = {}, features.feature_faults

    def noting(tables, name, values):
        columns = ", ".join(["symbol", "t0", *values.bounds])
        to_wall = tables.checker.snapshot.calendar.to_wall
        rows = tables.checker.connection.execute(f"SELECT {columns} FROM {values.rows}")
        for symbol, t0, *bounds in rows.fetchall():
            found[name, tables.symbols[symbol - 1], int(to_wall(t0))] = bounds
        return check(tables, name, values)

    for module in (features, derivation):
        monkeypatch.setattr(module, "feature_faults", noting)
    return sg.verify(path), found


def is_pinned(low, high, may_be_null):
    return low is None or (not may_be_null and math.isclose(low, high, abs_tol=1e-6))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_kernel_the_sql_and_a_naive_scan_agree(path, monkeypatch, seed):
    study = Study(seed)
    rows, scan = samples(study.store(path)), study.scan()
    verdict, allowed = verified_bounds(path, monkeypatch)
    pinned = []
    for name, text in study.spec["features"].items():
        for row in rows:
            place = (name, row["symbol"], row["t0"])
            bounds, scanned = allowed[place], scan.feature(*place)
            story = f"{text} {place}: kernel {row[name]}, scan {scanned}, SQL {bounds}"
            assert lies_within(scanned, *bounds) and lies_within(row[name], *bounds), story
            pinned.append(is_pinned(*bounds))
    assert verdict.ok, verdict.faults
    assert set(verdict.features.values()) == {"rules"}
    assert len(rows) > 30 and sum(pinned) > 0.9 * len(pinned)
