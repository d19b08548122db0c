"""The rows to evaluate on, whether they came from a store or from a user's table."""

from dataclasses import dataclass, field

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.spec.spec import Weights
from streamguard.validation.weights import sample_weights

IN_BPS = 1e4
FEWEST_ROWS = 100
_FLAT = 1e-12


@dataclass
class Quotes:
    """What the market showed when each row's position opened and closed."""

    entry_spread_bps: Array
    exit_spread_bps: Array
    bid_size: Array  # at entry; NaN where it is not known
    ask_size: Array


@dataclass
class Dataset:
    """In order of `t0`. `t0`, `t1` and `ends` are on the trading clock, if there is one."""

    name: str
    feature_names: list[str]
    X: Array
    wall_time: Array  # of t0
    day: Array  # of t0, in days since 1970
    t0: Array
    t1: Array  # when the position is closed
    ends: Array  # how far the label could have reached, which is what a purge goes by
    symbol: Array  # positions in `symbol_names`
    symbol_names: list[str]
    ret: Array
    labelled: Array  # False for a censored row, which is traded, but not learned from or scored
    quotes: Quotes | None
    embargo: int
    walk_forward_embargo: int
    train_window: int | None = None
    weights: Weights = field(default_factory=Weights)
    attribution: Array | None = None
    spec_sha256: str | None = None
    dropped_rows: int = 0
    is_pandas: bool = False
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.label = (np.sign(self.ret) * (np.abs(self.ret) > _FLAT)).astype(np.int8)
        labels = self.label[self.labelled]
        require_enough_rows(len(labels))
        if labels.min() == labels.max():
            kind = ("down", "flat", "up")[labels[0] + 1]
            raise InputError(
                f"all {len(labels):,} labels are {kind}, so there is nothing to tell apart. Use a "
                "longer horizon or more data"
            )
        self._keep_varying_features()

    def __len__(self) -> int:
        return len(self.t0)

    def _keep_varying_features(self) -> None:
        missing = ~np.isfinite(self.X)
        if missing.any():
            self.X = np.where(missing, np.nan, self.X)
        some_missing = missing.any(axis=0)
        # Whether a value is missing can itself be a signal.
        varies = (np.fmin.reduce(self.X) < np.fmax.reduce(self.X)) | (
            some_missing & ~missing.all(axis=0)
        )
        if not varies.any():
            raise InputError(
                "no feature varies, so there is nothing to learn from. The features are: "
                f"{listed(self.feature_names) or 'none'}"
            )
        names = np.array(self.feature_names, object)
        if not varies.all():
            self.notes.append(f"Left out as constant or empty: {listed(list(names[~varies]))}.")
        if (partial := some_missing & varies).any():
            self.notes.append(
                f"Missing or infinite values in {listed(list(names[partial]))}. Those rows are "
                "kept. An estimator that cannot take them gets the training set's median."
            )
        self.feature_names = list(names[varies])
        self.X = np.ascontiguousarray(self.X[:, varies])

    def weights_within(self, rows: Array) -> Array:
        """Training weights from these rows alone, so that no test label shapes them."""
        by_attribution = self.weights.scheme == "attribution"
        weights = sample_weights(
            self.t0[rows],
            self.t1[rows],
            symbol=self.symbol[rows],
            weight="equal" if by_attribution else self.weights.scheme,
            decay=self.weights.decay,
            oldest=self.weights.oldest,
            half_life=self.weights.half_life and int(self.weights.half_life),
        )
        if by_attribution and self.attribution is not None and self.attribution[rows].any():
            weights = weights * self.attribution[rows]
        return np.asarray(weights / weights.mean())


def require_enough_rows(count: int) -> None:
    if count < FEWEST_ROWS:
        raise InputError(
            f"too little data: {count:,} labelled rows, and an evaluation needs at least "
            f"{FEWEST_ROWS}. A verdict usually needs thousands"
        )


def listed(names: list[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
