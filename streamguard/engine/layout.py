"""The arrays that kernels work on.

Rings have a power-of-two length and are addressed by counters that only grow, so that entry
`n` is at `n & (length - 1)`. A kernel that finds a ring full stops and says so; it never
overwrites.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamguard.core.arrow import Array

Record: TypeAlias = Any  # one element of a structured array

NEVER = np.iinfo(np.int64).min
FOREVER = np.iinfo(np.int64).max
SLACK = 1e-12  # for rounding, wherever a return is compared
BPS = 1e-4


def _record(integers: str, floats: str) -> np.dtype[Any]:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


# The spec as numbers. Zero switches a sampler, a barrier or a multiple off.
RULES = _record(
    """every ticks horizon entry_delay max_gap max_lateness lookback volatility_feature max_open
    max_waiting price_kind close_margin
    cleans is_probe usual_updates max_age confirm_after max_ignored""",
    """cusum_ratio take_profit stop_loss take_profit_vol stop_loss_vol floor
    band band_multiple wide wide_multiple suspect_spread unexplained_factor""",
)
FEATURE = _record("kind window slot", "")  # `slot` is a depth feature's row in Feed.depth

# `clock` is the time of the last accepted quote, and `latest` that of the last valid one, which
# cleaning may have ignored. The fields from there on are those of `cleaning` and `units`.
STATE = _record(
    """clock first_time pending gap_cause lost gap_end next_t0 updates skipped session
    label_entry label_head label_expiry label_tail censored_before concurrency integrated_to alone
    upper_size lower_size mark_head mark_tail next_mark trade_head trade_tail
    latest recent_tail recent_time run_time paused_from ignored_from is_ignoring trade_judged
    adjustment_head adjustment_tail confirmed_at""",
    """pending_bid pending_ask pending_bid_size pending_ask_size bid ask bid_size ask_size
    low high share share_error attribution attribution_error
    standing run_mid last_trade factor drift""",
)
# While a label is open, its last five fields hold the integrals' readings at t0. Once it has
# closed, `alone`, `share` and `attribution` hold their growth over [t0, t1).
LABEL = _record(
    "t0 t1 outcome concurrency alone",
    "entry take_profit stop_loss ret share share_error attribution attribution_error",
)
BARRIER = _record("label", "key")
WAITING_TRADE = _record("time side is_outlier", "price size")
ADJUSTMENT = _record("time", "factor")
RECENT_UPDATE = _record("", "mid width")
# What the kernel finds besides samples and gaps. `number` is a price, a scale or a ratio.
FINDING = _record("kind time", "number size")
OUTLIER, NEW_UNITS, UNEXPLAINED = range(3)
GAP = _record("start end cause lost", "")

# Positions in a row of readings. A sum takes two: its value, then its rounding error.
MID, MICROPRICE_OFFSET, UPDATES = 0, 1, 2
SQUARED_RETURNS, ORDER_FLOW, SIGNED_VOLUME, VOLUME, NOTIONAL = 3, 5, 7, 9, 11
READINGS = 13

# Rows of the two blocks of matured samples. The features follow ATTRIBUTION.
T0, T1, KNOWN_TIME, OUTCOME, CONCURRENCY, LABEL_SIGN = range(6)
RET, UNIQUENESS, EXCLUSIVE_SHARE, ATTRIBUTION, FIRST_FEATURE = range(5)
SAMPLES_WRITTEN, GAPS_WRITTEN, FINDINGS_WRITTEN = range(3)


class Memory(NamedTuple):
    """Everything that the engine remembers about one symbol."""

    state: Array  # one STATE
    readings: Array  # as they stand after the latest update and trade
    cursors: Array  # for each feature, the mark that its window last began at
    depth: Array  # [pending or standing, slot]: the depth features of those two quotes
    labels: Array  # ring of LABEL
    features: Array  # the same ring: a row of features for each label
    upper: Array  # heap of BARRIER
    lower: Array
    mark_times: Array  # ring
    marks: Array  # the same ring: the readings just before that time
    trades: Array  # ring of WAITING_TRADE, in time order
    adjustments: Array  # ring of ADJUSTMENT, in time order: those ahead of the clock
    recent: Array  # ring of RECENT_UPDATE, which never grows


class Feed(NamedTuple):
    """Ticks as columns. The kernel writes `time` and `reason`."""

    kind: Array
    time: Array
    reason: Array
    bid: Array
    ask: Array
    bid_size: Array
    ask_size: Array
    price: Array
    size: Array
    side: Array
    factor: Array
    lost: Array
    depth: Array  # [slot, row]
    sessions: Array  # [session, close or closed time before it]


class Output(NamedTuple):
    written: Array
    integers: Array
    floats: Array
    gaps: Array
    findings: Array


def new_output(samples: int, features: int, others: int) -> Output:
    """With room for that many samples, and for `others` gaps and as many findings."""
    return Output(
        written=np.zeros(3, np.int64),
        integers=np.zeros((LABEL_SIGN + 1, samples), np.int64),
        floats=np.zeros((FIRST_FEATURE + features, samples)),
        gaps=np.zeros(others, GAP),
        findings=np.zeros(others, FINDING),
    )
