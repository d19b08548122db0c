"""What choosing the best of many trials does to a Sharpe ratio.

These follow Bailey and López de Prado. A Sharpe ratio here is per period, never annualised, and
kurtosis is raw, so 3 for normal returns.
"""

import math
from itertools import combinations
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.validation.groups import whole_number

MOST_CSCV_BLOCKS = 20
_NORMAL = NormalDist()
_CHUNK_VALUES = 50_000  # so that the arrays of a chunk of splits stay in the cache


def finite(value: Any, name: str, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"{name} is {value!r}; it must be a finite number")
    if not least <= float(value) <= most:
        allowed = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name} is {value!r}; it must be {allowed}")
    return float(value)


def _variance_factor(sharpe: float, skew: float, kurtosis: float) -> float:
    sharpe, skew = finite(sharpe, "sharpe"), finite(skew, "skew")
    if finite(kurtosis, "kurtosis") < 1 + skew**2 - 1e-9:
        raise InputError(
            f"no returns have skew {skew:g} and kurtosis {kurtosis:g}. Give the raw kurtosis, "
            "which is 3 for normal returns, and not the excess"
        )
    return max(1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2, 1e-12)


def probabilistic_sharpe_ratio(
    sharpe: float, n_returns: int, skew: float = 0, kurtosis: float = 3, benchmark: float = 0
) -> float:
    """The confidence that the true Sharpe ratio is above `benchmark`."""
    periods = whole_number(n_returns, "n_returns", 2) - 1
    error = math.sqrt(_variance_factor(sharpe, skew, kurtosis) / periods)
    return _NORMAL.cdf((sharpe - finite(benchmark, "benchmark")) / error)


def expected_max_sharpe(trials: int, variance: float) -> float:
    """The best Sharpe ratio to expect from trials with no skill, given their ratios' variance."""
    deviation = math.sqrt(finite(variance, "variance", 0))
    if whole_number(trials, "trials", 1, 10**15) == 1:
        return 0.0
    near, far = (-_NORMAL.inv_cdf(1 / (trials * scale)) for scale in (1, math.e))
    return deviation * ((1 - np.euler_gamma) * near + np.euler_gamma * far)


def deflated_sharpe_ratio(
    sharpe: float,
    n_returns: int,
    skew: float = 0,
    kurtosis: float = 3,
    *,
    trials: int,
    variance: float | None = None,
) -> float:
    """The confidence that the true Sharpe ratio beats the luckiest of `trials` with no skill.

    `variance` is that of the trials' Sharpe ratios. The default is that of independent ones.
    """
    variance = 1 / (whole_number(n_returns, "n_returns", 2) - 1) if variance is None else variance
    luck = expected_max_sharpe(trials, variance)
    return probabilistic_sharpe_ratio(sharpe, n_returns, skew, kurtosis, luck)


def minimum_track_record(
    sharpe: float,
    skew: float = 0,
    kurtosis: float = 3,
    benchmark: float = 0,
    confidence: float = 0.95,
) -> float:
    """How many returns show that the Sharpe ratio beats `benchmark`; infinite if it does not."""
    factor = _variance_factor(sharpe, skew, kurtosis)
    z = _NORMAL.inv_cdf(finite(confidence, "confidence", 0.5, 1 - 1e-12))
    lead = sharpe - finite(benchmark, "benchmark")
    return 1 + factor * (z / lead) * (z / lead) if lead > 0 else math.inf


class Overfitting(NamedTuple):
    pbo: float
    probability_of_loss: float  # that the best in sample loses money out of sample
    logits: Array  # of its rank out of sample, for each split


def probability_of_backtest_overfitting(returns: Any, blocks: int = 16) -> float:
    """How often the strategy with the best Sharpe ratio in sample is at or below the median out
    of sample. `returns` has a row for each period and a column for each strategy."""
    return cscv(returns, blocks).pbo


def cscv(returns: Any, blocks: int = 16) -> Overfitting:
    """Combinatorially symmetric cross-validation: each half of the blocks against the rest."""
    matrix = _read_returns(returns, blocks)
    strategies, centre = matrix.shape[1], matrix.mean(axis=0)
    # Sums over blocks give every split's moments. Centring keeps the variance accurate.
    parts = np.array_split(matrix - centre, blocks)
    sizes = np.array([len(part) for part in parts], float)
    sums = np.array([part.sum(axis=0) for part in parts])
    squares = np.array([(part**2).sum(axis=0) for part in parts])
    noise = 1e-12 * (matrix**2).mean(axis=0) + 1e-300

    def sharpe(chosen: Array) -> Array:
        share = chosen / (chosen @ sizes)[:, None]
        offset = share @ sums
        deviation = np.sqrt(np.maximum(share @ squares - offset**2, noise))
        # Rounded, so that strategies that tie, such as two that never trade, do so exactly.
        return np.asarray(np.round((offset + centre) / deviation, 9))

    # Each half that holds block 0 stands for two splits: itself in sample, and out of it.
    others = np.array(list(combinations(range(1, blocks), blocks // 2 - 1)), np.int64)
    halves = np.zeros((len(others), blocks))
    halves[:, 0] = 1
    np.put_along_axis(halves, others, 1, axis=1)
    ranks, losses = [], 0
    for chunk in np.array_split(
        halves, min(len(halves), 1 + len(halves) * strategies // _CHUNK_VALUES)
    ):
        first, second = sharpe(chunk), sharpe(1 - chunk)
        for inside, outside in ((first, second), (second, first)):
            best = np.take_along_axis(outside, inside.argmax(axis=1)[:, None], axis=1)
            ranks.append(((outside < best).sum(axis=1) + (outside <= best).sum(axis=1) + 1) / 2)
            losses += int((best < 0).sum())
    rank = np.concatenate(ranks)
    logits = np.log(rank / (strategies + 1 - rank))
    return Overfitting(float((logits <= 0).mean()), losses / len(rank), logits)


def _read_returns(returns: Any, blocks: int) -> Array:
    if whole_number(blocks, "blocks", 2, MOST_CSCV_BLOCKS) % 2:
        raise InputError(f"blocks is {blocks}; it must be even")
    try:
        matrix = np.asarray(returns, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"returns must hold numbers: {error}") from None
    if matrix.ndim != 2 or matrix.shape[1] < 2 or len(matrix) < 2 * blocks:
        raise InputError(
            f"returns has the shape {matrix.shape}. It needs a column for each of 2 or more "
            f"strategies, and at least {2 * blocks} rows for {blocks} blocks"
        )
    if not np.isfinite(matrix).all():
        raise InputError(
            "returns has missing or infinite values. Use 0 for a period out of the market"
        )
    return matrix
