"""The kernel, the SQL and a naive scan agree on random expressions."""

import math
import os
import re

import pyarrow as pa
import pytest
from naive_expressions import lies_within
from planted_faults import staging, with_column
from random_expressions import Study
from support import samples

import streamguard as sg
from streamguard.verify import checks, derivation, expression_tables, features, tick_tables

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
    assert len(rows) > 30 and sum(pinned) > 0.8 * len(pinned)


@pytest.mark.parametrize("seed", SEEDS)
def test_batches_and_restarts_change_no_bit(tmp_path, seed):
    study = Study(seed)
    whole = samples(study.store(tmp_path / "whole"))
    assert repr(samples(study.store(tmp_path / "parts", batch=29, restarts=3))) == repr(whole)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_tick_from_t0_on_changes_a_value(tmp_path, seed):
    study = Study(seed)
    before = samples(study.store(tmp_path / "before"))
    times, middle = {tick["time"] for tick in study.ticks}, before[len(before) // 3 :]
    cut = next((row for row in middle if row["t0"] in times), middle[0])["t0"]
    study.change_from(cut)
    after = {(row["symbol"], row["t0"]): row for row in samples(study.store(tmp_path / "after"))}
    changed = {
        row["t0"]
        for row in before
        for name in study.spec["features"]
        if after.get((row["symbol"], row["t0"]), row)[name] != row[name]
    }
    assert changed and min(changed) > cut


def test_a_value_that_is_slightly_wrong_fails_in_every_expression(path, monkeypatch):
    study = Study(0)
    names, wrong = study.spec["features"], set()

    def fault(rows):
        """In one row of each feature, the value that is furthest from 0."""
        for name in names:
            values = rows[name].to_pylist()
            row = max(range(len(values)), key=lambda row: abs(values[row] or 0))
            values[row] = (values[row] or 1e-3) * (1 + 1e-7)
            rows = with_column(name, lambda _, values=values: pa.array(values, pa.float64()))(rows)
            wrong.add(name)
        return rows

    staging(monkeypatch, "samples", fault)
    study.store(path)
    monkeypatch.setattr(checks, "MOST_FAULTS", 1000)
    found = {re.search(r"Z: (\w+) is", fault)[1] for fault in sg.verify(path).faults}
    assert found == wrong == set(names)


def test_small_groups_batches_and_periods_give_the_same_bounds(path, monkeypatch):
    lead = "ago(of('A', zscore_across(mid / ago(mid, '1s') + external('rate', '1h'))), '500ms')"
    texts = {"lead": lead, "rank": "rank_across(lead * sum(price > previous(mid), '3s'))"}
    Study(0, texts, count=120).store(path)
    with monkeypatch.context() as patch:
        _, at_once = verified_bounds(path, patch)
    monkeypatch.setattr(tick_tables, "GROUP_SYMBOLS", 2)
    monkeypatch.setattr(expression_tables, "BATCH_STEPS", 3)
    monkeypatch.setattr(features, "HELD_VALUES", 7 * len({t0 for _, _, t0 in at_once}) * 2 // 3)
    verdict, in_parts = verified_bounds(path, monkeypatch)
    assert verdict.ok and any(low is not None for low, _, _ in at_once.values())
    assert in_parts == {place: pytest.approx(bounds) for place, bounds in at_once.items()}
