"""The rules pass features at the edge of rounding, and fail those that are wrong."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from planted_faults import staging, with_column
from support import START, S, make_store, quote, samples, steady

import streamguard as sg
from streamguard.spec import expressions
from streamguard.verify import checks
from streamguard.verify.rules import Checker

LABEL = {"horizon": "2s", "max_gap": "3s"}
ON_THE_EDGE = {
    "variance": "sqrt(mean(mid * mid, '2s') - mean(mid, '2s') ** 2)",
    "tie": "sign(mid - mean(mid, '2s'))",
    "branch": "where(ewm(mid, '200ms') >= mid, 1e6, null)",
    "pole": "1 / sum(bid_size - 0.2, '2s')",
    "root": "log(sum(log_return, '3s'))",
    "power": "(mid - ewm(mid, '1s')) ** -3",
    "nulls": "mean(1 / (log(mid) + log(1 / mid)), '2s')",
    "huge": "std(mid ** 150, '2s') + sum(1e306 * mid, '2s')",
    "after_a_spike": "sum(where(ask_size > 100, 1e30, bid_size), '1s')",
}


def edgy_ticks():
    """The mid rests and returns, and sizes add up to nearly nothing."""
    return [
        quote(
            n / 4,
            100.1 + n // 20 % 2 * 0.03,
            bid_size=[0.1, 0.3][n % 2],
            ask_size=1 + 1e3 * (n == 50),
        )
        for n in range(200)
    ]


def test_values_within_rounding_of_a_threshold_pass(path):
    make_store(path, edgy_ticks(), {"label": LABEL, "features": ON_THE_EDGE})
    verdict = sg.verify(path)
    assert verdict.ok and verdict.rows > 30, verdict.faults


def test_ties_of_exact_steps_and_tiny_values_are_not_excused(path, monkeypatch):
    wrong = {
        "tie": lambda v: pc.subtract(1, v),
        "whole_sum": lambda v: pc.add(v, 1),
        "ups": lambda v: pc.subtract(1, v),
        "tiny": lambda v: pc.multiply(v, 1.000001),
        "no_value": lambda v: v.fill_null(0),
        "missing": lambda v: pa.nulls(len(v)),
        "not_a_number": lambda v: pc.multiply(v, float("nan")),
    }
    features = {
        "tie": "mid == ago(mid, '1s')",
        "whole_sum": "sign(sum(ask_size - previous(ask_size), '1s'))",
        "ups": "sum(log_return > 0, '1s') == sum(log_return < 0, '1s')",
        "tiny": "mean(mid, '1s') * 1e-30",
        "no_value": "1 / std(mid, '1s')",
        "missing": "ewm(mid, '100ms')",
        "not_a_number": "mid",
    }

    def fault(rows):
        for name, change in wrong.items():
            rows = with_column(name, change)(rows)
        return rows

    staging(monkeypatch, "samples", fault)
    split = {"time": START + S // 10, "symbol": "X", "factor": 0.5}
    ticks = [quote(0, 200.2), split, *(quote(n / 4, 100.1, ask_size=2.0) for n in range(1, 20))]
    make_store(path, ticks, {"label": LABEL, "features": features})
    monkeypatch.setattr(checks, "MOST_FAULTS", 100)
    at_rest = [fault for fault in sg.verify(path).faults if "13:00:02" in fault]
    assert {fault.split()[3] for fault in at_rest} == set(features)


def test_an_engine_that_reads_the_tick_at_t0_is_caught(path, monkeypatch):
    texts = ["mid", "sum(mid, '1s')", "of('Y', mid)", "ago(highest(mid, '500ms'), '1s')"]
    spec = {"label": LABEL, "features": {f"f{n}": text for n, text in enumerate(texts)}}
    ticks = sorted(steady(0, 12) + steady(0, 12, "Y"), key=lambda tick: tick["time"])
    early = [tick | {"time": tick["time"] - 1} for tick in ticks]
    leaked = {
        (row["symbol"], row["t0"]): row for row in samples(make_store(path / "a", early, spec))
    }

    def fault(rows):
        places = list(
            zip(rows["symbol"].to_pylist(), rows["t0"].cast("int64").to_pylist(), strict=True)
        )
        for name in spec["features"]:
            values = pa.array([leaked.get(place, {}).get(name) for place in places[:-2]])
            rows = with_column(name, lambda v, x=values: pa.chunked_array([x, *v[-2:].chunks]))(
                rows
            )
        return rows

    staging(monkeypatch, "samples", fault)
    make_store(path / "b", ticks, spec)
    monkeypatch.setattr(checks, "MOST_FAULTS", 1000)
    assert {fault.split()[3] for fault in sg.verify(path / "b").faults} == set(spec["features"])


@pytest.mark.parametrize(
    "volatility", ["std(log_return, '2s') - 1e-5", "where(mid >= mean(mid, '1s'), 2e-4, 1)"]
)
def test_barriers_follow_an_expression(path, monkeypatch, volatility):
    label = {"horizon": "6s", "take_profit_vol": 1.0, "stop_loss_vol": 1.0, "volatility": "scale"}
    spec = {"label": label, "features": {"scale": volatility}}
    found = samples(make_store(path / "a", edgy_ticks(), spec))
    assert {row["outcome"] for row in found} >= {"lower", "upper"}
    assert sg.verify(path / "a").faults == []
    staging(monkeypatch, "samples", with_column("scale", lambda v: pc.add(v, 2)))
    make_store(path / "b", edgy_ticks(), spec)
    assert "scale is" in sg.verify(path / "b").faults[0]


def test_a_symbol_that_stops_and_one_that_starts_late_pass(path):
    features = {"stops": "of('Y', mid)", "starts": "of('Z', 1)", "rank": "rank_across(mid)"}
    spec = {"label": LABEL, "max_lag": "2s", "symbols": ["X", "Y"], "features": features}
    ticks = sorted(
        steady(0, 30) + steady(0, 8, "Y") + steady(20, 30, "Z"), key=lambda tick: tick["time"]
    )
    found = samples(make_store(path, ticks, spec))
    assert {row["stops"] is None for row in found} == {True, False}
    assert sg.verify(path).faults == []


def test_a_shared_step_is_computed_once_however_deep(path, monkeypatch):
    features = {"f0": "mean(log_return, '1s') + 1"}
    features |= {f"f{n + 1}": f"f{n} * f{n} / f{n}" for n in range(expressions.MAX_DEPTH // 2 - 2)}
    make_store(path, steady(0, 8), {"label": LABEL, "features": features})
    asked, query = [], Checker.query
    monkeypatch.setattr(
        Checker, "query", lambda c, name, *a: asked.append(name) or query(c, name, *a)
    )
    assert sg.verify(path).ok
    assert asked.count("expressions/window") == 1


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Honolulu", "America/Chicago"])
def test_the_calendar_across_a_weekend(path, zone):
    features = {"day": "day_of_week", "time": "time_of_day", "value": "external('v', '2d')"}
    features |= {f"{name}_{n}": f"ago({name}, '{n}h')" for name in features for n in (2, 30)}
    spec = {
        "hours": {"timezone": zone, "open": "17:00", "close": "16:00"},
        "sampling": {"ticks": 1},
        "label": {"horizon": "1h", "max_gap": "2h"},
        "features": features,
    }
    values = [{"name": "v", "known_at": START + n * 3600 * S, "value": n} for n in range(0, 300, 7)]
    with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
        guard.push(pa.Table.from_pylist(values))
        guard.push(pa.Table.from_pylist(steady(0, 9 * 86_400, step=3600)))
    assert {row["day"] for row in samples(path)} == {6, 0, 1, 2, 3, 4}
    assert sg.verify(path).faults == []
