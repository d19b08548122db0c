"""What an evaluation found. Edges and costs are in basis points, and None is "not known"."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["deploy", "fix", "shelve"]
Pricing = Literal["standing", "next", "table"]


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
    status: Literal["store", "custom", "audited", "unproven", "leaks"]
    claim: Literal["proven", "no leak found", "unproven", "leaks"]
    detail: str


class Sample(Struct, frozen=True):
    rows: int  # with a label
    effective_sample_size: float
    censored_rows: int
    ended_rows: int  # of symbols whose quotes ended before the label did
    left_out_rows: int  # of a store or an audit, which its table lacks. They are traded too.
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
    """Walk-forward, for each round trip, under one pricing."""

    pricing: Pricing
    counts: bool  # toward the verdict
    round_trips: int
    round_trips_per_day: float | None  # None from less than a day
    gross_bps: Estimate
    cost_bps: float
    net_bps: Estimate
    beyond_drift_bps: Estimate  # gross, less what each side would earn in its symbol at any time
    break_even_cost_bps: float
    later_half_net_bps: float
    trimmed_net_bps: Estimate  # without the best 1% of the round trips
    trimmed_cost_bps: float
    clearly_loses: bool
    quoted_spread_bps: float | None
    bounce_bps: float | None  # the spread that trade prices show
    beyond_bounce_bps: Estimate | None  # gross, less that
    without_sides: int  # round trips in trade prices whose sides show no spread
    # Without what short positions gained across nights and gaps, in symbols with no adjustment.
    # None if they gained nothing.
    net_while_open_bps: Estimate | None
    caught_by_gaps: int
    caught_by_gaps_net_bps: float  # in total
    in_ended_symbols: int
    in_ended_symbols_net_bps: float  # in total
    assumed_to_lose: int  # since their signals are not known
    over_unexplained_moves: int
    capacity: Capacity | None


class Signals(Struct, frozen=True):
    """Counts of the walk-forward test rows."""

    admitted: int  # by the bar, whether or not a position was free
    covering: int  # expected to cover their cost
    met_no_size: int  # admitted, and an order arrived at a quote with a side of size 0
    min_trade_share: float


class AtLatency(Struct, frozen=True):
    """The walk-forward positions, filled this much after they were decided."""

    latency: str
    net_bps: dict[Pricing, Estimate]


class Subtotal(Struct, frozen=True):
    """The walk-forward positions of one symbol, or of one hour of the day."""

    name: str
    round_trips: int
    net_bps: dict[Pricing, float]  # for each round trip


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
    other_deflated_sharpe: float | None = None  # under the pricing of `other_edge`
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


class Provenance(Struct, frozen=True, kw_only=True):
    """What a reviewer needs to get the same findings."""

    command: str
    estimator: str
    estimator_settings: dict[str, str]
    seed: int
    versions: dict[str, str]
    table_sha256: str | None = None  # of the values that were used
    store: str | None = None
    snapshot: int | None = None
    snapshot_sha256: str | None = None
    spec_sha256: str | None = None
    spec_in_words: list[str] = []


class Findings(Struct, frozen=True, kw_only=True):
    source: str
    model: str
    cost_basis: str
    sample: Sample
    schemes: dict[str, SchemeScore]
    leakage_gap: float  # shuffled less walk-forward AUC
    edge: Edge | None  # None if the model never traded
    other_edge: Edge | None  # of the same positions, under the second pricing if there is one
    signals: Signals
    unused_quotes: bool  # Trades give the price, though the store has quotes.
    latency: str | None  # None for a table without a store
    by_latency: list[AtLatency]
    by_symbol: list[Subtotal]  # from the largest total gain to the largest loss
    by_hour: list[Subtotal]
    daily: Daily | None  # None from less than a day
    selection: SelectionBias
    features: list[FeatureScore]  # the most important first
    rank_agreement: float | None
    notes: list[str]
    provenance: Provenance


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
    assumptions: list[str]  # what was taken on trust
    checks: list[Check]
