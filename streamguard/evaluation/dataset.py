"""The rows to evaluate on, whether they came from a store or from a user's table."""

from dataclasses import dataclass, field

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.errors import InputError
from streamguard.evaluation.outliers import tamed
from streamguard.spec.spec import Weights
from streamguard.validation.weights import sample_weights

IN_BPS = 1e4
FEWEST_ROWS = 100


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
    label: Array
    labelled: Array  # False for a row that is traded, but not learned from or scored
    ended: Array  # True for those of them whose symbol ended
    left_out: Array  # True for those of them that a table lacks, though its store has their label
    blind: Array  # True for those of them whose features are not known
    embargo: int
    walk_forward_embargo: int
    train_window: int | None = None
    weights: Weights = field(default_factory=Weights)
    row_weights: Array | None = None  # in place of the scheme: attribution, or a table's own
    spec_sha256: str | None = None
    has_hours: bool = False
    dropped_rows: int = 0
    untraded_rows: int = 0  # of an audit's output, which a table without a store lacks
    wrong_returns: int | None = None  # of a table, by its store's prices
    is_pandas: bool = False
    audit_assumptions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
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

    @property
    def censored(self) -> Array:
        return np.asarray(~(self.labelled | self.ended | self.left_out))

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
        weights = sample_weights(
            self.t0[rows],
            self.t1[rows],
            symbol=self.symbol[rows],
            weight=self.weights.scheme if self.row_weights is None else "equal",
            decay=self.weights.decay,
            oldest=self.weights.oldest,
            half_life=self.weights.half_life and int(self.weights.half_life),
        )
        if self.row_weights is not None and self.row_weights[rows].any():
            weights = weights * tamed(self.row_weights[rows])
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
