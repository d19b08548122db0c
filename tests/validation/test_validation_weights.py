import itertools
import math
import random
from collections import Counter

import naive_validation as naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.stats import chisquare

import streamguard as sg
from streamguard.validation import bootstrap
from streamguard.validation.cells import Cells

TEXTBOOK = {"t0": [0, 2, 4], "t1": [2, 3, 5], "bars": range(6)}


@pytest.mark.parametrize(
    ("t0", "t1", "bars", "expected"),
    [
        ([0, 2, 4], [2, 3, 5], range(6), [5 / 6, 3 / 4, 1]),
        ([0, 3], [4, 5], range(6), [4 / 5, 2 / 3]),
        ([0, 0, 3], [1, 3, 4], range(5), [1 / 2, 5 / 8, 3 / 4]),
        ([0] * 40_000, [3] * 40_000, None, 1 / 40_000),
        ([0] * 40_000, [3] * 40_000, range(4), 1 / 40_000),
        ([7, 7], [7, 9], None, [1 / 2, 3 / 4]),
    ],
)
def test_reference_uniqueness(t0, t1, bars, expected):
    np.testing.assert_allclose(sg.uniqueness(t0, t1, bars), expected, rtol=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_weights_equal_brute_force(seed):
    t0, t1, symbols = naive.random_labels(seed, longest=30)
    rng = random.Random(seed)
    time = sorted([*t1, *(rng.randrange(-30, 110) for _ in range(seed * 4))])
    price = [rng.uniform(90, 110) for _ in time]
    for bars, symbol in itertools.product((None, time), (None, symbols)):
        covered = naive.points(t0, t1, bars, symbol)
        expected = naive.weights(covered)
        for name, values in expected.items():
            assert getattr(sg, name)(t0, t1, bars, symbol=symbol) == pytest.approx(values)
        size = sg.effective_sample_size(t0, t1, bars, symbol=symbol)
        assert size == pytest.approx(sum(expected["uniqueness"]))
        if symbol is None:
            found = sg.return_attribution(t0, t1, price, **{"bars" if bars else "time": time})
            units = range(len(time)) if bars else time
            assert found == pytest.approx(naive.attribution(covered, units, price))


@pytest.mark.parametrize(
    "symbol",
    [
        np.array(list("ABA")),
        pd.Series(list("ABA")),
        pd.Series(list("ABA"), dtype="category"),
        pl.Series(list("ABA")),
        pl.Series(list("ABA"), dtype=pl.Categorical),
        pa.chunked_array([["A"], ["B", "A"]]),
        [7, 3, 7],
    ],
)
def test_symbols_in_any_form(symbol):
    assert sg.uniqueness([0] * 3, [5] * 3, symbol=symbol).tolist() == [0.5, 1, 0.5]


def test_a_millisecond_label_is_exact_after_years():
    years = 3 * 10**17 + 1
    t0 = [0, 0, 0, years, years, years + 1]
    t1 = [years] * 3 + [years + 10**6 + 1] * 3
    assert sg.uniqueness(t0, t1)[5] == pytest.approx(1 / 3, rel=1e-12)


def test_decay():
    assert sg.linear_decay([5, 1, 5], [0.5, 1, 0.5], oldest=0.2) == pytest.approx([1, 0.6, 1])
    assert sg.exponential_decay([10, 0, 20], 10).tolist() == [0.5, 0.25, 1]
    still = {"weight": "attribution", "price": [1.0] * 6}
    assert sg.sample_weights(**TEXTBOOK, **still).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.uniqueness([1], [2], [0, 3]), "row 0, from 1 to 2, covers none of the bars"),
        (lambda: sg.uniqueness([1], [2], [2, 1]), r"bars\[1\] is before bars\[0\]"),
        (lambda: sg.uniqueness([1], [2], symbol=["A", "B"]), "symbol has 2 rows"),
        (lambda: sg.return_attribution([1], [2], [1.0]), "either time or bars"),
        (lambda: sg.sample_weights([1], [2], decay="liner"), "Did you mean 'linear'"),
        (lambda: sg.sample_weights([1], [2], half_life=3), "go together"),
        (lambda: sg.sequential_bootstrap([1], [2], 10**12), "from 0 to 100,000,000"),
        (lambda: sg.triple_barrier([0, 1], [1, np.nan], [1], horizon=1), r"price\[1\] is nan"),
        (lambda: sg.triple_barrier([0, 1], [-1, 2], [1], horizon=1), r"price\[0\] is -1"),
        (lambda: sg.triple_barrier([0, 1], [1], [1], horizon=1), "price has 1 rows, but time"),
        (lambda: sg.triple_barrier([0], [1], [1], horizon=1, stop_loss_bps=-3), "stop_loss_bps"),
        (lambda: sg.triple_barrier([0], [1], [1], horizon=0), "horizon is 0"),
        (lambda: sg.suggest_embargo([1.0] * 9, range(9), train=range(9)), "needs 20"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(sg.InputError, match=message):
        call()


@pytest.mark.parametrize("seed", range(40))
def test_triple_barrier_equals_brute_force(seed):
    rng = random.Random(seed)
    time = list(itertools.accumulate(rng.choices([0, 1, 2, 9], [5, 9, 5, 0.4], k=80)))
    price = [100 + cents / 100 for cents in itertools.accumulate(rng.choices([-1, 0, 1], k=80))]
    t0 = [rng.randrange(-3, time[-1] + 3) for _ in range(5 if seed % 4 == 0 else 90)]
    horizon, max_gap = rng.choice([1, 6, 30]), rng.choice([None, 2, 8])
    upper, lower = [rng.choice([1, 2, 3.5]) for _ in t0], rng.choice([None, 1, 2])
    barriers = {"take_profit_bps": upper, "stop_loss_bps": lower}
    found = sg.triple_barrier(time, price, t0, horizon=horizon, max_gap=max_gap, **barriers)
    for row, start, bps in zip(found.to_pylist(), t0, upper, strict=True):
        outcome, t1, ret = naive.barrier_label(time, price, start, horizon, bps, lower, max_gap)
        assert (row["t0"], row["outcome"], row["t1"], row["ret"]) == (start, outcome, t1, ret)
        assert row["label"] == (None if ret is None else np.sign(ret))


def test_reference_bootstrap_probabilities():
    found = sg.bootstrap_probabilities(**TEXTBOOK, drawn=[1])
    assert found == pytest.approx([5 / 14, 3 / 14, 6 / 14])


@pytest.mark.parametrize(
    ("bars", "symbol", "round_length"),
    [(None, None, 256), ([0, 1, 1, 4, 8, 9], None, 1), (None, list("AABA"), 2)],
)
def test_whole_sequences_of_draws_follow_the_exact_law(bars, symbol, round_length, monkeypatch):
    # Short rounds make these few draws cross from one frozen count to the next.
    monkeypatch.setattr(bootstrap, "_FEWEST_PROPOSALS", round_length)
    t0, t1, runs = [0, 1, 3, 8], [9, 2, 8, 8], 5_000
    covered = naive.points(t0, t1, bars, symbol)
    cells, generator = Cells(t0, t1, bars, symbol), np.random.default_rng(0)
    seen = Counter(tuple(bootstrap.draw(cells, 3, generator).tolist()) for _ in range(runs))
    sequences = list(itertools.product(range(4), repeat=3))
    expected = [
        runs * math.prod(naive.next_draw(covered, rows[:n])[rows[n]] for n in range(3))
        for rows in sequences
    ]
    assert chisquare([seen[rows] for rows in sequences], expected).pvalue > 0.001


def test_a_long_bootstrap_follows_the_exact_law_at_every_draw():
    t0, t1, _ = naive.random_labels(1, count=30, longest=25, span=40)
    covers = np.array(
        [[(None, t) in label for t in range(-20, 50)] for label in naive.points(t0, t1)]
    )
    averaging = covers / covers.sum(axis=1, keepdims=True)
    surplus, variance = 0.0, 0.0
    for seed in range(60):
        draws = sg.sequential_bootstrap(t0, t1, 600, seed=seed)
        chances = (1 / (1 + covers[draws].cumsum(axis=0) - covers[draws])) @ averaging.T
        chances /= chances.sum(axis=1, keepdims=True)
        surplus += np.bincount(draws, minlength=30) - chances.sum(axis=0)
        variance += (chances * (1 - chances)).sum(axis=0)
    assert np.abs(surplus / np.sqrt(variance)).max() < 4


def test_the_bootstrap_is_seeded_and_takes_any_overlap():
    same = {"t0": [0] * 40_000, "t1": [9] * 40_000}
    draws = sg.sequential_bootstrap(**same, seed=1)
    assert len(set(draws.tolist())) / 40_000 == pytest.approx(1 - 1 / math.e, abs=0.01)
    assert (draws == sg.sequential_bootstrap(**same, seed=1)).all()
    assert (draws != sg.sequential_bootstrap(**same, seed=2)).any()
    assert len(sg.sequential_bootstrap(**TEXTBOOK, size=0)) == 0


def test_the_embargo_follows_the_slowest_feature_in_training_rows_only():
    from scipy.signal import lfilter

    rng, count = np.random.default_rng(0), 40_000
    noise = rng.normal(size=(2, count // 2))
    slow = (lfilter([1], [1, -(0.5 ** (1 / 10))], noise) + np.array([[0], [50]])).ravel()
    seconds, symbol = np.tile(np.arange(count // 2) * 2, 2), np.repeat(["A", "B"], count // 2)
    order = rng.permutation(count)
    X = np.column_stack([slow, noise.ravel(), np.ones(count)])[order]
    X[::50, 0] = np.nan
    train = (seconds[order] // 4_000) % 3 != 1
    options = {"train": train, "symbol": symbol[order], "names": ["slow", "noise", "flat"]}
    advice = sg.suggest_embargo(X, seconds[order].astype("M8[s]"), **options)
    assert advice.features["slow"].half_life == pytest.approx(20e9, rel=0.15)
    assert advice.embargo == pytest.approx(20e9 * math.log2(10), rel=0.2)
    assert (advice.features["noise"].memory, advice.persistent) == (2 * 10**9, [])
    X[~train] = 1e6
    again = sg.suggest_embargo(X, seconds[order].astype("M8[s]"), **options)
    assert (again.features["slow"].autocorrelation == advice.features["slow"].autocorrelation).all()
    assert "'flat': constant" in str(again)


def test_autocorrelation_equals_brute_force_and_a_trend_is_called_persistent():
    values = np.arange(80.0) + np.random.default_rng(0).normal(size=80)
    train = [*range(30), *range(40, 80)]
    advice = sg.suggest_embargo({"trend": values}, range(80), train=train)
    centred = values - values[train].mean()
    covariance = [
        np.mean([centred[row] * centred[row + lag] for row in train if row + lag in train])
        for lag in range(18)
    ]
    assert advice.features["trend"].autocorrelation == pytest.approx(covariance / covariance[0])
    assert (advice.persistent, advice.embargo) == (["trend"], 17)
