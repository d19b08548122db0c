"""`train.sequences` against a naive reference, and its splitters against brute force."""

import pickle
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import SPEC, START, S, make_store, query, random_ticks, rows, samples, steady

import streamguard as sg

FEATURES = {
    "momentum": {"kind": "momentum", "window": "2s"},
    "imbalance": {"kind": "imbalance"},
    "count": {"kind": "tick_count", "window": "1s"},
}
LABEL = {"horizon": "2s", "max_gap": "4s"}
BASE = {"label": LABEL, "features": FEATURES}
SPECS = {
    "time": BASE | {"sampling": {"every": "1s"}},
    "rare": BASE | {"sampling": {"every": "10s"}},
    "ticks": BASE | {"sampling": {"ticks": 2}},
    "delayed": BASE | {"sampling": {"ticks": 1}, "label": LABEL | {"entry_delay": "1500ms"}},
    "cusum": BASE | {"sampling": {"cusum_bps": 1.5}},
}


@pytest.fixture(scope="module", params=SPECS)
def store(request, tmp_path_factory):
    ticks = random_ticks(3, 4000, "BAC")
    for tick in ticks[500::700]:
        tick["loss"] = True
    return make_store(tmp_path_factory.mktemp("sequences") / "s", ticks, SPECS[request.param])


def naive_sequences(store, train, length):
    """From every sample, censored ones too, and the gaps."""
    kept = {(row["symbol"], row["t0"]) for row in rows(train.table)}
    gaps, every, found, history = query(store, "FROM gaps"), store.spec.sampling.every, [], {}
    for sample in samples(store):
        own = history.setdefault(sample["symbol"], [])
        own.append(sample)
        run = own[-length:]
        first, last = run[0]["t0"], run[-1]["t0"]
        delay = store.spec.label.entry_delay
        crosses = any(
            gap["symbol"] == sample["symbol"] and first <= gap["start_time"] - delay < last
            for gap in gaps
        )
        is_even = not every or last - first == (length - 1) * every
        is_whole = len(run) == length and all((r["symbol"], r["t0"]) in kept for r in run)
        if is_whole and is_even and not crosses:
            assert not any(
                gap["symbol"] == sample["symbol"]
                and gap["start_time"] < last
                and first < gap["end_time"]
                for gap in gaps
            )
            found.append(run)
    return found


def assert_as_naive(store, train, length):
    found, expected = train.sequences(length), naive_sequences(store, train, length)
    values = [[[row[name] for name in FEATURES] for row in run] for run in expected]
    assert found.X.shape == (len(expected), length, 3)
    assert np.array_equal(found.X, np.array(values, float), equal_nan=True)
    assert found.y.tolist() == [run[-1]["label"] for run in expected]
    assert found.t0.view("i8").tolist() == [run[-1]["t0"] for run in expected]
    weights = np.array([run[-1]["uniqueness"] for run in expected])
    assert found.weight == pytest.approx(weights / weights.mean())


@pytest.mark.parametrize("length", [1, 2, 5])
def test_sequences_are_the_naive_ones(store, length):
    assert_as_naive(store, store.training_set(), length)


def test_the_reference_sees_a_gap_that_is_crossed(path):
    store = make_store(path, steady(0, 30) + steady(40, 70), SPECS["ticks"])
    assert_as_naive(store, store.training_set(), 4)
    with pytest.raises(AssertionError):
        assert_as_naive(store, replace(store.training_set(), read_gaps=list), 4)


def leaks(store, runs, splits):
    """Training sequences whose inputs or label share a moment with a test label."""
    reads = np.array([run[0]["t0"] for run in runs]) - store.spec.lookback
    t0 = np.array([run[-1]["t0"] for run in runs])
    ends = t0 + store.spec.horizon
    return sum(
        int(((reads[train, None] <= ends[test]) & (t0[test] <= ends[train, None])).sum())
        for train, test in splits
    )


def test_no_training_sequence_reads_a_test_period(store):
    train, length = store.training_set(), 3 if store.spec.sampling.every == 10 * S else 10
    found, runs = train.sequences(length), naive_sequences(store, train, length)
    for splitter in (found.cv(4), found.cv(5, 2), found.cv(3, walk_forward=True)):
        assert leaks(store, runs, splitter.split(found.X, found.y)) == 0
    assert leaks(store, runs, found.cv(3, 1, adapt_to="count")) == 0
    assert leaks(store, runs, [found.purged_tail()]) == 0
    if length == 10:  # The few rare sequences are far apart as it is.
        assert leaks(store, runs, replace(found, span=0).cv(5, 2)) > 0
    with pytest.raises(sg.InputError, match="shorter than the sequences'"):
        found.cv(4, embargo="4s")


@pytest.mark.parametrize("sampling", [{"every": "1s"}, {"ticks": 2}])
def test_a_night_ends_a_sequence(path, sampling):
    hours = {"timezone": "UTC", "open": "13:00", "close": "13:01"}
    ticks = steady(0, 60) + steady(86_400, 86_460)
    train = make_store(path, ticks, BASE | {"sampling": sampling, "hours": hours}).training_set()
    found = train.sequences(10)
    assert len(found) == len(train) - 2 * 9
    assert found.span == 9 * S


def test_daily_sequences_cross_weekends(path):
    days = [n for n in range(40) if (n + 2) % 7 < 5]
    ticks = [{"time": START + n * 86_400 * S, "symbol": "X", "price": 100.0 + n % 3} for n in days]
    spec = {
        "price": "trade",
        "hours": {"timezone": "UTC", "open": "09:00", "close": "16:00", "whole_days": True},
        "sampling": {"ticks": 1},
        "label": {"horizon": "1d", "max_gap": "2d"},
        "features": {"momentum": {"kind": "momentum", "window": "1d"}},
    }
    train = make_store(path, ticks, spec).training_set()
    found = train.sequences(10)
    assert (len(found), found.span) == (len(train) - 9, 9 * 86_400 * S)


def test_memory_does_not_grow_with_length(path):
    train = make_store(path, steady(0, 4000), SPECS["time"]).training_set()
    train.sequences(2)
    peaks = []
    for length in (2, 1000):
        tracemalloc.start()
        found = train.sequences(length)
        assert np.shares_memory(found.X[0], found.X[1]) and found.X[:, -1].shape == (len(found), 3)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    assert len(pickle.dumps(found.X)) < 40 * len(train)


def test_it_is_indexed_as_an_array_is(path):
    X = (
        make_store(path, steady(0, 20) + steady(30, 50), SPECS["time"])
        .training_set()
        .sequences(4)
        .X
    )
    whole, at = np.array(list(X)), np.s_
    mask = np.arange(len(X)) % 3 == 0
    for key in (
        *(-1, [3, 1], mask, at[2:9:3], at[...], at[:0], at[:, -1], at[..., 1], at[..., 1, 2]),
        *(at[1, 2, 0], at[:, :, [0, 2]], at[[0, 1], [2, 3]], at[[4, 2], ...], at[mask, 1:, 0]),
    ):
        assert np.array_equal(X[key], whole[key], equal_nan=True), key
    with pytest.raises(IndexError):
        X[len(X)]
    with pytest.raises(ValueError, match="read-only"):
        X[0][0, 0] = 1


def test_bad_lengths_and_a_replaced_store_are_refused(path):
    train = make_store(path, steady(0, 30), SPECS["time"]).training_set()
    for length in (0, -1, 2.0, "10", True, None):
        with pytest.raises(sg.InputError, match="whole number"):
            train.sequences(length)
    with pytest.raises(sg.InputError, match=f"longest run .* has {len(train)}"):
        train.sequences(10**30)
    shutil.rmtree(path)
    make_store(path, steady(0, 30), SPEC)
    with pytest.raises(sg.InputError, match="no longer the store"):
        train.sequences(2)
