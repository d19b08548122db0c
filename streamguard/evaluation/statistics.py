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
from streamguard.evaluation.dataset import IN_BPS, Dataset
from streamguard.evaluation.findings import (
    Capacity,
    Daily,
    Edge,
    FeatureScore,
    Proof,
    Sample,
    SelectionBias,
)
from streamguard.evaluation.trading import RoundTrips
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
        censored_rows=len(data) - len(rows),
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


def edge(
    data: Dataset, trades: RoundTrips, first_row: int, blocks: Blocks, days: int, size: float | None
) -> Edge | None:
    """`blocks` begin at `first_row`."""
    count, net = len(trades.rows), trades.net
    if count == 0:
        return None
    gross, caught = blocks.mean(trades.rows - first_row, trades.gross), ~data.labelled[trades.rows]
    drift = data.ret[first_row:].mean() * IN_BPS
    return Edge(
        round_trips=count,
        round_trips_per_day=count / days,
        gross_bps=gross,
        cost_bps=float(trades.cost.mean()),
        net_bps=blocks.mean(trades.rows - first_row, net),
        beyond_drift_bps=blocks.mean(trades.rows - first_row, trades.gross - trades.side * drift),
        break_even_cost_bps=max(gross.value, 0.0),
        later_half_net_bps=float(net[count // 2 :].mean()),
        caught_by_gaps=int(caught.sum()),
        caught_by_gaps_net_bps=float(net[caught].sum()),
        capacity=_capacity(data, trades, size),
    )


def _capacity(data: Dataset, trades: RoundTrips, size: float | None) -> Capacity | None:
    if data.quotes is None:
        return None
    offered, bid = data.quotes.ask_size[trades.rows], data.quotes.bid_size[trades.rows]
    quoted = np.where(trades.side > 0, offered, bid)
    if not len(quoted := quoted[np.isfinite(quoted)]):
        return None
    fits, median = np.quantile(quoted, [0.1, 0.5], method="lower").tolist()
    return Capacity(median, fits, size, None if size is None else float((quoted < size).mean()))


def daily(data: Dataset, trades: RoundTrips, tested: Array) -> Daily:
    days = np.unique(data.day[tested])
    net = np.bincount(np.searchsorted(days, data.day[trades.rows]), trades.net, len(days))
    total = np.append(0, np.cumsum(net))
    worst, fifth, median, best = np.quantile(net, [0, 0.05, 0.5, 1]).tolist()
    return Daily(
        days=days.astype("M8[D]").astype(str).tolist(),
        net_bps=net.astype(float).tolist(),
        mean=float(net.mean()),
        deviation=float(net.std(ddof=len(net) > 1)),
        worst=worst,
        fifth_percentile=fifth,
        median=median,
        best=best,
        losing_share=float((net < 0).mean()),
        max_drawdown=float((np.maximum.accumulate(total) - total).max()),
    )


def chance(by_block: Array, days: int, trials: int, logged: bool, rivals: Array) -> SelectionBias:
    """`rivals` holds periods by variants."""
    figures: dict[str, float | None] = {}
    count, centred = len(by_block), by_block - by_block.mean()
    if count >= FEWEST_BLOCKS and centred.any():
        sharpe, scaled = float(by_block.mean() / by_block.std(ddof=1)), centred / centred.std()
        shape = float((scaled**3).mean()), float((scaled**4).mean())
        needed = overfitting.minimum_track_record(sharpe, *shape) * days / count
        figures = {
            "sharpe": sharpe,
            "probabilistic_sharpe": overfitting.probabilistic_sharpe_ratio(sharpe, count, *shape),
            "deflated_sharpe": overfitting.deflated_sharpe_ratio(
                sharpe, count, *shape, trials=trials
            ),
            "minimum_track_record_days": needed if math.isfinite(needed) else None,
        }
    # CSCV's blocks must be no shorter than the bootstrap's.
    blocks = min(16, count, len(rivals) // 2) // 2 * 2
    if rivals.shape[1] > 1 and blocks >= 4:
        found = overfitting.cscv(rivals, blocks)
        figures |= {"pbo": found.pbo, "probability_of_loss": found.probability_of_loss}
    return SelectionBias(trials, logged, pbo_variants=rivals.shape[1], **figures)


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
