"""Seeded expressions of every form, and dirty markets with books and external values to run on."""

import heapq
import itertools
import random
from contextlib import closing

import pyarrow as pa
from bare_engine import in_layout
from dirty_markets import SESSION, Market
from naive_expressions import DAY, Hours, Scan
from support import START, S

import streamguard as sg
from streamguard.guard.admission import LIVE
from streamguard.guard.guard import open_ingress
from streamguard.ticks.reader import TickReader

SYMBOLS = ["A", "B'; --$x", "C"]  # The last is no member of a cross-section.
SERIES = ["rate", "it's {{x}}"]
DURATIONS = ["1ns", "250ms", "500ms", "1s", "1750ms", "3s", "6s"]
NUMBERS = ["0", "1", "2", "-1", "0.5", "0.01", "100", "1e-9", "1e200"]
# The market's sessions are at 13:00 UTC, which is 18:30 there.
_ZONE = {"timezone": "Asia/Kolkata", "open": "18:30", "close": "18:32"}
_OPENS = 37 * 1800 * S


class Writer:
    """Writes expressions. Python must find a name on one side of each operator."""

    def __init__(self, rng, has_quotes):
        self.rng, self.has_quotes, self.named = rng, has_quotes, []

    def features(self, count):
        found = {}
        for number in range(count):
            found[f"f{number}"] = self.at_sample(self.rng.randrange(1, 4))
            self.named.append(f"f{number}")
        return found

    def series(self):
        rng = self.rng
        names = ["mid", "mid", "log_return", "volume", "signed_volume", "price", "size", "side"]
        if self.has_quotes:
            quoted = ["bid", "ask", "bid_size", "ask_size", "order_flow"]
            summed = ["bid_depth", "ask_depth", "bid_notional", "ask_notional"]
            names += quoted + [f"{name}[{rng.randrange(1, 4)}]" for name in quoted + summed]
        return rng.choice(names)

    def arithmetic(self, inner):
        rng, x = self.rng, inner()
        y, z = (rng.choice([inner(), inner(), inner(), x, rng.choice(NUMBERS)]) for _ in "yz")
        left, right = rng.sample([x, y], 2)
        return rng.choice(
            [
                *(f"(({left}) {op} ({right}))" for op in "++--**//"),
                f"(({left}) {rng.choice(['<', '<=', '>', '>=', '==', '!='])} ({right}))",
                f"(({x}) ** {rng.choice(['2', '3', '0.5', '-1', '0', f'({y})'])})",
                f"{rng.choice(['abs', 'log', 'sqrt', 'sign', '-'])}({x})",
                f"{rng.choice(['abs', 'log', 'sqrt', 'sign', '-'])}({x})",
                f"{rng.choice(['min', 'max'])}({x}, {y})",
                f"coalesce({x}, {y})",
                f"where({x}, {y}, {rng.choice([z, z, 'null'])})",
            ]
        )

    def at_tick(self, depth):
        draw = self.rng.random()
        if depth <= 0 or draw < 0.2:
            return self.series()
        if draw < 0.45:
            return f"previous({self.at_tick(depth - 1)})"
        return self.arithmetic(lambda: self.at_tick(depth - 1))

    def at_sample(self, depth):
        rng, duration = self.rng, repr(self.rng.choice(DURATIONS))

        def inner():
            return self.at_sample(depth - 1)

        def window():
            x = rng.choice(NUMBERS) if rng.random() < 0.05 else self.at_tick(rng.randrange(3))
            name = rng.choice(["sum", "count", "mean", "std", "lowest", "highest", "ewm"])
            return f"{name}({x}, {repr(rng.choice(DURATIONS[1:4])) if name == 'ewm' else duration})"

        def other():
            external = f"external({rng.choice(SERIES)!r}, {rng.choice([duration, repr('30h')])})"
            calendar = rng.choice(["time_of_day", "day_of_week"])
            named = rng.choice(self.named or ["mid"])
            return rng.choice([f"since_gap({duration})", calendar, external, external, named])

        if depth <= 0:
            return rng.choice([window, window, window, other, lambda: self.at_tick(1)])()
        return rng.choice(
            [
                *[lambda: self.arithmetic(inner)] * 5,
                window,
                lambda: f"ago({inner()}, {duration})",
                lambda: f"ago({inner()}, {duration})",
                lambda: f"fracdiff({self.at_sample(0)}, 0.4, '500ms', {rng.randrange(1, 4)})",
                lambda: f"of({rng.choice(SYMBOLS)!r}, {inner()})",
                lambda: f"{rng.choice(['zscore', 'rank'])}_across({inner()})",
            ]
        )()


class Study:
    """A spec of random expressions, and what is fed to it. The seed's last bits choose settings."""

    def __init__(self, seed, features=20, count=250):
        rng = self.rng = random.Random(seed)
        has_hours, by_trades = seed % 2 == 1, seed % 4 == 3 or seed % 8 == 4
        self.hours = (
            Hours(_OPENS, _OPENS + SESSION, 11 * 1800 * S, 5, 1000 * by_trades)
            if has_hours
            else Hours()
        )
        if isinstance(features, int):
            features = Writer(rng, not by_trades).features(features)
        self.spec = {
            "price": "trade" if by_trades else "mid",
            "symbols": [*SYMBOLS[:2], "D"],
            "book_depth": 3,
            "max_lag": "1000h",  # No symbol is given up on, however the ticks are batched.
            "cleaning": rng.choice([False, {"updates": 5, "max_age": "2s", "max_ignored": "1s"}]),
            "sampling": rng.choice([{"every": "1s"}, {"ticks": 2}]),
            "label": {"horizon": "2s", "max_gap": "4s"},
            "features": features,
        } | ({"hours": _ZONE} if has_hours else {})
        feeds = []
        for symbol, dirt in zip([*SYMBOLS, "D"], [0.1, 0.03, 0.15, 0.01], strict=True):
            market = Market(rng, has_hours, by_trades)
            market.now = START + (75 * has_hours + rng.randrange(10)) * S + has_hours * 2 * DAY
            ticks = [t for t in market.ticks(count, dirt) if t["time"] < 2 * START]
            without = rng.choice([0, 0, count // 2]) + by_trades * len(ticks)
            ticks[without:] = map(self._with_book, ticks[without:])
            feeds.append([tick | {"symbol": symbol} for tick in ticks])
        self.ticks = list(heapq.merge(*feeds, key=lambda tick: tick["time"]))
        self.values = self._values()

    def _with_book(self, tick):
        """A valid quote comes as a book's snapshot, of which it is the top."""
        if not tick.get("bid", 1) <= tick.get("ask", 0):
            return tick
        rng = self.rng
        tick = tick | {size: tick.get(size) or 3.0 for size in ("bid_size", "ask_size")}
        for side, way in (("bid", -1), ("ask", 1)):
            prices = (
                round(tick[side] + way * n / 100, 2) for n in range(1, 5) if rng.random() < 0.7
            )
            levels = [[price, rng.choice([0.1, 1.0, 2.0, 7.0])] for price in prices if price > 0]
            tick = tick | {f"{side}s": [[tick[side], tick[f"{side}_size"]], *levels]}
        return tick

    def _values(self):
        rng, values = self.rng, []
        for time in sorted(tick["time"] for tick in rng.choices(self.ticks, k=60)):
            for _ in range(rng.choice([1, 1, 2])):
                value = {"name": rng.choice(SERIES), "known_at": time - time % (S // 4)}
                value["value"] = rng.choice([None, 0.0, 1.0, rng.gauss(0, 1), rng.gauss(0, 1)])
                value["symbol"] = rng.choice([None, None, *SYMBOLS])
                value["time"] = rng.choice([None, None, time - rng.randrange(30) * S])
                values.append(value)
        last = {"known_at": START + 30 * DAY, "value": 0.0, "symbol": None, "time": None}
        return values + [last | {"name": name} for name in SERIES]

    def change_from(self, time):
        """Give other numbers to every tick and value from then on."""
        for tick in (tick for tick in self.ticks if tick["time"] >= time):
            for key in tick.keys() & {"bid", "ask", "price", "bid_size", "ask_size", "size"}:
                tick[key] = tick[key] and tick[key] * 1.0005
            for key in tick.keys() & {"bids", "asks"}:
                tick[key] = [[price * 1.0005, size + 1] for price, size in tick[key]]
        for value in (value for value in self.values if value["known_at"] >= time):
            value["value"] = self.rng.random()

    def scan(self):
        return Scan(self.ticks, self.values, self.spec, self.hours)

    def store(self, path, batch=10**6, restarts=0):
        batches = [self.ticks[at : at + batch] for at in range(0, len(self.ticks), batch)]
        values, each = list(self.values), -(-len(batches) // (restarts + 1))
        for start in range(0, len(batches), each):
            with closing(open_ingress(path, sg.Spec.from_dict(self.spec))) as ingress:
                for ticks in batches[start : start + each]:
                    ingress.admit(in_layout(list(map(_as_given, ticks))), LIVE)
                    until = 2 * START if ticks is batches[-1] else ticks[0]["time"]
                    due = list(itertools.takewhile(lambda v, t=until: v["known_at"] < t, values))
                    if due:
                        ingress.admit(TickReader(time_unit="ns").read(_value_table(due)), LIVE)
                    values = values[len(due) :]
                    ingress.drain()
        return sg.open(path)


def _as_given(tick):
    if "bids" not in tick:
        return tick
    return {key: tick[key] for key in ("time", "symbol", "bids", "asks")} | {"snapshot": True}


def _value_table(values):
    types = {"name": pa.string(), "symbol": pa.string(), "value": pa.float64()}
    return pa.Table.from_pylist(
        values, pa.schema(types | {"known_at": pa.int64(), "time": pa.int64()})
    )
