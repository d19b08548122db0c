"""The rules, written the slow and obvious way. It imports nothing from streamguard."""

import math
from fractions import Fraction
from itertools import pairwise

UNITS = {"ns": 1, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}


def ns(text):
    number = text.rstrip("nmsh")
    return int(number) * UNITS[text[len(number) :]]


def is_valid(tick):
    bid, ask = tick.get("bid"), tick.get("ask")
    sizes = [tick[key] for key in ("bid_size", "ask_size") if tick.get(key) is not None]
    if bid is None or ask is None or not all(map(math.isfinite, [bid, ask, *sizes])):
        return False
    return 0 < bid <= ask and all(size >= 0 for size in sizes)


def as_quote_and_trade(tick):
    if tick.get("price") is None:
        return [tick] if tick.get("loss") or tick.get("factor") else []
    return [{"time": tick["time"], "bid": tick["price"], "ask": tick["price"], "as_trade": tick}]


SLACK = 1e-12
CLEANING = {
    "updates": 50,
    "max_age": "60s",
    "band_bps": 20,
    "band_multiple": 10,
    "wide_bps": 100,
    "wide_multiple": 20,
    "confirm_after": "100ms",
    "max_ignored": "5s",
    "unexplained_factor": 1.8,
}


def mean(numbers):
    return math.fsum(numbers) / len(numbers) if numbers else 0


class Usual:
    """What is usual among the accepted quotes before `time`, whose `clean` mids are adjusted."""

    def __init__(self, rules, quotes, time, now):
        self.rules = rules
        updates = list({q["time"]: q for q in quotes if q["time"] < time}.values())
        mids = [update["clean"] for update in updates]
        moves = [0] + [0 if self.is_far(a, b) else abs(b / a - 1) for a, b in pairwise(mids)]
        count = rules["updates"]
        self.spread = mean([(u["ask"] - u["bid"]) / u["mid"] for u in updates[-count:]])
        usual = max(self.spread, mean(moves[-count:]))
        self.band = max(rules["band_bps"] * 1e-4, rules["band_multiple"] * usual)
        self.judges = len(updates) >= count and now - updates[-1]["time"] < ns(rules["max_age"])

    def is_beyond(self, price, reference):
        return abs(price / reference - 1) > self.band + SLACK

    def is_far(self, price, other):
        return max(price / other, other / price) > self.rules["unexplained_factor"] + SLACK

    def is_wide(self, bid, ask):
        widest = max(self.rules["wide_bps"] * 1e-4, self.rules["wide_multiple"] * self.spread)
        spread = (ask - bid) / ((bid + ask) / 2)
        return ask / bid > 10 + SLACK or (self.judges and spread > widest + SLACK)


class Market:
    """One symbol's accepted quotes and counted trades, on the engine's clock and in its units."""

    def __init__(self, ticks, spec, open_time=lambda time: time):
        self.open_time = open_time
        rules = spec.get("cleaning", {})
        self.rules = rules is not False and CLEANING | (rules if rules is not True else {})
        self.max_gap = ns(spec["label"].get("max_gap", "60s"))
        self.quotes, self.jumps, self.outliers, self.unexplained = [], [], [], []
        self.adjustments, self.ignored, self.run, self.lost = [], [], [], False
        self.run_after = []  # each valid quote's time, and the first mid of the run after it
        trades, clock, self.first = [], -math.inf, math.inf
        lateness, from_trades = ns(spec.get("max_lateness", "1s")), spec.get("price") == "trade"
        if from_trades:
            ticks = [row for tick in ticks for row in as_quote_and_trade(tick)]
        for tick in ticks:
            time = max(tick["time"], clock)
            if tick.get("loss") or (tick.get("factor") and tick["time"] <= clock):
                self.lost = True
            elif tick.get("factor"):
                self.adjustments.append((time, tick["factor"]))
            elif tick.get("price") is not None:
                if tick["price"] > 0:
                    trades.append(tick | {"time": time})
                    self.first = min(self.first, time)
            elif not is_valid(tick):
                self.ignored.append(time)
            elif clock - tick["time"] > lateness:
                self.lost = True
            else:
                clock, self.first = time, min(self.first, time)
                if self.take_quote(tick | {"time": time}) and from_trades:
                    trades.append(tick["as_trade"] | {"time": time})
                self.run_after.append((time, self.run[0][1] if self.run else None))
        self.updates = list({quote["time"]: quote for quote in self.quotes}.values())
        self.trades, last = [], None
        for trade in sorted(trades, key=lambda trade: trade["time"]):
            price = trade["price"] / self.factor(trade["time"])
            if self.rules and not from_trades and self.is_outlier(trade["time"], price, last):
                self.outliers += [(trade["time"], trade["price"])] * (trade["time"] < clock)
            else:
                self.trades.append(self.in_first_units(trade, ["price"], ["size"]))
                last = price

    def factor(self, time):
        return math.prod(f for at, f in sorted(set(self.adjustments)) if self.first < at <= time)

    def in_first_units(self, tick, prices, sizes):
        time = tick["time"]
        scale = self.factor(time) * math.prod(r for at, r in self.unexplained if at <= time)
        sized = {name: tick[name] * scale for name in sizes if tick.get(name) is not None}
        return tick | {name: tick[name] / scale for name in prices} | sized

    def take_quote(self, tick):
        time, tick["mid"] = tick["time"], (tick["bid"] + tick["ask"]) / 2
        mid = (tick["bid"] / self.factor(time) + tick["ask"] / self.factor(time)) / 2
        last = self.quotes[-1] if self.quotes else None
        if self.rules:
            usual = Usual(self.rules, self.quotes, time, time)
            if usual.is_wide(tick["bid"], tick["ask"]):
                self.ignored.append(time)
                return self.jumps.append((time, "wide"))
            is_beyond = last and usual.is_beyond(mid, last["clean"])
            if self.run and not (
                is_beyond and abs(mid - self.run[0][1]) < abs(mid - last["clean"]) - SLACK * mid
            ):
                self.ignored, self.run = [*self.ignored, self.run[0][0]], []
            if not (self.run and time - self.run[0][0] >= ns(self.rules["confirm_after"])):
                if is_beyond and usual.judges:
                    self.run.append((time, mid))
                    return self.jumps.append((time, "jump"))
                self.ignored += [at for at, _ in self.run]
            ignored_for = self.open_time(time) - self.open_time(min(self.ignored, default=time))
            self.lost |= ignored_for > ns(self.rules["max_ignored"])
            if is_beyond and usual.is_far(mid, last["clean"]):  # noqa: SIM102
                if not any(f == 1 and last["time"] < at <= time for at, f in self.adjustments):
                    self.unexplained.append((time, mid / last["clean"]))
                    self.lost = True
        silence = last and self.open_time(time) - self.open_time(last["time"])
        gap = bool(last) and (self.lost or silence > self.max_gap)
        quote = self.in_first_units(tick, ["bid", "ask"], ["bid_size", "ask_size"])
        quote |= {"mid": (quote["bid"] + quote["ask"]) / 2, "clean": mid, "after_gap": gap}
        self.quotes.append(quote | {"n": len(self.quotes), "ignored_before": len(self.jumps)})
        self.ignored, self.run, self.lost = [], [], False
        return True

    def is_outlier(self, time, price, last_counted):
        if not (standing := self.standing(time + 1)):
            return False
        usual = Usual(self.rules, self.quotes, time + 1, time)
        if usual.is_beyond(price, standing["clean"]) and usual.is_far(price, standing["clean"]):
            return True
        run = [mid for at, mid in self.run_after if at <= time][-1]
        references = filter(None, (standing["clean"], run, last_counted))
        return usual.judges and all(usual.is_beyond(price, each) for each in references)

    def is_in_run(self, time):
        since = self.standing(time)["ignored_before"]
        return any(at < time and why == "jump" for at, why in self.jumps[since:])

    def standing(self, time):
        earlier = [update for update in self.updates if update["time"] < time]
        return earlier[-1] if earlier else None

    def price(self, time):
        return self.standing(time)["mid"]

    def steps(self, start, end):
        """Each update in [start, end), with the one before it."""
        return [(self.standing(u["time"]), u) for u in self.updates if start <= u["time"] < end]


def has_sizes(quote):
    return quote.get("bid_size") is not None and quote.get("ask_size") is not None


def microprice_offset(q):
    if not has_sizes(q) or q["bid_size"] + q["ask_size"] == 0:
        return None
    bid, ask, bid_size, ask_size = (Fraction(q[k]) for k in ("bid", "ask", "bid_size", "ask_size"))
    microprice = (ask * bid_size + bid * ask_size) / (bid_size + ask_size)
    return float(microprice / ((bid + ask) / 2) - 1) * 1e4


def order_flow(old, new):
    if not (has_sizes(old) and has_sizes(new)):
        return 0
    flow = 0
    if sign(new["bid"] / old["bid"] - 1) >= 0:
        flow += new["bid_size"]
    if sign(new["bid"] / old["bid"] - 1) <= 0:
        flow -= old["bid_size"]
    if sign(new["ask"] / old["ask"] - 1) <= 0:
        flow -= new["ask_size"]
    if sign(new["ask"] / old["ask"] - 1) >= 0:
        flow += old["ask_size"]
    return flow


def sign(number):
    return 0 if abs(number) <= 1e-12 else int(math.copysign(1, number))


def feature(market, definition, t0):
    kind, quote = definition["kind"], market.standing(t0)
    start = t0 - ns(definition.get("window", "0s"))
    trades = [trade for trade in market.trades if start <= trade["time"] < t0]
    if kind == "imbalance":
        total = quote["bid_size"] + quote["ask_size"] if has_sizes(quote) else 0
        return (quote["bid_size"] - quote["ask_size"]) / total if total else None
    if kind == "spread":
        return (quote["ask"] - quote["bid"]) / quote["mid"] * 1e4
    if kind == "microprice_offset":
        return microprice_offset(quote)
    if kind == "momentum":
        return quote["mid"] / market.price(start) - 1
    if kind == "volatility":
        return math.hypot(*(math.log(b["mid"] / a["mid"]) for a, b in market.steps(start, t0)))
    if kind == "microprice_momentum":
        now, then = microprice_offset(quote), microprice_offset(market.standing(start))
        return None if None in (now, then) else now - then
    if kind == "order_flow_imbalance":
        return sum(order_flow(*s) for s in market.steps(start, t0)) if has_sizes(quote) else None
    if kind == "trade_flow":
        return sum(
            trade["size"]
            * (trade.get("side") or sign(trade["price"] / market.price(trade["time"]) - 1))
            for trade in trades
        )
    if kind == "vwap_offset":
        volume = sum(trade["size"] for trade in trades)
        notional = sum(trade["size"] * trade["price"] for trade in trades)
        return (quote["mid"] / (notional / volume) - 1) * 1e4 if volume else None
    if kind == "tick_count":
        return len(market.steps(start, t0))
    assert kind == "time_since_gap"
    ends = [q["time"] for q in market.quotes if (q["after_gap"] or q["n"] == 0) and q["time"] < t0]
    return (t0 - max(ends[-1], start)) / 1e9


def sample_times(market, spec):
    sampling, updates = spec["sampling"], market.updates
    if "every" in sampling:
        step = ns(sampling["every"])
        times = range(updates[0]["time"] // step * step, updates[-1]["time"] + 1, step)
    elif "ticks" in sampling:
        times = [u["time"] + 1 for u in updates[sampling["ticks"] - 1 :: sampling["ticks"]]]
    else:
        times, up, down, threshold = [], 0, 0, sampling["cusum_bps"] * 1e-4 - 1e-12
        for old, new in market.steps(updates[0]["time"] + 1, math.inf):
            change = math.log(new["mid"] / old["mid"])
            up, down = max(0, up + change), min(0, down + change)
            if up >= threshold or down <= -threshold:
                times.append(new["time"] + 1)
                up, down = (0, down) if up >= threshold else (up, 0)
    features = spec.get("features", {}).values()
    lookback = max((ns(each.get("window", "0s")) for each in features), default=0)
    max_gap = ns(spec["label"].get("max_gap", "60s"))
    return [
        t0
        for t0 in times
        if market.standing(t0 - lookback)
        and t0 - market.standing(t0)["time"] <= max_gap
        and not market.is_in_run(t0)
    ]


def barrier(label, side, row):
    if f"{side}_vol" in label:
        floor = label.get("floor_bps", 1) * 1e-4
        return max(label[f"{side}_vol"] * row[label["volatility"]], floor)
    return label.get(f"{side}_bps", math.inf) * 1e-4


def labelled(market, spec, t0):
    label, entry = spec["label"], market.standing(t0)
    row = {name: feature(market, each, t0) for name, each in spec.get("features", {}).items()}
    end = t0 + ns(label["horizon"])
    t1, outcome = end, "horizon"
    opened = t0 + ns(label.get("entry_delay", "0s"))
    for _, update in market.steps(opened, end):
        ret = update["mid"] / market.price(opened) - 1
        if ret >= barrier(label, "take_profit", row) - 1e-12:
            t1, outcome = update["time"] + 1, "upper"
            break
        if -ret >= barrier(label, "stop_loss", row) - 1e-12:
            t1, outcome = update["time"] + 1, "lower"
            break
    ret = market.price(t1) / market.price(opened) - 1
    maturity = next((quote for quote in market.quotes if quote["time"] >= end), None)
    gap = next((q for q in market.quotes[entry["n"] + 1 :] if q["after_gap"]), None)
    return row | {
        "t0": t0,
        "t1": t1,
        "outcome": outcome,
        "ret": ret,
        "label": sign(ret),
        "known_time": maturity and maturity["time"] + 1,
        "censored": bool(gap and maturity and gap["n"] <= maturity["n"]),
        "open_until": min(t1, market.quotes[gap["n"] - 1]["time"] + 1) if gap else t1,
    }


def symbol_samples(ticks, spec):
    market = Market(ticks, spec)
    if not market.quotes:
        return []
    rows = [labelled(market, spec, t0) for t0 in sample_times(market, spec)]
    spans = [(row["t0"], row.pop("open_until")) for row in rows]

    def count(time):
        return sum(start <= time < end for start, end in spans)

    matured = [row for row in rows if row["known_time"]]
    for row in matured:
        t0, t1 = row["t0"], row["t1"]
        if row.pop("censored"):
            blank = "t1 ret label concurrency uniqueness exclusive_share attribution"
            row.update(dict.fromkeys(blank.split()), outcome="censored")
            continue
        cuts = sorted({t0, t1, *(t for span in spans for t in span if t0 < t < t1)})
        pieces = [(Fraction(b - a, t1 - t0), count(a)) for a, b in pairwise(cuts)]
        row["concurrency"] = count(t0)
        row["uniqueness"] = float(sum(share / c for share, c in pieces))
        row["exclusive_share"] = float(sum(share for share, c in pieces if c == 1))
        row["attribution"] = abs(
            math.fsum(
                math.log(b["mid"] / a["mid"]) / count(b["time"]) for a, b in market.steps(t0, t1)
            )
        )
    return matured


def samples(ticks, spec):
    """All matured samples, from ticks in order of arrival, ordered by t0 and symbol."""
    rows = [
        row | {"symbol": symbol}
        for symbol in {tick["symbol"] for tick in ticks}
        for row in symbol_samples([tick for tick in ticks if tick["symbol"] == symbol], spec)
    ]
    return sorted(rows, key=lambda row: (row["t0"], row["symbol"]))


def training_rows(rows, cutoff, train=None):
    return [
        row
        for row in rows
        if row["outcome"] != "censored"
        and row["known_time"] <= cutoff
        and (train is None or row["t0"] >= cutoff - train)
    ]


def weights(rows, scheme="uniqueness", oldest=None, half_life=None):
    total = sum(row["uniqueness"] for row in rows)
    raw = []
    for row in rows:
        weight = 1 if scheme == "equal" else row[scheme]
        if oldest is not None:
            so_far = sum(other["uniqueness"] for other in rows if other["t0"] <= row["t0"])
            weight *= oldest + (1 - oldest) * so_far / total
        if half_life is not None:
            weight *= 0.5 ** ((rows[-1]["t0"] - row["t0"]) / half_life)
        raw.append(weight)
    return [weight * len(raw) / sum(raw) if sum(raw) else 1.0 for weight in raw]
