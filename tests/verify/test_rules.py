"""The SQL rules agree with the engine under every setting, and not with an engine that errs."""

import os
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from dirty_markets import CHOICES, COMBINATIONS, dirty_store
from msgspec.structs import replace
from planted_faults import staging, with_column
from support import SPEC, START, S, make_store, need_data, query, quote, steady

import streamguard as sg
from streamguard.cli.verify import verdict_text
from streamguard.engine import driver
from streamguard.verify import checks, tick_tables

# STREAMGUARD_TEST_ROUNDS=N tries every combination N times, each with a seed of its own.
ROUNDS = int(os.environ.get("STREAMGUARD_TEST_ROUNDS", "0"))
FIRST_CHOICES = {name: choices[0] for name, choices in CHOICES.items()}
CLEANED = FIRST_CHOICES | {
    "barrier": CHOICES["barrier"][1],
    "cleaning": {"updates": 10, "max_ignored": "1s"},
}


def some_combinations(count):
    """Between them they have every choice of every setting."""
    rng = random.Random(0)
    columns = [rng.sample((choices * count)[:count], count) for choices in CHOICES.values()]
    return [dict(zip(CHOICES, row, strict=True)) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize(
    ("seed", "settings"), list(enumerate(COMBINATIONS * ROUNDS or some_combinations(8)))
)
def test_the_engine_and_the_rules_agree(path, seed, settings):
    dirty_store(path, seed, settings)
    verdict = sg.verify(path, replay=True, stops=50)
    assert verdict.ok, verdict.faults
    assert verdict.rows > 0


def test_the_dirty_ticks_meet_every_rule_of_cleaning(path):
    store = dirty_store(path, 1, CLEANED)
    reasons = {row["reason"] for row in query(store, "SELECT DISTINCT reason FROM quotes")}
    assert reasons >= {None, "wide", "jump", "late", "crossed", "future"}
    causes = {row["cause"] for row in query(store, "FROM gaps")}
    assert causes == {"silence", "late", "loss", "ignored", "unexplained"}
    assert query(store, "FROM outliers") and query(store, "FROM adjustments")


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"updates": 5}, "should have been"),
        ({"max_age": S}, "should have been ignored as jump"),
        ({"band_bps": 45.0}, "should have been ignored as jump"),
        ({"band_multiple": 40.0}, "should have been ignored as jump"),
        ({"wide_bps": 300.0}, "should have been ignored as wide"),
        ({"confirm_after": S}, "should have been accepted, but was ignored as jump"),
        ({"max_ignored": 60 * S}, "a gap ends here, but the store lacks it"),
        ({"unexplained_factor": 5.0}, "prices should be divided by"),
    ],
)
def test_an_engine_that_cleans_by_other_limits_is_caught(path, monkeypatch, limits, message):
    rules = driver._rules
    monkeypatch.setattr(
        driver,
        "_rules",
        lambda spec, built: rules(replace(spec, cleaning=replace(spec.cleaning, **limits)), built),
    )
    dirty_store(path, 1, CLEANED, symbols="A", count=1000)
    monkeypatch.setattr(checks, "MOST_FAULTS", 1000)
    assert any(message in fault for fault in sg.verify(path).faults)


@pytest.mark.parametrize(
    ("table", "fault", "message"),
    [
        ("samples", with_column("concurrency", lambda v: pc.add(v, 1)), "concurrency should be"),
        ("samples", with_column("uniqueness", pc.sqrt), "uniqueness should be"),
        ("samples", with_column("exclusive_share", pc.sqrt), "exclusive_share should be"),
        ("samples", with_column("attribution", pc.sqrt), "attribution should be"),
        ("outliers", with_column("price", pc.sqrt), "is an outlier, but is not listed"),
        ("outliers", lambda t: pa.concat_tables([t, t]), "is listed as an outlier, but is none"),
        ("units", with_column("scale", pc.sqrt), "prices should be divided by"),
        (
            "gaps",
            with_column("start_time", lambda v: pc.subtract(v.cast("int64"), 1)),
            "a gap ends",
        ),
    ],
)
def test_a_wrong_column_is_caught(path, monkeypatch, table, fault, message):
    staging(monkeypatch, table, fault)
    dirty_store(path, 1, CLEANED | {"sampler": {"ticks": 4}}, symbols="A")
    faults = sg.verify(path).faults
    assert any(message in fault for fault in faults), faults


def test_every_feature_that_the_rules_claim_is_caught_when_wrong(path, monkeypatch):
    def fault(rows):
        for name in SPEC["features"]:
            rows = with_column(name, lambda v: pc.add(v, 1e-6))(rows)
        return rows

    staging(monkeypatch, "samples", fault)
    trade = {"time": START + 3 * S, "symbol": "X", "price": 100.0, "size": 1.0}
    make_store(path, [trade, *steady(0, 8.5, bid_size=3.0, ask_size=1.0)])
    monkeypatch.setattr(checks, "MOST_FAULTS", 100)
    verdict = sg.verify(path)
    assert verdict.features == dict.fromkeys(SPEC["features"], "rules")
    assert {fault.split()[3] for fault in verdict.faults} == set(SPEC["features"])


def test_each_feature_is_reported_with_the_check_that_it_had(path):
    @sg.feature(window="1s", compile=False)
    def other(mid):
        return len(mid)

    features = {"spread": {"kind": "spread", "symbol": "X"}, "other": other}
    make_store(path, steady(0, 20), SPEC | {"features": features})
    plain, replayed = sg.verify(path), sg.verify(path, replay=True)
    assert plain.features == {"spread": "rules", "other": "none"}
    assert replayed.features == {"spread": "rules", "other": "replay"}
    assert "1 feature checked independently, by the rules: spread" in verdict_text(plain)
    assert "1 feature not checked; --replay would run the same code again: other" in (
        verdict_text(plain)
    )
    assert "only by the replay, which runs the same code again: other" in verdict_text(replayed)


def test_groups_are_bounded_and_leave_out_no_symbol(path, monkeypatch):
    monkeypatch.setattr(tick_tables, "GROUP_ROWS", 100)
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    staging(monkeypatch, "samples", with_column("uniqueness", pc.sqrt))
    spec = {"sampling": {"every": "1s"}, "label": {"horizon": "2s"}}
    lengths = {"A": 4, "B": 4, "C": 4, "D": 4, "E": 4}
    ticks = [t for name, end in lengths.items() for t in steady(0, end, name, step=0.1)]
    make_store(path, ticks, spec)
    assert [fault[0] for fault in sg.verify(path).faults] == list(lengths)
    assert list(tick_tables._packed({"A": 60, "B": 40, "C": 500, "D": 1})) == [
        ["A", "B"],
        ["C"],
        ["D"],
    ]


def test_a_long_wait_between_two_cusum_samples_is_followed(path):
    ticks = [quote(n / 10, 100 + n % 2 * 0.01 + n // 700 * 0.1) for n in range(2000)]
    store = make_store(path, ticks, {"sampling": {"cusum_bps": 5}})
    assert len(query(store, "FROM samples")) == 2
    assert sg.verify(path).ok


def test_a_jump_that_is_confirmed_too_late_to_be_judged_is_no_gap(path):
    ticks = [quote(40 * n, 100 if n < 60 else 102) for n in range(70)]
    store = make_store(path, ticks, {"sampling": {"ticks": 1}, "label": {"max_gap": "5m"}})
    assert query(store, "SELECT seq FROM quotes WHERE reason = 'jump'") == [{"seq": 61}]
    assert query(store, "FROM gaps") == []
    assert sg.verify(path).ok


def test_cusum_with_trading_hours_passes_on_real_quotes(path):
    pytest.importorskip("exchange_calendars")
    spec = {"sampling": {"cusum_bps": 5}, "label": {"horizon": "5m"}, "hours": {"calendar": "XNYS"}}
    days = sorted(need_data("plain").glob("BAC_quotes_*"))[:2]
    sg.ingest(path, days, spec=sg.Spec.from_dict(spec))
    verdict = sg.verify(path)
    assert verdict.ok and verdict.rows > 100, verdict.faults
