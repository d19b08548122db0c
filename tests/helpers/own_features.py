"""Custom, other-symbol and external features for tests."""

import random

import numpy as np
from support import (
    SPEC,
    START,
    S,
)

import streamguard as sg


@sg.feature(window="2s")
def swing(mid):
    return mid.max() - mid.min() if len(mid) else np.nan


@sg.feature(window="3s", compile=False)
def age_of_last_trade(t0, trade_time):
    return (t0 - trade_time[-1]) / 1e9 if len(trade_time) else np.nan


@sg.feature(window="2500ms", other="B")
def volume_ahead(trade_size, other_trade_size):
    return trade_size.sum() - other_trade_size.sum()


OF_B = {
    f"b_{name}": SPEC["features"][name] | {"symbol": "B"}
    for name in ("imbalance", "spread", "momentum", "volatility")
}

MIXED = SPEC | {
    "features": {
        "swing": swing,
        "spread": {"kind": "spread"},
        "age": age_of_last_trade,
        "ahead": volume_ahead,
        "funding": {"kind": "external", "max_age": "9s"},
        **OF_B,
    }
}


def value(seconds, number, **more):
    return {"name": "funding", "known_at": START + round(seconds * S), "value": number} | more


def funding(seed, until):
    rng = random.Random(seed)
    times = [-1.0, *sorted(rng.sample(range(until), until // 7)), until + 50]
    return [
        value(t, rng.choice([rng.random(), None]), symbol=rng.choice(["A", "B", None]))
        for t in times
    ]
