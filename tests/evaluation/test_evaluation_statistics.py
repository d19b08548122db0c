import math
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

import streamguard as sg
from streamguard.evaluation.auc import auc, resampled_auc
from streamguard.evaluation.block_bootstrap import Blocks
from streamguard.evaluation.statistics import rank_agreement


def test_the_reference_values():
    moments, variance = (2.5 / 250**0.5, 1250, -3, 10), 0.5 / 250
    found = [
        sg.expected_max_sharpe(100, variance),
        sg.deflated_sharpe_ratio(*moments, trials=100, variance=variance),
        sg.deflated_sharpe_ratio(*moments, trials=46, variance=variance),
        sg.probabilistic_sharpe_ratio(0.458, 24, -2.448, 10.164),
    ]
    assert found == pytest.approx([0.113172, 0.900397, 0.950502, 0.913361], abs=1e-6)
    record = sg.minimum_track_record(2 / 12**0.5, -0.72, 5.78, benchmark=1 / 12**0.5)
    assert record == pytest.approx(59.8951, abs=1e-4)
    assert sg.minimum_track_record(-0.1) == math.inf
    assert sg.deflated_sharpe_ratio(0.2, 50, trials=1) == sg.probabilistic_sharpe_ratio(0.2, 50)


def brute_force_ranks(returns, blocks):
    def sharpe(rows):
        return [c.mean() / c.std() if c.any() else 0 for c in returns[np.concatenate(rows)].T]

    parts, ranks = np.array_split(np.arange(len(returns)), blocks), []
    for chosen in combinations(range(blocks), blocks // 2):
        best = np.argmax(sharpe([parts[n] for n in chosen]))
        outside = sharpe([part for n, part in enumerate(parts) if n not in chosen])
        ranks.append(rankdata(outside)[best] / (returns.shape[1] + 1))
    return np.array(ranks)


@pytest.mark.parametrize(
    "rows, strategies, blocks", [(64, 7, 8), (53, 4, 6), (9, 3, 2), (45, 300, 4)]
)
def test_pbo_equals_brute_force(rows, strategies, blocks):
    returns = np.random.default_rng(rows).normal(size=(rows, strategies))
    if rows == 64:
        returns[:, 1], returns[:, 2:4] = returns[:, 0], 0  # twins, and two that never trade
    ranks, found = brute_force_ranks(returns, blocks), sg.cscv(returns, blocks)
    assert np.sort(found.logits) == pytest.approx(np.sort(np.log(ranks / (1 - ranks))))
    assert sg.probability_of_backtest_overfitting(returns, blocks) == (ranks <= 0.5).mean()


def test_pbo_tells_skill_from_luck():
    returns = np.random.default_rng(0).normal(size=(320, 20))
    returns -= returns.mean(axis=0)  # What one half gains, the other loses.
    assert sg.cscv(returns)[:2] == (1, 1)
    returns[:, 3] += 1
    assert sg.cscv(returns)[:2] == (0, 0)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: sg.probabilistic_sharpe_ratio(math.nan, 10), "finite"),
        (lambda: sg.probabilistic_sharpe_ratio(1, 1), "at least 2"),
        (lambda: sg.probabilistic_sharpe_ratio(1, 10, 0, 0), "raw kurtosis"),
        (lambda: sg.deflated_sharpe_ratio(1, 10, trials=0), "trials"),
        (lambda: sg.cscv(np.ones((40, 2)), 5), "even"),
        (lambda: sg.cscv(np.ones((40, 1))), "2 or more"),
        (lambda: sg.cscv(np.full((40, 2), np.nan)), "missing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(sg.InputError, match=message):
        call()


@pytest.mark.parametrize("classes", [(-1, 0, 1), (-1, 1), (0, 1), (-1, 0)])
def test_a_resampled_auc_is_that_of_the_copied_rows(classes):
    random = np.random.default_rng(1)
    label, block = random.choice(classes, 300), random.integers(6, size=300)
    score = np.round(label * 0.4 + random.normal(size=300), 1)
    copies = random.multinomial(6, [1 / 6] * 6, 5).astype(float)
    for times, found in zip(copies, resampled_auc(score, label, block, copies), strict=True):
        rows = np.repeat(np.arange(300), times[block].astype(int))
        sides = [roc_auc_score(label[rows] == s, s * score[rows]) for s in classes if s]
        assert found == pytest.approx(np.mean(sides))


def test_knowing_only_that_the_price_will_move_earns_nothing():
    label = np.array([0] * 8 + [1, -1])
    assert auc(np.abs(label) * 1.0, label) == pytest.approx(0.5)


def test_copies_of_a_symbol_do_not_narrow_an_interval():
    t0, values = np.arange(2_000), np.random.default_rng(2).normal(size=2_000)
    one = Blocks(t0, t0 + 5, 0).mean(t0, values)
    ten = Blocks(t0.repeat(10), t0.repeat(10) + 5, 0).mean(np.arange(20_000), values.repeat(10))
    assert (ten.low, ten.high) == pytest.approx((one.low, one.high))
    assert one.high - one.low == pytest.approx(2 * 2 / 2_000**0.5, rel=0.25)


def test_intervals_cover_overlapping_labels_where_rows_taken_as_independent_do_not():
    t0, covered, naive = np.arange(6_000), 0, 0
    blocks = Blocks(t0, t0 + 30, 0)
    for seed in range(200):
        values = np.convolve(np.random.default_rng(seed).normal(size=6_029), np.ones(30), "valid")
        found = blocks.mean(t0, values)
        covered += found.low < 0 < found.high
        naive += abs(values.mean()) < 1.96 * values.std() / 6_000**0.5
    assert covered >= 180 and naive < 100


def test_rank_agreement():
    assert rank_agreement(np.array([[1, 2, 3], [10, 20, 90]])) == pytest.approx(1)
    assert rank_agreement(np.array([[1, 2, 3], [3, 2, 1], [0, 0, 0]])) == pytest.approx(-1)
    assert rank_agreement(np.array([[1], [2]])) is None
