"""Bad ticks and splits never become labels, and real moves do."""

import random
import shutil
import subprocess
import sys

import naive
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pytest
from bare_engine import engine_samples, in_layout
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    ALL_FEATURES,
    ROOT,
    SPEC,
    START,
    S,
    assert_close,
    cli,
    dirty_ticks,
    make_store,
    need_data,
    query,
    quote,
    rows,
    samples,
    steady,
    table,
)

import streamguard as sg
from streamguard.guard.admission import LIVE
from streamguard.guard.guard import open_ingress

QUICK = {"updates": 6, "max_age": "4s", "max_ignored": "1500ms"}
OF_TRADES = {name: ALL_FEATURES[name] for name in ("momentum", "volatility", "flow", "vwap")}
specs = st.builds(
    lambda sampling, cleaning, price: SPEC | {"sampling": sampling, "cleaning": cleaning} | price,
    st.sampled_from([{"every": "700ms"}, {"ticks": 2}, {"cusum_bps": 2.5}]),
    st.sampled_from([QUICK, QUICK, QUICK | {"confirm_after": "0s", "band_bps": 1}, True, False]),
    st.sampled_from([{}, {}, {"price": "trade", "features": OF_TRADES}]),
)
seeds = st.integers(0, 10**6)
BARRIERS = SPEC | {"label": {"horizon": "10s", "take_profit_bps": 30, "stop_loss_bps": 30}}


def moved(ticks, factor):
    return [t | {k: t[k] * factor for k in ("bid", "ask", "price") if k in t} for t in ticks]


def ignored(store):
    text = "FROM quotes UNION ALL BY NAME FROM trades"
    found = query(store, f"SELECT symbol, time, reason FROM ({text}) ORDER BY symbol, seq")
    return [tuple(row.values()) for row in found if row["reason"] in ("wide", "jump")]


def causes(store):
    return [row["cause"] for row in query(store, "FROM gaps ORDER BY end_time")]


def take_live(path, spec, ticks, cuts=(), between=lambda: None):
    """In their order of arrival, with a restart at each cut."""
    for start, stop in zip([0, *cuts], [*cuts, len(ticks)], strict=True):
        ingress = open_ingress(path, sg.Spec.from_dict(spec))
        ingress.admit(in_layout(ticks[start:stop]), LIVE)
        ingress.close()
        between()


def once(ticks):
    """Without the adjustments that repeat one, which the guard drops before the engine."""
    keys = [
        (t["symbol"], t["time"], t["factor"]) if "factor" in t else n for n, t in enumerate(ticks)
    ]
    return [tick for n, tick in enumerate(ticks) if keys.index(keys[n]) == n]


@settings(max_examples=70)
@given(seeds, specs, st.booleans())
def test_cleaning_equals_the_naive_reference(seed, spec, messy):
    ticks = once(dirty_ticks(seed, 260, "A", messy))
    assert_close(engine_samples(ticks, spec), naive.samples(ticks, spec))


def test_the_reference_catches_a_planted_fault(tmp_path):
    for folder in ("streamguard", "sql"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    source = tmp_path / "streamguard" / "engine" / "cleaning.py"
    right = "is_beyond and is_nearer and"
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, "is_beyond and"))
    check = (
        f"import sys; sys.path.append({str(ROOT / 'tests/helpers')!r})\n"
        "from bare_engine import *; from support import *; import naive\n"
        f"spec = SPEC | {{'cleaning': {QUICK}}}\n"
        "for t in (dirty_ticks(seed, 300, 'A') for seed in range(30)):\n"
        "    assert_close(engine_samples(t, spec), naive.samples(t, spec))"
    )
    done = subprocess.run([sys.executable, "-c", check], cwd=tmp_path, capture_output=True)
    assert b"in assert_close" in done.stderr


@settings(max_examples=12)
@given(seeds, specs)
def test_batches_and_restarts_change_no_decision(tmp_path_factory, seed, spec):
    path, rng = tmp_path_factory.mktemp("s"), random.Random(seed)
    ticks = once(dirty_ticks(seed, 400, messy=True))

    def lose_checkpoint():
        if rng.random() < 0.5:
            (path / "checkpoint.npz").unlink()

    take_live(path, spec, ticks, sorted(rng.sample(range(1, len(ticks)), 3)), lose_checkpoint)
    assert samples(path) == engine_samples(ticks, spec)
    markets = {s: naive.Market([t for t in ticks if t["symbol"] == s], spec) for s in "AB"}
    assert ignored(path) == [(s, *each) for s in "AB" for each in markets[s].jumps]
    outliers = query(path, "SELECT symbol, time, price FROM outliers ORDER BY ALL")
    expected = sorted((s, *each) for s in "AB" for each in markets[s].outliers)
    assert [tuple(row.values()) for row in outliers] == expected
    assert sg.verify(path, replay=True, stops=None).faults == []


@settings(max_examples=10)
@given(seeds, specs, st.integers(100, 250))
def test_no_later_tick_changes_an_earlier_decision(tmp_path_factory, seed, spec, position):
    ticks = dirty_ticks(seed)
    cutoff = ticks[position]["time"]
    later = [t | {"time": t["time"] + cutoff - START} for t in dirty_ticks(seed + 1, 150)]
    found = []
    for stream in (ticks, [tick for tick in ticks if tick["time"] < cutoff] + later):
        take_live(path := tmp_path_factory.mktemp("s"), spec, stream)
        known = [row for row in samples(path) if row["known_time"] <= cutoff]
        found.append((known, [each for each in ignored(path) if each[1] < cutoff]))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [(quote(40.1, 1000), "jump"), (quote(40.1, 0, bid=0.01, ask=199999.99), "wide")],
)
def test_one_bad_quote_moves_no_label_or_feature(path, bad, reason):
    clean = steady(0, 80, bid_size=2.0, ask_size=1.0)
    store = make_store(path, [*clean[:81], bad, *clean[81:]])
    assert samples(store) == engine_samples(clean, SPEC)
    assert store.status()["symbols"]["X"]["ignored"] == {reason: 1}


@pytest.mark.parametrize(
    ("step", "levels", "accepted"),
    [(0.02, [1.02], 0.1), (10, [1.02], 10), (0.02, [1.01, 1.004], 0.12)],
)
def test_a_real_jump_is_accepted_late_and_censors_nothing(step, levels, accepted):
    start = 60 * max(step, 1)
    ticks = [quote(n * step, 100) for n in range(round(start / step))]
    for n in range(round(60 / step)):
        ticks.append(quote(start + n * step, 100 * levels[min(n, len(levels) - 1)]))
    spec = {"label": {"horizon": "30s", "take_profit_bps": 30}}
    found = {row["t0"]: row for row in engine_samples(ticks, spec)}
    assert "censored" not in {row["outcome"] for row in found.values()}
    before = found[START + start * S]
    assert (before["outcome"], before["t1"]) == ("upper", quote(start + accepted, 0)["time"] + 1)
    assert before["ret"] == pytest.approx(levels[-1] - 1)
    assert [t0 for t0 in found if before["t0"] < t0 < before["t1"]] == []


@pytest.mark.parametrize(("seconds", "expected"), [(4, []), (40, ["ignored"])])
def test_negative_prices_are_a_gap_if_they_last(path, seconds, expected):
    ticks = steady(0, 40) + moved(steady(40, 40 + seconds), -1) + steady(40 + seconds, 120)
    assert causes(make_store(path, ticks, BARRIERS)) == expected


def test_a_clock_that_runs_fast_is_a_gap(path):
    ticks = in_layout(steady(0, 60))
    arrival = np.asarray(ticks["recv_time"].cast("int64")) - 3 * S * (np.arange(120) // 4 == 10)
    ingress = open_ingress(path)
    ingress.admit(
        ticks.append_column("arrival_time", pa.array(arrival, ticks["recv_time"].type)), LIVE
    )
    ingress.close()
    assert causes(path) == ["ignored"]


def test_a_wild_print_enters_no_feature_and_is_counted(path):
    def trade(seconds, price):
        return {"time": quote(seconds, 0)["time"], "symbol": "X", "price": price, "size": 5.0}

    clean = sorted(
        steady(0, 80) + [trade(n + 0.2, 100) for n in range(80)], key=lambda t: t["time"]
    )
    store = make_store(path, sorted([*clean, trade(40.3, 103)], key=lambda t: t["time"]))
    assert samples(store) == engine_samples(clean, SPEC)
    assert store.status()["symbols"]["X"]["outliers"] == 1
    assert [row["price"] for row in query(store, "FROM outliers")] == [103]


DAY = 86_400
OVERNIGHT = {
    "sampling": {"every": "1h"},
    "label": {"horizon": "1d", "max_gap": "10m"},
    "features": {"momentum": {"kind": "momentum", "window": "3h"}},
    "hours": {"timezone": "UTC", "open": "13:00", "close": "17:00"},
}


def three_days(second, third):
    days = [steady(n * DAY, n * DAY + 14_400, step=30) for n in range(3)]
    return days[0] + moved(days[1], second) + moved(days[2], third)


def test_a_split_is_censored_and_listed_until_its_factor_is_given(path, tmp_path):
    arrow_csv.write_csv(table(three_days(0.25, 0.25)).select(range(4)), tmp_path / "ticks.csv")
    sg.ingest(path, tmp_path / "ticks.csv", sg.Spec.from_dict(OVERNIGHT))
    assert causes(path) == ["unexplained"]
    assert max(abs(row["ret"] or 0) + abs(row["momentum"]) for row in samples(path)) < 0.002
    listed = cli("status", path).stdout.partition("stored adjustments.\n")[2]
    header, row = listed.splitlines()[:2]
    assert row.startswith("2024-05-02T13:00:00Z,X,0.2")
    (tmp_path / "splits.csv").write_text(f"{header}\n{row.rpartition(',')[0]},0.25\n")
    sg.rebuild(path, tmp_path / "new", tmp_path / "splits.csv")
    assert_close(samples(tmp_path / "new"), engine_samples_in_hours(tmp_path, three_days(1, 1)))
    assert sg.open(tmp_path / "new").status()["unexplained_moves"] == []
    assert sg.verify(tmp_path / "new", replay=True).faults == []


def engine_samples_in_hours(folder, ticks):
    return samples(make_store(folder / "unsplit", ticks, OVERNIGHT))


def test_a_day_at_ten_times_the_price_is_two_unexplained_moves(path):
    moves = make_store(path, three_days(10, 1), OVERNIGHT).status()["unexplained_moves"]
    assert [move["factor"] for move in moves] == pytest.approx([10, 0.1], rel=0.002)


@pytest.mark.parametrize("cleaning", [True, False])
def test_a_factor_of_one_confirms_a_move(path, cleaning):
    confirmed = {"time": START + DAY * S - 3600 * S, "symbol": "X", "factor": 1.0}
    store = make_store(path, [confirmed, *three_days(0.4, 0.4)], OVERNIGHT | {"cleaning": cleaning})
    assert causes(store) == []
    assert samples(store)[0]["momentum"] == pytest.approx(-0.6, abs=0.001)


def test_an_adjustment_counts_once_and_never_behind_the_clock(path, tmp_path):
    split = {"time": START + 50 * S, "symbol": "X", "factor": 0.5}
    with sg.Guard(path, sg.Spec.from_dict(SPEC)) as guard:
        guard.push([split, split | {"time": START + 20 * 365 * DAY * S}])
        guard.push(steady(0, 50) + moved(steady(50, 90), 0.5))
        guard.push([split])
        with pytest.raises(sg.InputError, match="rebuild"):
            guard.push([split | {"factor": 0.9}])
    assert_close(samples(path), engine_samples(steady(0, 90), SPEC))
    assert len(query(path, "FROM adjustments WHERE reason IS NULL")) == 2


def test_a_late_live_adjustment_is_a_gap_and_counts_in_a_rebuild(path, tmp_path):
    ticks = steady(0, 50) + moved(steady(50, 90), 0.99)
    ticks.insert(120, {"time": START + 50 * S, "symbol": "X", "factor": 0.99})
    take_live(path, SPEC, ticks)
    assert causes(path) == ["late"] and "not applied" in " ".join(sg.open(path).status()["notes"])
    sg.rebuild(path, tmp_path / "new")
    assert_close(samples(tmp_path / "new"), engine_samples(steady(0, 90), SPEC))


@sg.feature(window="3s", compile=False)
def paid(trade_price, trade_size):
    return (trade_price * trade_size).sum() / trade_size.sum() if trade_size.sum() else np.nan


@sg.feature(window="6s", compile=False)
def last_mid(mid):
    return mid[-1] if len(mid) else np.nan


@pytest.mark.parametrize("seed", range(2))
def test_custom_features_are_trained_and_served_on_the_cleaned_ticks(path, seed):
    features = {"paid": paid, "last": last_mid, "vwap": {"kind": "vwap_offset", "window": "3s"}}
    spec = sg.Spec.from_dict(SPEC | {"features": features, "cleaning": QUICK})
    ticks, served = dirty_ticks(seed, 300, "A"), []
    ingress = open_ingress(path, spec)
    ingress.start_serving(lambda fresh: served.extend(rows(fresh)))
    for tick, following in zip(ticks, ticks[1:], strict=False):  # noqa: RUF007
        ingress.admit(in_layout([tick]), LIVE)
        ingress.heartbeat(following["time"], "A")
        ingress.serve()
    ingress.close()
    stored = [row for row in samples(path) if None not in (row["paid"], row["last"])]
    assert len(stored) > 30 and query(path, "FROM outliers") and query(path, "FROM adjustments")
    for row in stored:
        assert (row["last"] / row["paid"] - 1) * 1e4 == pytest.approx(row["vwap"], abs=1e-6)
        assert {key: row[key] for key in served[0]} in served


def test_levels_agree_with_a_direct_quote_that_is_newer_than_the_book(path):
    book = {"time": START, "symbol": "X", "snapshot": True, "last_update": 1}
    book |= {"bids": [[99.0, 1], [98.0, 2], [97.0, 3]], "asks": [[101.0, 4], [102.0, 5]]}
    newer = quote(1, 0, bid=97.5, ask=100.0, bid_size=7.0, ask_size=8.0, last_update=5)
    with sg.Guard(path) as guard:
        guard.push([book, newer])
    levels = query(path, "SELECT bid_prices, bid_sizes, ask_prices, ask_sizes FROM quotes")[1]
    assert list(levels.values()) == [[97.5, 97], [7, 3], [100, 101, 102], [8, 4, 5]]


def test_real_levels_agree_with_their_quotes(path):
    sg.ingest(path, need_data("binance-ws", "usdm"))
    text = "SELECT bool_and(bid_prices[1] = bid AND ask_prices[1] = ask) AS agree FROM quotes"
    assert query(path, text) == [{"agree": True}]


def test_quotes_and_trades_under_two_spellings_are_refused(path):
    with sg.Guard(path) as guard:
        guard.push(steady(0, 5, "BAC") + steady(0, 5, "TpC") + steady(0, 5, "TPC"))
        with pytest.raises(sg.InputError, match="'bac' has trades and 'BAC' has quotes"):
            guard.push([{"time": START + 5 * S, "symbol": "bac", "price": 100.0, "size": 1.0}])


def test_a_dry_run_counts_what_an_ingest_ignores(path, tmp_path):
    ticks = [*steady(0, 40), quote(40, 1000), quote(40.1, -1), *steady(41, 50)]
    arrow_csv.write_csv(table(ticks).select(range(4)), file := tmp_path / "ticks.csv")
    assert "ignored: 1 not_positive, 1 jump" in cli("ingest", path, file, "--dry-run").stdout
    assert sg.survey(file, sg.Spec.parse("cleaning = false")).ignored == {"not_positive": 1}
    assert sg.ingest(path, file).ignored == sg.survey(file).ignored


def test_a_store_of_format_1_stays_uncleaned_and_takes_the_spec_that_made_it(path):
    shutil.copytree(ROOT / "tests/stores/format-1/store", path)
    tables = sg.open(path).fold(1).certificate["spec"]
    with pytest.raises(sg.InputError, match="differ in cleaning"):
        sg.Guard(path, sg.Spec.from_dict(tables | {"cleaning": True}))
    with sg.Guard(path, sg.Spec.from_dict(tables)) as guard:
        guard.push([*steady(80, 120), quote(120.2, 1000), *steady(120.5, 140)])
    assert max(row["ret"] for row in samples(path)) > 8
    assert sg.verify(path, replay=True, spec=sg.Spec.from_dict(tables)).faults == []


def test_faults_planted_in_real_quotes_reach_no_label_and_real_jumps_do(path, tmp_path):
    real = arrow_csv.read_csv(sorted(need_data("plain").glob("*quote*"))[0])
    times = np.asarray(real["time"].cast("int64"))
    rng, count = np.random.default_rng(0), len(real)
    bid, ask = np.asarray(real["bid"]).copy(), np.asarray(real["ask"]).copy()
    split, jump = (np.searchsorted(times, times[count * n // 3]) for n in (1, 2))
    spikes, stubs = rng.choice(np.arange(1000, count, 997), (2, 100), replace=False)
    for side in (bid, ask):
        side[split:] *= 0.25
        side[jump:] *= 1.02
        side[spikes] *= np.resize([10, 1.05, 0.9], len(spikes))
    bid[stubs], ask[stubs] = 0.01, 199999.99
    with sg.Guard(path) as guard:
        guard.push(real.set_column(2, "bid", [bid]).set_column(3, "ask", [ask]))
    found = samples(path)
    large = [
        r for r in found if max(abs(r["ret"] or 0), abs(r["momentum"]), r["volatility"]) > 0.006
    ]
    assert large and all(-10 * S <= r["t0"] - times[jump] <= 40 * S for r in large)
    assert max(row["ret"] or 0 for row in large) == pytest.approx(0.02, abs=0.002)
    assert causes(path) == ["unexplained"]
