"""Expressions by a plain scan of the ticks. Python runs the text, and streamguard has no part."""

import math
import operator
import statistics
from functools import cache, reduce

import naive

S = 10**9
DAY = 86_400 * S
QUOTE = ("bid", "ask", "bid_size", "ask_size")
AT_UPDATES = (*QUOTE, "mid", "log_return", "order_flow", "volume", "signed_volume")
AT_UPDATES += ("bid_depth", "ask_depth", "bid_notional", "ask_notional")


class Hours:
    """Weekday sessions within one local day, in a zone whose offset is fixed. Or none at all."""

    def __init__(self, opens=0, closes=DAY, offset=0, days=7, closing_print=0):
        self.closing_print = closing_print
        self.opens, self.closes, self.offset, self.days = opens, closes, offset, days

    def _day(self, wall):
        """The week, the day from Monday, and the time of day."""
        days, time = divmod(wall + self.offset + 3 * DAY, DAY)
        return *divmod(days, 7), time

    def is_open(self, wall):
        _, day, time = self._day(wall)
        return day < self.days and self.opens <= time < self.closes + self.closing_print

    def trading(self, wall):
        """Closed time belongs to the session before it."""
        week, day, time = self._day(wall - self.opens)
        start = week * self.days * DAY + self.opens
        return start + min(day * DAY + time, self.days * DAY - 1)

    def wall(self, trading):
        week, time = divmod(trading - self.opens, self.days * DAY)
        return week * 7 * DAY + time + self.opens - self.offset - 3 * DAY

    def earlier(self, wall, duration):
        return min(wall - duration, self.wall(self.trading(wall) - duration))

    def weekday(self, trading):
        return self._day(self.wall(trading))[1]

    def open_time(self, trading):
        days, time = divmod(trading - self.opens, DAY)
        return days * (self.closes - self.opens) + min(
            time, self.closes + self.closing_print - self.opens
        )


class Tape:
    """One symbol's updates and trades, as dictionaries of their series."""

    def __init__(self, ticks, spec, hours):
        ticks = [
            tick | {"time": hours.trading(tick["time"]), "given": tick}
            for tick in ticks
            if hours.is_open(tick["time"]) or tick.get("loss") or tick.get("factor")
        ]
        market = self.market = naive.Market(ticks, spec, hours.open_time)
        self.gap_ends = [q["time"] for q in market.quotes if q["after_gap"] or q["n"] == 0]
        self.updates, self.trades = [], []
        for quote in market.updates:
            self.updates.append(self._update(quote, spec.get("book_depth", 10)))
        for trade in market.trades:
            self.trades.append(self._trade(trade))
        for update in self.updates:
            after = update["before"]["time"] if update["before"] else -math.inf
            trades = [t for t in self.trades if after < t["time"] <= update["time"]]
            update["volume"] = math.fsum(t["size"] for t in trades)
            update["signed_volume"] = math.fsum((t["side"] or 0) * t["size"] for t in trades)

    def _scale(self, time):
        moves = (ratio for at, ratio in self.market.unexplained if at <= time)
        return self.market.factor(time) * math.prod(moves)

    def _update(self, quote, depth):
        given, scale = quote.get("as_trade", quote)["given"], self._scale(quote["time"])
        if "price" in given:
            given = {"bid": given["price"], "ask": given["price"]}
        before = self.updates[-1] if self.updates else None
        found = {"time": quote["time"], "before": before, "scale": scale}
        found["mid"] = (given["bid"] / scale + given["ask"] / scale) / 2
        found["log_return"] = before and math.log(found["mid"] / before["mid"])
        for side in ("bid", "ask"):
            book = [(given[side], given.get(f"{side}_size")), *given.get(f"{side}s", [])[:depth]]
            book = [(p / scale, None if size is None else size * scale) for p, size in book]
            for level in range(depth + 1):
                price, size = book[level] if level < len(book) else (None, None)
                found[side, level], found[f"{side}_size", level] = price, size
                if "bids" in given:
                    best = book[1 : level + 1]
                    found[f"{side}_depth", level] = math.fsum(size for _, size in best)
                    found[f"{side}_notional", level] = math.fsum(p * size for p, size in best)
        for level in range(depth + 1):
            found["order_flow", level] = before and _order_flow(before, found, level)
        return found | {name: found[name, 0] for name in (*QUOTE, "order_flow")}

    def _trade(self, trade):
        given, scale = trade["given"], self._scale(trade["time"])
        update, price = last_before(self.updates, trade["time"]), given["price"] / scale
        return {
            "time": trade["time"],
            "before": self.trades[-1] if self.trades else None,
            "update": update,
            "price": price,
            "size": (given.get("size") or 0.0) * scale,
            "side": given.get("side") or (update and naive.sign(price / update["mid"] - 1)),
        }


def _order_flow(old, new, level):
    values = [quote[name, level] for quote in (old, new) for name in QUOTE]
    if None in values:
        return None
    old_bid, old_ask, old_bid_size, old_ask_size, bid, ask, bid_size, ask_size = values
    near = 0 if old["scale"] == new["scale"] else 1e-12 * old_ask
    bid, ask = (a if abs(a - b) > near else b for a, b in ((bid, old_bid), (ask, old_ask)))
    return (
        (bid >= old_bid) * bid_size
        - (bid <= old_bid) * old_bid_size
        - (ask <= old_ask) * ask_size
        + (ask >= old_ask) * old_ask_size
    )


def last_before(ticks, time):
    return next((tick for tick in reversed(ticks) if tick["time"] < time), None)


class Term:
    """Part of an expression. `at_tick` is given None where there is no tick."""

    def __init__(self, at_sample, at_tick=None, of_trades=False):
        self.at_sample, self._at_tick, self.of_trades = cache(at_sample), at_tick, of_trades

    def at_tick(self, tick):
        return self._at_tick(
            tick["update"] if tick and "update" in tick and not self.of_trades else tick
        )

    def __neg__(self):
        return lifted(FUNCTIONS["negative"])(self)


def term(x):
    if isinstance(x, Term):
        return x
    value = None if x is None else float(x)
    return Term(lambda *_: value, lambda _: value)


def lifted(function):
    def apply(*args):
        args = [term(each) for each in args]
        return Term(
            lambda symbol, t0: function(*(each.at_sample(symbol, t0) for each in args)),
            lambda tick: function(*(each.at_tick(tick) for each in args)),
            any(each.of_trades for each in args),
        )

    return apply


def finite(function, *args):
    try:
        value = float(function(*args))
    except (ArithmeticError, ValueError):
        return None
    return value if math.isfinite(value) else None


def strict(function):
    return lambda *values: None if None in values else finite(function, *values)


def lies_within(value, low, high, may_be_null):
    if value is None:
        return low is None or may_be_null
    return low is not None and low <= value <= high


_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "**": "pow", "<": "lt"}
_OPERATORS |= {"<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
FUNCTIONS = {sign: strict(getattr(operator, name)) for sign, name in _OPERATORS.items()} | {
    "**": strict(math.pow),
    "negative": strict(operator.neg),
    "abs": strict(abs),
    "log": strict(math.log),
    "sqrt": strict(math.sqrt),
    "sign": strict(lambda x: (x > 0) - (x < 0)),
    "min": strict(min),
    "max": strict(max),
    "where": lambda condition, x, y: None if condition is None else x if condition else y,
    "coalesce": lambda *values: next((x for x in values if x is not None), None),
}
for _sign, _name in _OPERATORS.items():
    _apply = lifted(FUNCTIONS[_sign])
    setattr(Term, f"__{_name}__", _apply)
    setattr(Term, f"__r{_name}__", lambda x, y, apply=_apply: apply(y, x))


class Scan:
    """`values` are external ones, in order of arrival."""

    def __init__(self, ticks, values, spec, hours):
        self.spec, self.hours, self.values = spec, hours, []
        self.tape = cache(lambda name: Tape([t for t in ticks if t["symbol"] == name], spec, hours))
        periods = {}
        for value in values:
            key, period = (value["name"], value.get("symbol")), value.get("time")
            if period is None or period >= periods.get(key, period):
                self.values.append(value)
                periods[key] = period or periods.get(key, 0)
        self.names = self._built_in()
        for name, text in spec["features"].items():
            self.names[name] = term(eval(text, {"__builtins__": {}}, self.names))

    def feature(self, name, symbol, t0):
        return self.names[name].at_sample(symbol, self.hours.trading(t0))

    def _built_in(self):
        names = {name: self._series(name) for name in AT_UPDATES}
        names |= {name: self._series(name, True) for name in ("price", "size", "side")}
        summaries = {
            "mean": statistics.fmean,
            "std": statistics.pstdev,
            "lowest": min,
            "highest": max,
        }
        names |= {name: self._window(summary, None) for name, summary in summaries.items()}
        for name in ("previous", "ewm", "ago", "fracdiff", "since_gap", "of", "external"):
            names[name] = getattr(self, name)
        return names | {
            "sum": self._window(math.fsum, 0.0),
            "count": self._window(len, 0.0),
            "zscore_across": self._across(_zscore),
            "rank_across": self._across(_rank),
            "time_of_day": Term(lambda _, t0: t0 % DAY / S),
            "day_of_week": Term(lambda _, t0: self.hours.weekday(t0)),
            "null": term(None),
            **{name: lifted(function) for name, function in FUNCTIONS.items()},
        }

    def _ticks(self, symbol, of_trades):
        return self.tape(symbol).trades if of_trades else self.tape(symbol).updates

    def _latest(self, at_tick, of_trades):
        def read(tick):
            return at_tick(tick) if tick else None

        return Term(
            lambda symbol, t0: read(last_before(self._ticks(symbol, of_trades), t0)),
            read,
            of_trades,
        )

    def _series(self, name, of_trades=False):
        class Series(Term):
            def __getitem__(_, level):
                return self._series((name, level))

        plain = self._latest(lambda tick: tick.get(name), of_trades)
        return Series(plain.at_sample, plain.at_tick, of_trades)

    def previous(self, x):
        x = term(x)
        return self._latest(lambda tick: tick["before"] and x.at_tick(tick["before"]), x.of_trades)

    def _within(self, x, symbol, start, end):
        ticks = (tick for tick in self._ticks(symbol, x.of_trades) if start <= tick["time"] < end)
        pairs = ((tick["time"], x.at_tick(tick)) for tick in ticks)
        return [(time, value) for time, value in pairs if value is not None]

    def _window(self, summary, if_empty):
        def function(x, window):
            def at_sample(symbol, t0):
                values = [v for _, v in self._within(term(x), symbol, t0 - naive.ns(window), t0)]
                return finite(summary, values) if values else if_empty

            return Term(at_sample)

        return function

    def ewm(self, x, half_life):
        def at_sample(symbol, t0):
            pairs = self._within(term(x), symbol, t0 - 10 * naive.ns(half_life), t0)
            weights = [0.5 ** ((t0 - time) / naive.ns(half_life)) for time, _ in pairs]
            return finite(statistics.fmean, [value for _, value in pairs], weights)

        return Term(at_sample)

    def ago(self, x, duration):
        return Term(lambda symbol, t0: term(x).at_sample(symbol, t0 - naive.ns(duration)))

    def fracdiff(self, x, d, step, terms):
        parts, weight = [], 1.0
        for k in range(terms):
            parts.append(weight * self.ago(x, f"{k * naive.ns(step)}ns"))
            weight *= (k - d) / (k + 1)
        while len(parts) > 1:
            parts = [reduce(operator.add, parts[at : at + 2]) for at in range(0, len(parts), 2)]
        return parts[0]

    def since_gap(self, window):
        def at_sample(symbol, t0):
            ends = [time for time in self.tape(symbol).gap_ends if time < t0]
            return min(t0 - ends[-1], naive.ns(window)) / S if ends else None

        return Term(at_sample)

    def of(self, other, x):
        def at_sample(_, t0):
            update = last_before(self.tape(other).updates, t0)
            is_fresh = update and t0 - update["time"] <= naive.ns(self.spec["label"]["max_gap"])
            return term(x).at_sample(other, t0) if is_fresh else None

        return Term(at_sample)

    def _across(self, compare):
        def function(x):
            read = {name: self.of(name, x) for name in self.spec["symbols"]}

            def at_sample(symbol, t0):
                values = {name: each.at_sample(symbol, t0) for name, each in read.items()}
                members = [value for value in values.values() if value is not None]
                if values.get(symbol) is None or len(members) < 2:
                    return None
                return finite(compare, values[symbol], members)

            return Term(at_sample)

        return function

    def external(self, name, max_age):
        def at_sample(symbol, t0):
            end = self.hours.wall(t0)
            start = self.hours.earlier(end, naive.ns(max_age))
            known = [
                value
                for value in self.values
                if value["name"] == name
                and value.get("symbol") in (None, symbol)
                and start <= value["known_at"] < end
            ]
            return max(reversed(known), key=lambda v: v["known_at"])["value"] if known else None

        return Term(at_sample)


def _zscore(value, members):
    return (value - statistics.fmean(members)) / statistics.pstdev(members)


def _rank(value, members):
    return (sum(m < value for m in members) + (members.count(value) - 1) / 2) / (len(members) - 1)
