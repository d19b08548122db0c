"""From out-of-sample predictions to the figures that the verdict reads."""

import math
from itertools import combinations

import numpy as np
from scipy.stats import rankdata

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.core.times import format_duration, format_time
from streamguard.evaluation import overfitting
from streamguard.evaluation.block_bootstrap import FEWEST_BLOCKS, Blocks
from streamguard.evaluation.dataset import Dataset
from streamguard.evaluation.findings import (
    FeatureScore,
    Proof,
    Sample,
    SelectionBias,
)
from streamguard.validation.embargo import suggest_embargo

_MOST_LAGS = 60
_NOTABLE_IMPORTANCE = 0.005


def sample(data: Dataset, uniqueness: Array, tested: Array, blocks: Blocks) -> Sample:
    """`uniqueness` is 0 for censored rows."""
    rows = np.flatnonzero(data.labelled)
    lags, correlation = _autocorrelation(data, rows)
    return Sample(
        rows=len(rows),
        effective_sample_size=float(uniqueness.sum()),
        censored_rows=int(data.censored.sum()),
        ended_rows=int(data.ended.sum()),
        left_out_rows=int(data.left_out.sum()),
        dropped_rows=data.dropped_rows,
        flat_share=float((data.label[rows] == 0).mean()),
        symbols=len(data.symbol_names),
        start=format_time(data.wall_time[0]),
        end=format_time(data.wall_time[-1]),
        embargo=format_duration(data.embargo),
        test_rows=int(data.labelled[tested].sum()),
        test_effective_sample_size=float(uniqueness[tested].sum()),
        test_days=len(np.unique(data.day[tested])),
        blocks=blocks.count,
        autocorrelation=correlation,
        lags=lags,
    )


def _autocorrelation(data: Dataset, rows: Array) -> tuple[list[int], list[float]]:
    """Out to three times the lag at which it dies, which shows the overlap and what follows it."""
    try:
        advice = suggest_embargo({"ret": data.ret}, data.t0, train=rows, symbol=data.symbol)
    except InputError:  # No symbol has enough rows.
        return [], []
    correlation = advice.features["ret"].autocorrelation
    reach = max(10, 3 * int(np.argmax(np.append(correlation, 0) <= 0.1)))
    lags = np.arange(1, min(reach + 1, len(correlation)), -(-reach // _MOST_LAGS))
    lags = lags[np.isfinite(correlation[lags])]
    return lags.tolist(), np.clip(correlation[lags], -1, 1).tolist()


def chance(
    by_block: list[Array], days: int | None, trials: int, logged: bool, rivals: Array
) -> SelectionBias:
    """`by_block` has the P&L under each pricing, and `rivals` holds periods by variants."""
    figures: dict[str, float | None] = {}
    count, (main, *others) = len(by_block[0]), map(_sharpe_and_shape, by_block)
    if main is not None:
        sharpe, *shape = main
        needed = overfitting.minimum_track_record(*main) * (days or math.inf) / count
        figures = {
            "sharpe": sharpe,
            "probabilistic_sharpe": overfitting.probabilistic_sharpe_ratio(sharpe, count, *shape),
            "minimum_track_record_days": needed if math.isfinite(needed) else None,
        }
    for name, own in zip(
        ("deflated_sharpe", "other_deflated_sharpe"), (main, *others), strict=False
    ):
        if own is not None:
            figures[name] = overfitting.deflated_sharpe_ratio(
                own[0], count, *own[1:], trials=trials
            )
    # CSCV's blocks must be no shorter than the bootstrap's.
    blocks = min(16, count, len(rivals) // 2) // 2 * 2
    if rivals.shape[1] > 1 and blocks >= 4:
        found = overfitting.cscv(rivals, blocks)
        figures |= {"pbo": found.pbo, "probability_of_loss": found.probability_of_loss}
    return SelectionBias(trials, logged, pbo_variants=rivals.shape[1], **figures)


def _sharpe_and_shape(by_block: Array) -> tuple[float, float, float] | None:
    centred = by_block - by_block.mean()
    if len(by_block) < FEWEST_BLOCKS or not centred.any():
        return None
    sharpe, scaled = by_block.mean() / by_block.std(ddof=1), centred / centred.std()
    return float(sharpe), float((scaled**3).mean()), float((scaled**4).mean())


def features(proofs: dict[str, Proof], purged: Array, shuffled: Array) -> list[FeatureScore]:
    """Both arrays are folds by features, and `purged` may have no folds."""
    scores = []
    for (name, proof), honest, leaky in zip(proofs.items(), purged.T, shuffled.T, strict=True):
        importance, inflated = float(honest.mean()) if len(honest) else None, float(leaky.mean())
        artefact = (
            importance is not None
            and inflated > max(_NOTABLE_IMPORTANCE, 2 * _standard_error(leaky))
            and importance < min(inflated / 2, max(2 * _standard_error(honest), inflated / 4))
        )
        scores.append(FeatureScore(name, proof, importance, honest.tolist(), inflated, artefact))
    return sorted(scores, key=lambda f: (-(f.importance or 0), -f.shuffled_importance))


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))


def rank_agreement(importance: Array) -> float | None:
    """Spearman's correlation of the features' importance, averaged over pairs of folds."""
    ranks = [rankdata(fold) for fold in importance if np.ptp(fold) > 0]
    pairs = [np.corrcoef(one, other)[0, 1] for one, other in combinations(ranks, 2)]
    return float(np.mean(pairs)) if pairs else None
