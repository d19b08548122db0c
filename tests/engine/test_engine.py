"""The engine against the naive reference, and against itself under batching and restarts."""

import random
import shutil
import subprocess
import sys

import naive
import numpy as np
import pytest
from bare_engine import engine_samples
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    ALL_FEATURES,
    ROOT,
    SPEC,
    START,
    S,
    assert_close,
    make_store,
    push_as_they_come,
    query,
    quote,
    random_ticks,
    rows,
    samples,
    steady,
    table,
)

import streamguard as sg
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import by_symbol
from streamguard.ticks.reader import TickReader

SAMPLERS = [{"every": "1s"}, {"every": "300ms"}, {"ticks": 1}, {"ticks": 4}, {"cusum_bps": 2.5}]
BARRIERS = [
    {},
    {"take_profit_bps": 3.0, "stop_loss_bps": 2.0},
    {"stop_loss_bps": 1.0},
    {"take_profit_vol": 1.5, "stop_loss_vol": 0.7, "volatility": "volatility", "floor_bps": 1.2},
]
TIMINGS = [{"horizon": length} for length in ("1ns", "500ms", "3s", "12s")]
TIMINGS.append({"horizon": "3s", "entry_delay": "750ms"})
specs = st.builds(
    lambda sampling, barriers, timing, features: {
        "sampling": sampling,
        "label": {"max_gap": "5s"} | timing | barriers,
        "features": ALL_FEATURES if features or "volatility" in barriers else {},
        "walk_forward": {"every": "10s"},
    },
    st.sampled_from(SAMPLERS),
    st.sampled_from(BARRIERS),
    st.sampled_from(TIMINGS),
    st.sampled_from([True, True, False]),
)
seeds = st.integers(0, 10**6)


def test_worked_example(path):
    quotes = [
        (0.5, 100.01),
        (1.5, 100.02),
        (2, 100.03),
        (3.2, 100.10),
        (3.2, 100.04),
        (4.5, 100.09),
    ]
    later = [(6.1, 100.08), (7.4, 100.02), (8, 100.03), (9.3, 100.03), (30, 100.21), (34, 100.21)]
    ticks = [quote(*q) for q in quotes] + [quote(5, 100, bid=101)] + [quote(*q) for q in later]
    spec = {
        "label": {"horizon": "3s", "take_profit_bps": 5, "stop_loss_bps": 5, "max_gap": "10s"},
        "features": {"momentum": {"kind": "momentum", "window": "1s"}},
    }
    store = make_store(path, ticks, spec)
    found = {(row["t0"] - START) // S: row for row in samples(store)}

    def at(seconds, later=1):
        return START + round(seconds * S) + later

    for t0, t1, known, outcome, ret, concurrency, uniqueness, alone, attribution in [
        (2, at(4.5), at(6.1), "upper", 6.9986, 1, 2 / 3, 2 / 5, 3.1652),
        (3, at(4.5), at(6.1), "upper", 5.9982, 2, 4 / 9, 0, 2.1654),
        (4, at(7, 0), at(7.4), "horizon", 3.9984, 3, 1 / 2, 1 / 6, 1.3325),
        (5, at(7.4), at(8), "lower", -6.9937, 2, 29 / 72, 0, 2.3321),
        (6, at(7.4), at(9.3), "lower", -6.9937, 3, 1 / 3, 0, 2.3321),
        (31, at(34, 0), at(34), "horizon", 0, 1, 11 / 18, 1 / 3, 0),
    ]:
        row = found.pop(t0)
        exact = (row["t1"], row["known_time"], row["outcome"], row["concurrency"], row["label"])
        assert exact == (t1, known, outcome, concurrency, np.sign(ret))
        shares = [row["uniqueness"], row["exclusive_share"]]
        assert shares == pytest.approx([uniqueness, alone], abs=1e-8)
        assert [row["ret"] * 1e4, row["attribution"] * 1e4] == pytest.approx(
            [ret, attribution], abs=6e-5
        )
    assert list(found) == list(range(7, 20))
    censored = {
        (r["outcome"], r["known_time"], r["t1"], r["label"], r["uniqueness"])
        for r in found.values()
    }
    assert censored == {("censored", at(30), None, None, None)}
    assert [r["t0"] for r in query(store, "FROM open_labels")] == [at(t, 0) for t in (32, 33, 34)]
    assert [r["t0"] for r in rows(store.training_set(at(8, 0)).table)] == [
        at(t, 0) for t in (2, 3, 4)
    ]
    assert query(store, "SELECT reason FROM quotes WHERE reason NOTNULL") == [{"reason": "crossed"}]
    assert sg.verify(path, replay=True, stops=None).faults == []


@settings(max_examples=150)
@given(seeds, specs, st.booleans())
def test_engine_equals_naive_reference(seed, spec, messy):
    ticks = random_ticks(seed, 220, messy=messy)
    assert_close(engine_samples(ticks, spec), naive.samples(ticks, spec))


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("labels.py", "state.upper_size, mid, time + 1", "state.upper_size, mid, time + 2"),
        ("labels.py", "log_return / state.concurrency", "log_return"),
        ("windows.py", "& mask] < t0[at] - delay", "& mask] <= t0[at] - delay"),
        (
            "heap.py",
            "heap[child + 1].key < heap[child].key",
            "heap[child + 1].key > heap[child].key",
        ),
    ],
)
def test_the_reference_catches_a_planted_fault(tmp_path, file, right, wrong):
    # The copy takes the compiled kernels with it, so this also shows that an edit is noticed.
    for folder in ("streamguard", "sql"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    source = tmp_path / "streamguard" / "engine" / file
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, wrong))
    check = (
        f"import sys; sys.path.append({str(ROOT / 'tests/helpers')!r})\n"
        "from bare_engine import *; from support import *; import naive\n"
        "for seed in range(8): assert_close(engine_samples(t := random_ticks(seed), SPEC), naive.samples(t, SPEC))"  # noqa: E501
    )
    done = subprocess.run(
        [sys.executable, "-c", check], cwd=tmp_path, capture_output=True, text=True
    )
    assert "in assert_close" in done.stderr


@settings(max_examples=20)
@given(seeds, specs)
def test_batches_commits_and_restarts_change_no_bit(tmp_path_factory, seed, spec):
    path, ticks, rng = (
        tmp_path_factory.mktemp("s"),
        random_ticks(seed, messy=True),
        random.Random(seed),
    )
    guard = sg.Guard(path, sg.Spec.from_dict(spec))
    cuts = [0, *sorted(rng.sample(range(20, len(ticks)), 6)), len(ticks)]
    for start, stop in zip(cuts, cuts[1:]):  # noqa: B905, RUF007
        push_as_they_come(guard, ticks[start:stop])
        step = rng.choice(["drain", "commit", "restart", "crash", "lose checkpoint"])
        guard._ingress.drain() if step == "drain" else guard.commit()
        if step not in ("drain", "commit"):
            guard._ingress.abandon() if step == "crash" else guard.close()
            if step == "lose checkpoint":
                (path / "checkpoint.npz").write_bytes(b"PK damaged")
            guard = sg.Guard(path)
    guard.close()
    assert samples(path) == engine_samples(ticks, spec)
    assert sg.verify(path, replay=True, stops=None).faults == []


@settings(max_examples=20)
@given(seeds, specs, st.integers(60, 200))
def test_ticks_from_a_cutoff_on_change_nothing_before_it(tmp_path_factory, seed, spec, position):
    ticks = random_ticks(seed)
    cutoff = ticks[position]["time"]
    shift = cutoff - START
    future = [quote(shift / S, 90, s) | {"time": cutoff} for s in "AB"][: seed % 3]
    future += [tick | {"time": tick["time"] + shift} for tick in random_ticks(seed + 1, 100)]
    altered = [tick for tick in ticks if tick["time"] < cutoff] + future
    one, other = (make_store(tmp_path_factory.mktemp("s"), t, spec) for t in (ticks, altered))
    text = f"FROM training_set('{np.datetime64(cutoff, 'ns')}')"
    assert query(one, text) == query(other, text)


@pytest.mark.parametrize("sampling", SAMPLERS[::2])
def test_trades_can_give_the_price(path, sampling):
    kept = {
        name: ALL_FEATURES[name] for name in ("momentum", "volatility", "flow", "vwap", "count")
    }
    spec = SPEC | {"price": "trade", "sampling": sampling, "features": kept}
    ticks = random_ticks(11, 700, symbols="A", messy=True)
    ticks = [
        tick for n, tick in enumerate(ticks) if n < 3 or tick["time"] < ticks[n - 3]["time"] + 3 * S
    ]
    found = samples(make_store(path, ticks, spec))
    assert any(row["outcome"] != "censored" for row in found)
    assert_close(found, naive.samples(ticks, spec))
    assert sg.verify(path, replay=True, stops=None).faults == []


def test_a_store_with_trades_alone_points_to_the_setting(path):
    store = make_store(path, [tick for tick in random_ticks(1) if "price" in tick])
    assert 'price = "trade"' in store.status()["notes"][0]


def test_a_delayed_entry_misses_the_move_before_it():
    spec = {"label": {"horizon": "3s", "entry_delay": "500ms", "take_profit_bps": 50}}
    first = engine_samples([quote(0, 100), quote(1.2, 110), quote(2, 110.11), quote(4, 99)], spec)[
        0
    ]
    assert (first["outcome"], first["t1"], first["ret"]) == (
        "horizon",
        START + 4 * S,
        pytest.approx(1e-3),
    )


def test_unfinished_labels_are_left_out(path):
    mids = [(0, 100), (10, 101), (20, 100), (30, 102), (34, 102)]
    spec = {"sampling": {"ticks": 1}, "label": {"horizon": "15s"}}
    store = make_store(path, [quote(*q) for q in mids], spec)
    assert store.training_set(START + 34 * S).y.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("second", "expected"), [(50, ("horizon", START + 7 * S, 0)), (500, ("censored", None, None))]
)
def test_a_horizon_does_not_jump_a_hole(second, expected):
    spec = {"sampling": {"every": "2s"}, "label": {"horizon": "5s"}}
    first = engine_samples([quote(1, 100), quote(second, 120)], spec)[0]
    assert (first["t0"], first["outcome"], first["t1"], first["ret"]) == (START + 2 * S, *expected)


def test_the_last_of_tied_quotes_stands():
    ticks = [quote(5, 100), quote(5, 102), quote(5, 101), quote(6, 151.5), quote(9, 99)]
    first = engine_samples(ticks, {"sampling": {"ticks": 1}, "label": {"horizon": "2s"}})[0]
    assert (first["t0"], first["ret"]) == (START + 5 * S + 1, pytest.approx(0.5))


def test_forty_thousand_labels_overlap_exactly():
    spec = {"sampling": {"every": "1ms"}, "label": {"horizon": "40s"}}
    found = engine_samples([quote(t, 100) for t in (0, 50, 100, 140)], spec)
    assert len(found) == 100_000
    assert found[50_000]["concurrency"] == 40_000
    assert found[50_000]["uniqueness"] == pytest.approx(1 / 40_000, rel=1e-12)


def test_a_short_label_keeps_its_digits_after_years():
    spec = {
        "sampling": {"ticks": 1},
        "label": {"horizon": "8760h", "take_profit_bps": 1, "stop_loss_bps": 1, "max_gap": "9000h"},
        "features": {"volatility": {"kind": "volatility", "window": "1ms"}},
    }
    month = 30 * 86_400 + 1 / 7
    years = [quote(n * month, 100 * 3 ** (n // 7 % 2)) for n in range(-120, 0)]
    moment = [quote(n / 3000, mid) for n, mid in enumerate([100, 100.0001, 100.0003, 100.02])]
    ticks = [*years, *moment, quote(8800 * 3600, 100)]
    found, expected = engine_samples(ticks, spec), naive.samples(ticks, spec)
    assert found[-3]["t1"] - found[-3]["t0"] < 10**6
    for name in ("uniqueness", "attribution", "volatility"):
        wanted = pytest.approx([row[name] for row in expected[-4:]], rel=1e-9, abs=0)
        assert [row[name] for row in found[-4:]] == wanted


def test_memory_follows_neither_the_stream_nor_the_ticks_in_a_window():
    spec = SPEC | {"features": {"slow": {"kind": "volatility", "window": "200s"}}}
    engine, sizes = Engine(sg.Spec.from_dict(spec)), []
    for start in range(0, 1500, 300):
        ticks, spans = by_symbol(
            TickReader(time_unit="ns").read(table(steady(start, start + 300, step=0.02)))
        )
        engine.run(engine.feed(ticks), spans)
        sizes.append(sum(array.nbytes for array in engine.memories["X"]))
    assert len(set(sizes)) == 1
    assert engine.memories["X"].buckets.shape[1] == 256  # for 200 samples, and 10,000 ticks


def test_an_absurd_number_does_not_poison_later_samples():
    absurd = [quote(10.1, 1e300), quote(10.2, 100, bid_size=1e300, ask_size=1.0)]
    clean = steady(0, 40, bid_size=2.0, ask_size=1.0)
    assert engine_samples(clean[:21] + absurd + clean[21:], SPEC) == engine_samples(clean, SPEC)
