"""The small integers that stand for words in the engine and on disk.

A word's code is its position. Stores keep the codes, so words may be added only at the end.
"""

KINDS = ("quote", "trade", "loss", "value", "adjustment")
QUOTE, TRADE, LOSS, VALUE, ADJUSTMENT = range(len(KINDS))

# Why a tick was ignored.
REASONS = (
    "",
    "missing",
    "not_finite",
    "not_positive",
    "crossed",
    "negative_size",
    "out_of_range",
    "late",
    "future",
    "backlog",
    "no_quotes",
    "closed",
    "old_period",
    "wide",
    "jump",
    "standby",
    "late",  # behind samples that stopped waiting for its symbol
)
(
    ACCEPTED,
    MISSING,
    NOT_FINITE,
    NOT_POSITIVE,
    CROSSED,
    NEGATIVE_SIZE,
    OUT_OF_RANGE,
    LATE,
    FUTURE,
    BACKLOG,
    NO_QUOTES,
    CLOSED,
    OLD_PERIOD,
    WIDE,
    JUMP,
    STANDBY,
    BEHIND,
) = range(len(REASONS))

OUTCOMES = ("open", "upper", "lower", "horizon", "censored")
OPEN, UPPER, LOWER, HORIZON, CENSORED = range(len(OUTCOMES))

GAP_CAUSES = ("", "silence", "late", "loss", "ignored", "unexplained")
NO_GAP, SILENCE, LATE_QUOTE, LOST_TICKS, IGNORED_QUOTES, UNEXPLAINED_MOVE = range(len(GAP_CAUSES))
