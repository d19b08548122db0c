"""Seeded specs of every kind, and ticks with every kind of dirt, for the checks to agree on."""

import itertools
import random
from contextlib import closing

from bare_engine import in_layout
from support import ALL_FEATURES, START, S

import streamguard as sg
from streamguard.guard.admission import LIVE
from streamguard.guard.guard import open_ingress

DAY = 86_400 * S
SESSION = 120 * S
_SHORT_DAYS = {"timezone": "UTC", "open": "13:00", "close": "13:02"}
CHOICES = {
    "sampler": [{"every": "500ms"}, {"ticks": 2}, {"cusum_bps": 3.0}],
    "hours": ["none", "intraday", "overnight", "whole_days"],
    "price": ["mid", "trade"],
    "barrier": [
        {},
        {"take_profit_bps": 4.0, "stop_loss_bps": 3.0},
        {"take_profit_vol": 1.5, "stop_loss_vol": 1.0, "volatility": "volatility"},
    ],
    "delay": ["0s", "750ms"],
    "cleaning": [False, True, {"updates": 5, "max_age": "2s", "max_ignored": "1s"}],
}
COMBINATIONS = [dict(zip(CHOICES, c, strict=True)) for c in itertools.product(*CHOICES.values())]
_OF_TRADES = ("momentum", "volatility", "flow", "vwap", "count", "since_gap")


def spec_of(sampler, hours, price, barrier, delay, cleaning):
    horizon = "1d" if hours in ("overnight", "whole_days") else "4s"
    # A label of a day would nearly always meet a silence.
    max_gap = {"overnight": "30s", "whole_days": "1d"}.get(hours, "8s")
    if hours == "whole_days" and "every" in sampler:
        sampler = {"every": "1h"}
    spec = {
        "price": price,
        "cleaning": cleaning,
        "sampling": sampler,
        "label": {"horizon": horizon, "max_gap": max_gap, "entry_delay": delay} | barrier,
        "features": {k: f for k, f in ALL_FEATURES.items() if price == "mid" or k in _OF_TRADES},
        "walk_forward": {"every": "1m" if horizon == "4s" else "1d"},
    }
    if hours != "none":
        spec["hours"] = _SHORT_DAYS | {"whole_days": hours == "whole_days"}
    return spec


def dirty_store(path, seed, settings, symbols="ABCD", count=500):
    """Fed as if live, with a restart. The symbols differ in dirt, so some have clean spells."""
    rng, market = random.Random(seed), (settings["hours"] != "none", settings["price"] == "trade")
    feeds = [
        [tick | {"symbol": symbol} for tick in Market(rng, *market).ticks(count, dirt)]
        for symbol, dirt in zip(symbols, itertools.cycle([0.15, 0.05, 0.01, 0.3]))
    ]
    for half in (slice(count // 2), slice(count // 2, None)):
        with closing(open_ingress(path, sg.Spec.from_dict(spec_of(**settings)))) as ingress:
            ingress.admit(in_layout([tick for feed in feeds for tick in feed[half]]), LIVE)
    return sg.open(path)


class Market:
    def __init__(self, rng, has_nights, by_trades):
        self.rng, self.has_nights, self.trade_share = rng, has_nights, 0.9 if by_trades else 0.25
        self.now, self.cents = START + rng.randrange(-4, 400) * S // 4, 10_000

    def ticks(self, count, dirt):
        kinds = [self.late, self.loss, self.silence, self.invalid, self.spike, self.stub]
        kinds += [self.spike, self.run, self.jump, self.prints, self.split]
        ticks = []
        while len(ticks) < count:
            ticks += self.rng.choice(kinds)() if self.rng.random() < dirt else [self.tick()]
        return ticks

    def advance(self):
        rng = self.rng
        steps = [0, 0, 1, S // 20, S // 10, S // 4 - self.now % (S // 4), S // 2, rng.randrange(S)]
        self.now += rng.choice(steps)
        if self.has_nights and 3 * S < (self.now - START) % DAY - SESSION < DAY // 2:
            days = (self.now - START) // DAY + 1
            self.now = START + (days + 2 * (days % 7 == 3)) * DAY - rng.randrange(3) * S
        elif self.has_nights and rng.random() < 0.1:
            self.now += 3 * S  # so that there are several days
        return self.now

    def tick(self, off=1.0, trade=None):
        rng, time = self.rng, self.advance()
        self.cents += rng.choice([-2, -1, 0, 0, 1, 2])
        cents = round(self.cents * off)
        if rng.random() < self.trade_share if trade is None else trade:
            size, side = rng.choice([None, 0.0, 0.1, 1.0, 3.0]), rng.choice([None, 1, -1])
            return {"time": time, "price": cents / 100, "size": size, "side": side}
        quote = {"time": time, "bid": cents / 100, "ask": (cents + rng.choice([0, 1, 1, 2])) / 100}
        sizes = {key: rng.choice([0.0, 0.3, 1.0, 2.0]) for key in ("bid_size", "ask_size")}
        return quote | (sizes if rng.random() < 0.9 else {})

    def late(self):
        tick = self.tick(self.rng.choice([1, 1, 1.01]))
        shifts = [-S // 4, -S // 2, -S, -2 * S, 3 * S if "price" in tick else -1]
        return [tick | {"time": tick["time"] + self.rng.choice(shifts)}]

    def loss(self):
        lost = {"time": self.now, "loss": True}
        late_factor = {"time": self.now - self.rng.choice([0, 1, S]), "factor": 0.999}
        return [self.rng.choice([lost, late_factor, self.tick() | {"time": 2 * START}])]

    def silence(self):
        self.now += self.rng.choice([3, 5, 8, 9]) * S
        return []

    def invalid(self):
        ticks = [self.tick() for _ in range(self.rng.choice([1, 1, 15]))]
        return [t | ({"price": -1.0} if "price" in t else {"bid": t["ask"] + 1}) for t in ticks]

    def spike(self):
        return [self.tick(self.rng.choice([1.002, 0.997, 1.01, 0.9, 10]))]

    def stub(self):
        quotes = [self.tick(trade=False) for _ in range(self.rng.choice([1, 1, 12]))]
        stubs = [{"bid": 0.01, "ask": 199_999.99}, {"bid": self.cents * 0.0098}]
        return [quote | self.rng.choice(stubs) for quote in quotes]

    def run(self):
        offs = self.rng.choice([[1.01], [1.01, 0.99], [1.01, 1.004, 1.005], [1.02, 0.98, 2.5]])
        return [self.tick(self.rng.choice(offs)) for _ in range(self.rng.randrange(2, 15))]

    def jump(self):
        self.cents = round(self.cents * self.rng.choice([1.004, 1.02, 0.98]))
        return []

    def prints(self):
        offs = [1.001, 1.0025, 1.004, 1.0055, 1.01, 0.1]
        return [self.tick(self.rng.choice(offs), True) for _ in range(self.rng.randrange(1, 6))]

    def split(self):
        factor = self.rng.choice([0.25, 0.5, 0.99] if self.cents > 8_000 else [2.0, 3.0])
        self.cents = round(self.cents * factor)
        self.now += 1
        given = self.rng.choice([factor, factor, factor, 1.0, None])
        return [] if given is None else [{"time": self.now, "factor": given}]
