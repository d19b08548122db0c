"""The fill simulator against a walk along the tape, and the samples that have no label."""

import json
from dataclasses import astuple

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import Ridge
from support import SPEC, START, S, make_store, query, quote, random_ticks, rows, steady, table

import streamguard as sg
from streamguard.evaluation.costs import round_trip_costs
from streamguard.evaluation.from_store import read_store
from streamguard.store.certificate import METADATA_KEY

QUICK = {"cpcv": None, "folds": 3}


def read(store, latency, features=("imbalance",)):
    with store.reading() as snapshot:
        return read_store(snapshot, list(features), latency)


def naive_exit(opened, end, quotes, gaps):
    """When a position is closed: at a barrier, at its horizon, or just after a gap."""
    entry = standing = [q for q in quotes if q["time"] < opened][-1]
    for later in (q for q in quotes if q["time"] >= opened):
        if (standing["time"], later["time"]) in gaps:
            return later["time"] + 1
        if later["time"] >= end:
            break
        standing = later
        if not -2e-4 + 1e-12 < later["mid"] / entry["mid"] - 1 < 3e-4 - 1e-12:
            return later["time"] + 1
    return end


def naive_fill(quotes, moment, pricing):
    first = sum(q["time"] < moment for q in quotes) - (pricing == "standing")
    sized = (q for q in quotes[first:] if 0 not in (q.get("bid_size"), q.get("ask_size")))
    return next(sized, quotes[-1])


@pytest.mark.parametrize("delay, latency", [(0, 0), (0, S // 4), (700_000_000, S // 100)])
def test_every_row_is_filled_at_the_quotes_of_the_tape(path, delay, latency):
    spec = SPEC | {"label": SPEC["label"] | {"entry_delay": f"{delay}ns"}, "max_lag": "20s"}
    ticks = random_ticks(5, 1_500)
    ticks = [tick for n, tick in enumerate(ticks) if tick["symbol"] == "A" or n < 1_000]
    for n, tick in enumerate(ticks):
        if "bid" in tick and n % 11 < 2:
            tick["bid_size" if n % 2 else "ask_size"] = 0.0
    store = make_store(path, ticks, spec)
    data, prices = read(store, latency)
    assert 0 < prices.met_no_size.mean() < 1
    costs = round_trip_costs(prices, data.symbol, None, 0.1)
    assert data.censored.sum() > 20 and set(data.symbol[data.ended]) == {
        data.symbol_names.index("B")
    }
    for code, symbol in enumerate(data.symbol_names):
        accepted = f"FROM quotes WHERE symbol = '{symbol}' AND reason IS NULL ORDER BY seq"
        found = query(store, f"SELECT *, (bid + ask) / 2 AS mid {accepted}")
        quotes = list({q["time"]: q for q in found}.values())
        holes = query(store, f"FROM gaps WHERE symbol = '{symbol}'")
        gaps = {(gap["start_time"], gap["end_time"]) for gap in holes}
        for row in np.flatnonzero(data.symbol == code):
            opened = data.t0[row] + delay
            closed = naive_exit(opened, data.t0[row] + 4 * S, quotes, gaps)
            assert data.t1[row] == closed
            for pricing, fills in prices.fills.items():
                entry, leave = (naive_fill(quotes, t + latency, pricing) for t in (opened, closed))
                assert fills.ret[row] == pytest.approx(leave["mid"] / entry["mid"] - 1, abs=1e-12)
                [paid] = costs.paid(fills, np.array([row]))
                assert paid > 1  # also where a quote was locked
                if entry["bid"] < entry["ask"] and leave["bid"] < leave["ask"]:
                    bought = (leave["bid"] - entry["ask"]) / entry["mid"] * 1e4 - 0.2
                    assert fills.ret[row] * 1e4 - paid == pytest.approx(bought)
                if pricing == "standing":
                    size = np.nan if entry["ask_size"] is None else entry["ask_size"]
                    assert prices.ask_size[row] == pytest.approx(size, nan_ok=True)


@pytest.mark.parametrize("price", ["mid", "trade"])
def test_fills_cross_the_close_on_the_wall_clock(path, price):
    days = [random_ticks(day, 700, "A") for day in range(3)]
    ticks = [t | {"time": t["time"] + n * 86_400 * S} for n, day in enumerate(days) for t in day]
    hours = {"timezone": "America/New_York", "open": "09:00", "close": "09:02"}
    features = {"momentum": {"kind": "momentum", "window": "2s"}}
    store = make_store(path, ticks, SPEC | {"hours": hours, "price": price, "features": features})
    data, prices = read(store, 4 * S, ["momentum"])
    source = "(bid + ask) / 2 AS mid FROM quotes" if price == "mid" else "price AS mid FROM trades"
    found = query(store, f"SELECT *, {source} WHERE reason IS NULL ORDER BY seq")
    quotes, overnight = list({q["time"]: q for q in found}.values()), 0
    with store.reading() as snapshot:
        closed = snapshot.calendar.to_wall(data.t1)
    for pricing, fills in prices.fills.items():
        for ret, *times in zip(fills.ret, data.wall_time, closed, strict=True):
            entry, leave = (naive_fill(quotes, time + 4 * S, pricing) for time in times)
            assert ret == pytest.approx(leave["mid"] / entry["mid"] - 1, abs=1e-12)
            overnight += leave["time"] - entry["time"] > 3_600 * S
    assert overnight


ENDING = {
    "label": {"horizon": "4s"},
    "features": {"momentum": {"kind": "momentum", "window": "2s"}},
    "max_lag": "20s",
}


@pytest.fixture
def ended(path):
    """B falls by a third with its last quote, which no later one confirms."""
    ticks = [*steady(0, 300, "A"), *steady(0, 200, "B"), quote(200, 66, "B")]
    return make_store(
        path, sorted(ticks, key=lambda tick: tick["time"]), ENDING | {"max_lag": "9s"}
    )


def test_a_symbol_that_ends_is_traded_to_its_last_quote_in_any_snapshot(ended):
    data, prices = read(ended, 0, ["momentum"])
    assert (data.t0[data.ended] - START).tolist() == [n * S for n in range(196, 200)]
    assert prices.fills["standing"].ret[data.ended] == pytest.approx([0] + [-0.34] * 3, abs=1e-3)
    pinned = sg.open(ended.path, ended.snapshot)
    with sg.Guard(ended.path) as guard:
        guard.push(table([*steady(300, 400, "A"), *steady(300, 400, "B")]))
    again, same = read(pinned, 0, ["momentum"])
    assert np.array_equal(again.ended, data.ended) and np.array_equal(again.X, data.X)
    assert np.array_equal(same.fills["next"].ret, prices.fills["next"].ret)
    assert not read(sg.open(ended.path), 0, ["momentum"])[0].ended.any()


def test_no_order_is_filled_at_a_price_that_a_jump_has_left(path):
    """The fall comes at 100 s, and is confirmed at 103 s."""
    ticks = [*steady(0, 100), quote(100, 95), *(quote(103 + n, 95) for n in range(100))]
    data, prices = read(make_store(path, ticks, ENDING), S // 100, ["momentum"])
    fell = prices.fills["standing"].ret < -0.04
    assert (data.t0[fell] - START).tolist() == [n * S for n in range(96, 100)]


def test_fills_are_in_the_units_of_the_first_tick(path, tmp_path):
    ticks = [tick | {"bid_size": 5.0, "ask_size": 7.0} for tick in steady(0, 200)]
    scales = {"bid": 0.25, "ask": 0.25, "bid_size": 4, "ask_size": 4}
    after = [tick | {name: tick[name] * by for name, by in scales.items()} for tick in ticks[200:]]
    split = {"time": after[0]["time"], "symbol": "X", "factor": 0.25}
    too_early = split | {"time": START - S, "factor": 3.0}

    def prices(folder, ticks):
        return read(make_store(folder, ticks, ENDING), S, ["momentum"])[1]

    plain, adjusted = (
        prices(path, ticks),
        prices(tmp_path / "b", [too_early, *ticks[:200], split, *after]),
    )
    for pricing, fills in plain.fills.items():
        assert np.array(astuple(adjusted.fills[pricing])) == pytest.approx(np.array(astuple(fills)))
    assert (adjusted.ask_size == 7).all() and not adjusted.unexplained.any()
    unadjusted = prices(tmp_path / "c", [*ticks[:200], *after])
    crossed = np.logical_or(*(fills.ret < -0.7 for fills in unadjusted.fills.values()))
    assert crossed.any() and np.array_equal(unadjusted.unexplained, crossed)


def test_the_certificate_counts_the_samples_that_never_matured(ended, tmp_path):
    taken = query(ended, "SELECT t0 FROM samples UNION ALL SELECT t0 FROM open_labels")
    claims = ended.export(tmp_path / "set.parquet")
    counts = [claims["rows"], *claims["left_out"].values(), *claims["unfinished"].values()]
    assert sum(counts) == len(taken)
    assert claims["unfinished"] == {"open_labels": 4, "in_ended_symbols": 4, "waiting": 0}
    with sg.Guard(ended.path) as guard:
        guard.push(table(steady(300, 320, "B")))
    assert sg.open(ended.path, claims["snapshot"]).training_set().certificate == claims
    assert sg.verify(ended.path, tmp_path / "set.parquet").ok


def test_a_false_count_of_unfinished_samples_fails(ended, tmp_path):
    train = ended.training_set()
    claims = train.certificate | {"unfinished": {"open_labels": 0, "waiting": 0}}
    forged = train.table.replace_schema_metadata({METADATA_KEY: json.dumps(claims)})
    pq.write_table(forged, tmp_path / "set.parquet")
    [fault] = sg.verify(ended.path, tmp_path / "set.parquet").checks["integrity"]
    assert "unfinished should be" in fault


def test_a_table_is_priced_as_its_store_is(path):
    store = make_store(path, random_ticks(5, 1_500))
    own = sg.evaluate(store, Ridge(), **QUICK)
    whole = store.sql("FROM samples WHERE t0 <= ?", [own.predictions["t0"][-1].as_py()])
    for given in (whole, whole.to_pandas()[::-1]):
        result = sg.evaluate(given, Ridge(), store=store, embargo="7s500ms", horizon="4s", **QUICK)
        assert result.to_dict()["checks"][0]["passed"] is True
        assert rows(result.predictions) == rows(own.predictions)
        assert result.findings.sample.dropped_rows == 0 < result.findings.sample.censored_rows


def test_a_tables_row_with_a_quoted_size_of_0_is_not_traded():
    table = sg.simulate_desk(names=2, days=3).table
    size = np.where(table["symbol"].to_numpy() == "N00", 0.0, 100.0)
    result = sg.evaluate(table.append_column("quoted_size", [size]), Ridge(), **QUICK)
    assert [part.name for part in result.findings.by_symbol] == ["N01"]


def test_a_tables_own_labels_are_checked_against_the_ticks(path):
    ticks = steady(0, 300, step=1)
    store = make_store(path, ticks, ENDING)
    mid = np.array([(tick["bid"] + tick["ask"]) / 2 for tick in ticks])
    t0 = np.array([tick["time"] + S // 2 for tick in ticks[:-7]]).astype("M8[ns]")
    own = {"t0": t0, "t1": t0 + np.timedelta64(7, "s"), "x": np.arange(len(t0)) % 5}

    def wrong(ret):
        result = sg.evaluate(own | {"ret": ret}, Ridge(), store=store, **QUICK)
        return int(result.decision.checks[0].finding.split()[0])

    assert wrong(mid[7:] / mid[:-7] - 1) == wrong(np.log(mid[7:] / mid[:-7]).astype("f4")) == 0
    assert wrong(mid[6:-1] / mid[:-7] - 1) > 250
    with pytest.raises(sg.InputError, match="no price for 'Y'"):
        sg.evaluate(own | {"ret": mid[7:] / mid[:-7] - 1, "symbol": ["Y"] * len(t0)}, store=store)
