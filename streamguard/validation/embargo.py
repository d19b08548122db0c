"""Sizing the embargo from how long each feature remembers its past."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamguard.core.arrow import Array, rows_by_code
from streamguard.core.errors import InputError
from streamguard.core.times import Duration
from streamguard.validation import inputs

FEWEST_ROWS = 20


@dataclass(frozen=True)
class FeatureMemory:
    """`half_life` and `memory` are in the unit of an embargo, and None if they were not reached."""

    autocorrelation: Array  # by lag in samples, from 0. Empty for a constant feature.
    half_life: int | None  # until the autocorrelation is down to 0.5
    memory: int | None  # until it is down to the threshold


@dataclass(frozen=True, repr=False)
class EmbargoAdvice:
    embargo: int  # a Duration, if the times are datetimes
    features: dict[str, FeatureMemory]
    persistent: list[str]  # The embargo does not clear these; it is then only a lower bound.

    def __repr__(self) -> str:
        lines = [f"suggested embargo: {'at least ' if self.persistent else ''}{self.embargo!r}"]
        for name, feature in self.features.items():
            facts = f"half-life {feature.half_life!r}, memory {feature.memory!r}"
            if name in self.persistent:
                facts = "still correlated at the longest lag; difference it, or walk forward"
            lines.append(f"  {name!r}: {facts if len(feature.autocorrelation) else 'constant'}")
        return "\n".join(lines)


@dataclass(frozen=True)
class _Series:
    """One symbol's distinct t0. Those with no training row keep their place, as holes."""

    times: Array
    rows: Array  # its training rows
    places: Array  # where each is among the times

    def values(self, feature: Array) -> tuple[Array, Array]:
        """The feature less its mean, 0 in the holes, and where it is known. Ties are averaged."""
        own = feature[self.rows]
        places, own = self.places[np.isfinite(own)], own[np.isfinite(own)]
        counts = np.bincount(places, minlength=len(self.times))
        if len(own) == 0 or own.min() == own.max():
            return np.zeros(len(counts)), np.zeros(len(counts), bool)
        totals = np.bincount(places, own - own.mean(), len(counts))
        return totals / np.maximum(counts, 1), counts > 0

    def spans(self, lag: int) -> Array:
        """The time from each training sample to the one `lag` later."""
        trained = np.zeros(len(self.times), bool)
        trained[self.places] = True
        return (self.times[lag:] - self.times[:-lag])[trained[lag:] & trained[:-lag]]


def _lagged_products(values: Array, lags: int) -> Array:
    lags = min(lags, len(values) - 1)
    size = 1 << (len(values) + lags).bit_length()
    return np.fft.irfft(np.abs(np.fft.rfft(values, size)) ** 2, size)[: lags + 1]


def _autocorrelation(feature: Array, symbols: list[_Series], lags: int) -> Array:
    products, pairs = np.zeros(lags + 1), np.zeros(lags + 1)
    for series in symbols:
        for total, values in zip((products, pairs), series.values(feature), strict=True):
            own = _lagged_products(values.astype(float), lags)
            total[: len(own)] += own
    if products[0] <= 0:
        return np.empty(0)
    covariance = products / np.where(pairs > 0.5, pairs, np.nan)
    return covariance / covariance[0]


def _named_columns(X: Any, names: Any) -> dict[str, Any]:
    if isinstance(X, dict):
        return X
    if hasattr(X, "columns"):
        return {name: X[name] for name in getattr(X, "column_names", X.columns)}
    matrix = np.asarray(X)
    columns = list(matrix.T) if matrix.ndim == 2 else [matrix]
    names = [f"x{n}" for n in range(len(columns))] if names is None else list(names)
    if len(names) != len(columns):
        raise InputError(f"there are {len(names)} names for {len(columns)} features")
    return dict(zip(names, columns, strict=True))


def suggest_embargo(
    X: Any, t0: Any, *, train: Any, symbol: Any = None, names: Any = None, threshold: float = 0.1
) -> EmbargoAdvice:
    """The longest time that a feature takes for its autocorrelation to fall to `threshold`.

    Only the values of the `train` rows are read. Lags count samples within a symbol, up to a
    quarter of them, and each becomes the median time that it spans.
    """
    times = inputs.read_times(t0, "t0")
    count = len(times.values)
    trained = inputs.read_rows(train, "train", count)
    threshold = inputs.read_share(threshold, "threshold")
    codes = inputs.read_symbols(symbol, count)
    symbols = []
    for rows in [np.arange(count)] if codes is None else rows_by_code(codes):
        instants, places = np.unique(times.values[rows], return_inverse=True)
        symbols.append(_Series(instants, rows[trained[rows]], places[trained[rows]]))
    longest = max(np.count_nonzero(np.bincount(series.places)) for series in symbols)
    if longest < FEWEST_ROWS:
        raise InputError(
            f"no symbol has more than {longest} distinct t0 among the training rows, and an "
            f"autocorrelation needs {FEWEST_ROWS}. Use more data"
        )
    lags = int(longest) // 4

    def length(value: int) -> int:
        return Duration(f"{value}ns") if times.dated else value

    def time_of(lag: int) -> int:
        spans = np.concatenate([series.spans(lag) for series in symbols])
        return length(int(np.sort(spans)[len(spans) // 2]) if len(spans) else 0)

    def time_until(correlation: Array, level: float) -> int | None:
        reached = np.flatnonzero(np.abs(correlation) <= level)
        # A positive correlation that jumps past zero has decayed too, unless it alternates.
        crossed = np.flatnonzero(correlation <= level)
        if len(crossed) and crossed[0] > 1:
            reached = crossed
        return time_of(int(reached[0])) if len(reached) else None

    features = {}
    for name, column in _named_columns(X, names).items():
        values = inputs.read_numbers(column, f"the feature {name!r}", count)
        correlation = _autocorrelation(values, symbols, lags)
        features[str(name)] = FeatureMemory(
            correlation, time_until(correlation, 0.5), time_until(correlation, threshold)
        )
    persistent = [n for n, f in features.items() if f.memory is None and len(f.autocorrelation)]
    memories = [f.memory or 0 for f in features.values()] + [time_of(lags) if persistent else 0]
    return EmbargoAdvice(length(int(max(memories))), features, persistent)
