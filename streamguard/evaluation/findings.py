"""What an evaluation found. Edges and costs are in basis points, and None is "not known"."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["deploy", "fix", "shelve"]


class Estimate(Struct, frozen=True):
    """A value and its 95% interval, which too little data leaves out."""

    value: float
    low: float | None
    high: float | None

    def is_above(self, level: float) -> bool:
        return self.low is not None and self.low > level

    def is_below(self, level: float) -> bool:
        return self.high is not None and self.high < level

    def text(self, style: str) -> str:
        ends = "" if self.low is None else f" [{self.low:{style}}, {self.high:{style}}]"
        return f"{self.value:{style}}{ends}"


class Proof(Struct, frozen=True):
    status: Literal["store", "audited", "unproven", "leaks"]
    detail: str


class Sample(Struct, frozen=True):
    rows: int  # with a label
    effective_sample_size: float
    censored_rows: int
    dropped_rows: int
    flat_share: float
    symbols: int
    start: str
    end: str
    embargo: str
    test_rows: int  # this and the next three are of walk-forward
    test_effective_sample_size: float
    test_days: int
    blocks: int
    autocorrelation: list[float]  # of the returns, at each of `lags`
    lags: list[int]  # in samples of one symbol


class SchemeScore(Struct, frozen=True):
    """Only walk-forward has intervals: where training follows testing, they prove too narrow."""

    title: str
    valid: bool
    fits: int
    auc: Estimate  # the mean over the paths
    net_bps: Estimate | None
    path_auc: list[float]
    path_net_bps: list[float | None]


class Capacity(Struct, frozen=True):
    median_quoted_size: float  # on the side that each entry took
    size_that_fits: float  # within the quote on nine entries in ten
    trade_size: float | None
    share_over_quote: float | None


class Edge(Struct, frozen=True):
    """Walk-forward, for each round trip."""

    round_trips: int
    round_trips_per_day: float
    gross_bps: Estimate
    cost_bps: float
    net_bps: Estimate
    beyond_drift_bps: Estimate  # gross, less each side's share of the mean return of all test rows
    break_even_cost_bps: float
    later_half_net_bps: float
    caught_by_gaps: int
    caught_by_gaps_net_bps: float  # in total
    capacity: Capacity | None


class Daily(Struct, frozen=True):
    """Walk-forward net P&L, in basis points of one position, by the day of entry."""

    days: list[str]
    net_bps: list[float]
    mean: float
    deviation: float
    worst: float
    fifth_percentile: float
    median: float
    best: float
    losing_share: float
    max_drawdown: float


class SelectionBias(Struct, frozen=True):
    """The Sharpe ratios are of the net P&L in each block."""

    trials: int
    trials_logged: bool
    sharpe: float | None = None
    probabilistic_sharpe: float | None = None
    deflated_sharpe: float | None = None
    minimum_track_record_days: float | None = None
    pbo: float | None = None
    probability_of_loss: float | None = None
    pbo_variants: int = 0


class FeatureScore(Struct, frozen=True):
    """Importance is the AUC lost when the feature is shuffled among test rows."""

    name: str
    proof: Proof
    importance: float | None
    importance_by_fold: list[float]
    shuffled_importance: float
    only_under_shuffling: bool


class Findings(Struct, frozen=True, kw_only=True):
    source: str
    model: str
    cost_basis: str
    sample: Sample
    schemes: dict[str, SchemeScore]
    leakage_gap: float  # shuffled less walk-forward AUC
    edge: Edge | None  # None if the model never traded
    daily: Daily
    selection: SelectionBias
    features: list[FeatureScore]  # the most important first
    rank_agreement: float | None
    notes: list[str]


class Check(Struct, frozen=True):
    rule: str
    passed: bool
    finding: str
    remedy: str  # what would pass it


class Decision(Struct, frozen=True):
    verdict: Verdict
    headline: str
    reasons: list[str]
    conditions: list[str]
    checks: list[Check]
