"""The rules of splits, weights and labels, spelled out slowly. Nothing here uses streamguard."""

import math
import random
from fractions import Fraction


def random_labels(seed, count=40, longest=12, span=90):
    """Labels of varying length, some of none, with ties, three symbols and shuffled rows."""
    rng = random.Random(seed)
    t0 = [rng.randrange(-20, span - 20) for _ in range(count)]
    t1 = [start + rng.choice([0, 1, 2, rng.randrange(longest)]) for start in t0]
    return t0, t1, [rng.choice("ABC") for _ in t0]


def roles(t0, t1, test, embargo):
    def role(row):
        if row in test:
            return "test"
        if any(t0[row] <= t1[other] and t1[row] >= t0[other] for other in test):
            return "purged"
        if any(t1[other] < t0[row] <= t1[other] + embargo for other in test):
            return "embargoed"
        return "train"

    return [role(row) for row in range(len(t0))]


def forward_roles(t0, t1, test, embargo, window=None):
    start = min(t0[row] for row in test)

    def role(row):
        if row in test:
            return "test"
        if t0[row] > start or (window is not None and t0[row] < start - embargo - window):
            return "unused"
        if t1[row] >= start:
            return "purged"
        return "embargoed" if t1[row] >= start - embargo else "train"

    return [role(row) for row in range(len(t0))]


def groups(t0, count):
    instants = sorted(set(t0))
    dealt = sorted(position % count for position in range(len(instants)))
    return [dealt[instants.index(start)] for start in t0]


def points(t0, t1, bars=None, symbols=None):
    """For each label, the set of (symbol, unit of time or bar) that it covers."""
    covered = []
    for start, end, symbol in zip(t0, t1, symbols or [None] * len(t0), strict=True):
        if bars is None:
            units = range(start, max(end, start + 1))
        else:
            units = [n for n, time in enumerate(bars) if start <= time <= end]
        covered.append({(symbol, unit) for unit in units})
    return covered


def count_at(covered, point):
    return sum(point in label for label in covered)


def weights(covered):
    counts = [[count_at(covered, point) for point in sorted(label)] for label in covered]
    return {
        "concurrency": [own[0] for own in counts],
        "uniqueness": [sum(1 / c for c in own) / len(own) for own in counts],
        "exclusive_share": [own.count(1) / len(own) for own in counts],
    }


def attribution(covered, units, price):
    """`units` has the unit of time, or the bar, of each price."""
    return [
        abs(
            sum(
                math.log(price[n] / price[n - 1]) / count_at(covered, (None, units[n]))
                for n in range(1, len(price))
                if (None, units[n]) in label
            )
        )
        for label in covered
    ]


def next_draw(covered, drawn):
    earlier = [covered[row] for row in drawn]
    appeal = [
        sum(Fraction(1, 1 + count_at(earlier, point)) for point in label) / len(label)
        for label in covered
    ]
    return [float(value / sum(appeal)) for value in appeal]


def barrier_label(time, price, t0, horizon, upper_bps, lower_bps, max_gap):
    """Outcome, t1 and return."""

    def price_before(instant):
        return [p for t, p in zip(time, price, strict=True) if t < instant][-1]

    later = [t for t in time if t >= t0 + horizon]
    if not later:
        return "open", None, None
    if time[0] >= t0:
        return "censored", None, None
    life = [max(t for t in time if t < t0), *(t for t in time if t0 <= t <= later[0])]
    if max_gap and any(life[n] - life[n - 1] > max_gap for n in range(1, len(life))):
        return "censored", None, None
    for t1 in range(t0 + 1, t0 + horizon + 1):
        ret = price_before(t1) / price_before(t0) - 1
        if upper_bps and ret >= upper_bps / 1e4 - 1e-12:
            return "upper", t1, ret
        if lower_bps and ret <= -lower_bps / 1e4 + 1e-12:
            return "lower", t1, ret
    return "horizon", t1, ret
