"""The rules, written the slow and obvious way. It imports nothing from streamguard."""

import math
from fractions import Fraction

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
        return [tick] if tick.get("loss") else []
    return [{"time": tick["time"], "bid": tick["price"], "ask": tick["price"], "as_trade": tick}]


def accept(ticks, spec):
    """One symbol's valid quotes and trades, on the engine's clock."""
    quotes, trades, lost = [], [], False
    max_gap = ns(spec["label"].get("max_gap", "60s"))
    if spec.get("price") == "trade":
        ticks = [row for tick in ticks for row in as_quote_and_trade(tick)]
    for tick in ticks:
        clock = quotes[-1]["time"] if quotes else tick["time"]
        if tick.get("loss"):
            lost = True
        elif tick.get("price") is not None:
            if tick["price"] > 0:
                trades.append(tick | {"time": max(tick["time"], clock)})
        elif is_valid(tick):
            if clock - tick["time"] > ns(spec.get("max_lateness", "1s")):
                lost = True
                continue
            if "as_trade" in tick:
                trades.append(tick["as_trade"] | {"time": max(tick["time"], clock)})
            time = max(tick["time"], clock)
            gap = bool(quotes) and (lost or time - clock > max_gap)
            mid = (tick["bid"] + tick["ask"]) / 2
            quotes.append(tick | {"time": time, "after_gap": gap, "mid": mid, "n": len(quotes)})
            lost = False
    return quotes, trades


class Market:
    def __init__(self, ticks, spec):
        self.quotes, self.trades = accept(ticks, spec)
        self.updates = list({quote["time"]: quote for quote in self.quotes}.values())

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
    if new["bid"] >= old["bid"]:
        flow += new["bid_size"]
    if new["bid"] <= old["bid"]:
        flow -= old["bid_size"]
    if new["ask"] <= old["ask"]:
        flow -= new["ask_size"]
    if new["ask"] >= old["ask"]:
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
        if market.standing(t0 - lookback) and t0 - market.standing(t0)["time"] <= max_gap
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
        pieces = [(Fraction(b - a, t1 - t0), count(a)) for a, b in zip(cuts, cuts[1:])]  # noqa: B905, RUF007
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
