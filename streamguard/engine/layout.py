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
    max_waiting price_kind close_margin has_features reads_trades label_reads_features price_levels
    cleans is_probe usual_updates max_age confirm_after max_ignored""",
    """cusum_ratio take_profit stop_loss take_profit_vol stop_loss_vol floor
    band band_multiple wide wide_multiple suspect_spread unexplained_factor""",
)

# `clock` is the time of the last accepted quote, and `latest` that of the last valid one, which
# cleaning may have ignored. The fields from there on are those of `cleaning` and `units`. A sum and
# its error lie apart, since reading both at once just after they are written stalls a processor.
STATE = _record(
    """clock first_time pending gap_cause lost gap_end next_t0 updates skipped session
    label_entry label_head label_expiry label_tail censored_before concurrency integrated_to alone
    label_featured label_armed upper_size lower_size trade_head trade_tail
    latest recent_tail recent_time run_time paused_from ignored_from is_ignoring trade_judged
    adjustment_head adjustment_tail confirmed_at""",
    """pending_bid pending_ask pending_bid_size pending_ask_size pending_scale mid
    share low share_error high attribution standing attribution_error
    run_mid last_trade factor drift""",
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

# What a step of a program has a value for. Each is also a row of times in a block.
UPDATE, TRADE, SAMPLE = range(3)
# A block's other rows of integers: for each update, when the last gap ended; for each trade, how
# many of the block's updates came before it; the bucket of each update and of each trade; and then
# places among the buckets for each sample.
GAP_END, UPDATES_BEFORE, BUCKET, FIRST_PLACE = 3, 4, 5, 7
# The registers that ticks are written to. SCALE is what prices have been divided by.
BID, ASK, BID_SIZE, ASK_SIZE, SCALE, PRICE, SIZE, SIDE, FIRST_LEVEL = range(9)
DEPTH_COLUMNS = ("bid_prices", "ask_prices", "bid_sizes", "ask_sizes")
# What a bucket keeps of its ticks.
TOTAL, HIGHEST, MOMENTS, DECAYED, LATEST = range(5)
# The step of time sampling, and the lengths of a memory's arrays.
PLAN = _record("every levels carried buckets cursors windows", "")
# The first eight fields after `clock` are registers. `start` and `end` are rows of places, `bucket`
# is a row of Memory.buckets, and `slot` is where the step keeps its state.
STEP = _record(
    """op clock out out_2 out_3 x y z v w
    kind stream bucket start end slot window delay half_life""",
    "",
)
# The buckets of updates or of trades. The last one ends at `end`, and the `new_` fields count the
# block that is being taken in.
STREAM = _record("head tail end new_tail new_end", "")
# The buckets from `first` to `split` have suffixes, and those from there to `reached` are in the
# prefix. Its part of Memory.suffixes starts at `offset`.
WINDOW = _record("epoch first split reached offset room wanted", "prefix_1 prefix_2 prefix_3")

# Rows of the two blocks of matured samples. The features follow ATTRIBUTION.
T0, T1, KNOWN_TIME, OUTCOME, CONCURRENCY, LABEL_SIGN = range(6)
RET, UNIQUENESS, EXCLUSIVE_SHARE, ATTRIBUTION, FIRST_FEATURE = range(5)
SAMPLES_WRITTEN, GAPS_WRITTEN, FINDINGS_WRITTEN = range(3)


class Memory(NamedTuple):
    """Everything that the engine remembers about one symbol."""

    state: Array  # one STATE
    labels: Array  # ring of LABEL
    features: Array  # the same ring: a row of features for each label
    upper: Array  # heap of BARRIER
    lower: Array
    trades: Array  # ring of WAITING_TRADE, in time order
    adjustments: Array  # ring of ADJUSTMENT, in time order: those ahead of the clock
    recent: Array  # ring of RECENT_UPDATE, which never grows
    levels: Array  # of the pending quote's book
    carried: Array  # what steps remember of the ticks before a block
    streams: Array  # a STREAM for updates and one for trades
    bucket_times: Array  # [stream, ring]: the time of each bucket's first tick
    buckets: Array  # [row, the same ring]
    cursors: Array  # for each row of places, the last that it found
    windows: Array  # of WINDOW
    suffixes: Array  # [position, part of a summary]


class Program(NamedTuple):
    plan: Array  # one PLAN
    steps: Array  # of STEP, with those for samples last
    cuts: Array  # where buckets end, within one step of time sampling
    outputs: Array  # the register of each column
    days: Array  # [session, its open or the days to add for its date]


class Block(NamedTuple):
    """Ticks and samples that wait for the program. Symbols share one, and leave it empty."""

    counts: Array  # of updates, trades and samples
    integers: Array
    registers: Array
    is_plain_tie: Array  # for each of the next rows of the feed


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
    levels: Array  # [row, level that the program reads]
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
