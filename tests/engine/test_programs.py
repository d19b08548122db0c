"""Each function of the language, in the kernel, against its definition written out."""

import math
import statistics
from datetime import datetime
from zoneinfo import ZoneInfo

import naive
import pytest
from bare_engine import engine_samples, in_layout
from book_messages import random_messages
from support import START, S, dirty_ticks, query, quote, rows, samples, steady

import streamguard as sg
from streamguard.engine import driver, interpreter
from streamguard.engine.driver import Engine
from streamguard.engine.program import ProgramBuilder
from streamguard.spec.hours import Calendar

LABEL = {"horizon": "2s", "max_gap": "5s"}
SAMPLERS = [{"every": "1s"}, {"every": "700ms"}, {"ticks": 1}]


def within(ticks, t0, seconds):
    return [tick for tick in ticks if t0 - int(seconds * S) <= tick["time"] < t0]


def sizes(market, t0, seconds):
    return [u["bid_size"] for u in within(market.updates, t0, seconds) if "bid_size" in u]


def ewm(market, t0):
    updates = within(market.updates, t0, 4)
    weights = [0.5 ** ((t0 - update["time"]) / (0.4 * S)) for update in updates]
    return statistics.fmean([u["mid"] for u in updates], weights) if updates else None


def above_mid(market, t0):
    trades = within(market.trades, t0, 2)
    return math.fsum(t["size"] * (t["price"] - market.price(t["time"])) for t in trades)


def volume(market, t0):
    last = market.standing(t0)
    before = market.standing(last["time"]) or {"time": 0}
    return sum(t["size"] for t in market.trades if before["time"] < t["time"] <= last["time"])


def price_before_last(market, t0):
    trades = within(market.trades, t0, 10**6)
    return trades[-2]["price"] if len(trades) > 1 else None


def fracdiff(market, t0):
    weights = (1, -0.5, -0.125, -0.0625)
    return sum(w * market.price(t0 - k * S // 2) for k, w in enumerate(weights))


def of_sizes(function):
    return lambda market, t0: function(own) if (own := sizes(market, t0, 3)) else None


DEFINITIONS = {
    "mean(bid_size, '3s')": of_sizes(statistics.fmean),
    "std(bid_size, '3s')": of_sizes(statistics.pstdev),
    "lowest(bid_size, '3s')": of_sizes(min),
    "highest(bid_size, '3s')": of_sizes(max),
    "ago(count(bid_size, '2500ms'), '1250ms')": lambda m, t0: len(sizes(m, t0 - 5 * S // 4, 2.5)),
    "ewm(mid, '400ms')": ewm,
    "sum(size * (price - mid), '2s')": above_mid,
    "volume": volume,
    "previous(price)": price_before_last,
    "fracdiff(mid, 0.5, '500ms', 4)": fracdiff,
    "time_of_day + day_of_week": lambda market, t0: (t0 - START) / S + 13 * 3600 + 2,
}
FEATURES = {f"f{number}": text for number, text in enumerate(DEFINITIONS)}


@pytest.mark.parametrize("sampling", SAMPLERS)
@pytest.mark.parametrize("seed", range(3))
def test_each_function_equals_its_definition(sampling, seed):
    ticks = dirty_ticks(seed, 250, "A", messy=True)
    spec = {"sampling": sampling, "label": LABEL, "features": FEATURES}
    market, found = naive.Market(ticks, spec), engine_samples(ticks, spec)
    assert len(found) > 30
    for row in found:
        expected = {name: DEFINITIONS[text](market, row["t0"]) for name, text in FEATURES.items()}
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("sampling", SAMPLERS)
def test_blocks_and_batches_change_no_bit(sampling, monkeypatch):
    ticks = dirty_ticks(5, 1500, "A", messy=True)
    features = FEATURES | {"long": "std(mid, '90s') + ewm(order_flow, '7s') + sum(size, '2m')"}
    spec = {"sampling": sampling, "label": LABEL, "features": features}
    expected = engine_samples(ticks, spec)
    for length, batch in ((1, 1500), (7, 1), (64, 97)):
        monkeypatch.setattr(driver, "_BLOCK_LENGTH", length)
        found = []
        engine = Engine(sg.Spec.from_dict(spec), lambda table, to=found: to.extend(rows(table)))
        starts = range(0, len(ticks), batch)
        spans = [("A", start, min(start + batch, len(ticks))) for start in starts]
        engine.run(engine.feed(in_layout(ticks)), spans)
        assert found == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 / (1 / Z)", None),
        ("coalesce(log(Z), sqrt(Z - 1), (Z - 1) ** 0.5, 1e300 * (Z + 1e300), 7)", 7),
        ("(Z + null) ** 0", None),
        ("min(Z, null)", None),
        ("max(Z, -1, 2) + min(Z, -1, 2) + abs(Z - 3) + sign(Z - 3) + sign(Z) + 2 ** (Z + 3)", 11),
        (
            "(Z < 0) + 2 * (Z <= 0) + 4 * (Z == 0) + 8 * (Z != 0) + 16 * (Z > -1) + 32 * (Z >= 1)",
            22,
        ),
        ("(Z != -1) + 2 * (Z != 1) + 4 * (Z == 1) + 8 * (Z <= -1)", 3),
        ("Z == null", None),
        ("where(Z, null, 2) + where(Z - 1, 3, null)", 5),
        ("where(Z + null, 1, 1)", None),
    ],
)
def test_arithmetic_and_nulls(text, expected):
    features = {"ticks": text.replace("Z", "(mid - mid)"), "numbers": text.replace("Z", "0")}
    row = engine_samples(steady(0, 4), {"label": LABEL, "features": features})[0]
    assert row["ticks"] == row["numbers"] == expected


def test_a_spike_leaves_no_trace_and_a_flat_price_no_noise():
    ticks = [quote(n / 7, 100.1, bid_size=1e90 if n == 30 else 0.1) for n in range(300)]
    features = {
        "std": "std(bid_size, '3s')",
        "mean": "mean(bid_size, '3s') - bid_size",
        "ewm": "ewm(bid_size, '300ms') - bid_size",
        "sum": "sum(bid_size - 0.1, '3s')",
    }
    found = engine_samples(ticks, {"label": LABEL, "features": features})
    assert found[2]["sum"] == 1e90
    assert {row[name] for row in found[5:] for name in features} == {0}


def test_shared_sums_are_kept_once():
    each = {"each": "{f}(order_flow, '{w}s')", "f": ["sum", "mean", "count"], "w": [1, 5, 30]}
    spec = sg.Spec.from_dict({"features": {"x": each}})
    ops = ProgramBuilder(spec.trees.values(), spec, Calendar()).program.steps["op"].tolist()
    wanted = (interpreter.ORDER_FLOW, interpreter.GATHER, interpreter.WINDOW)
    assert [ops.count(op) for op in wanted] == [1, 1, 3]


def test_any_own_expression_can_set_the_barriers():
    label = {"horizon": "3s", "take_profit_vol": 2.0, "stop_loss_vol": 2.0, "floor_bps": 3.0}
    fixed = engine_samples(
        steady(0, 30), {"label": {"horizon": "3s", "take_profit_bps": 3.0, "stop_loss_bps": 3.0}}
    )
    for text in ("1.5e-4 * mid / mid", "bid_size"):
        spec = {"label": label | {"volatility": "v"}, "features": {"v": text}}
        assert [r["t1"] for r in engine_samples(steady(0, 30), spec)] == [r["t1"] for r in fixed]


def test_levels_are_those_stored_with_the_quote(path):
    features = {
        "size": "bid_size[3]",
        "flow": "order_flow[2]",
        "other": "of('A', ask[2] * ask_depth[3])",
        "own": "ask[2] * ask_depth[3]",
    }
    spec = {"sampling": {"ticks": 1}, "label": {"horizon": "1s"}, "cleaning": False}
    with sg.Guard(path, sg.Spec.from_dict(spec | {"features": features})) as guard:
        guard.push(random_messages(1))
    quotes = query(path, "FROM quotes WHERE symbol = 'A' AND reason IS NULL ORDER BY seq")
    found = {row["t0"] - 1: row for row in samples(path) if row["symbol"] == "A"}
    assert sum(row["flow"] is not None for row in found.values()) > 20

    def second(q):
        if min(len(q["bid_prices"]), len(q["ask_prices"])) > 1:
            lists = {"bid": "bid_prices", "ask": "ask_prices"}
            lists |= {"bid_size": "bid_sizes", "ask_size": "ask_sizes"}
            return {name: q[column][1] for name, column in lists.items()}
        return {}

    for before, now in zip(quotes, quotes[1:]):  # noqa: B905, RUF007
        if row := found.get(now["time"]):
            flow = naive.order_flow(second(before), second(now))
            assert row["flow"] == (flow if second(before) and second(now) else None)
            assert row["size"] == [*now["bid_sizes"], None, None][2]
            asks = now["ask_prices"]
            own = asks[1] * sum(now["ask_sizes"][:3]) if len(asks) > 1 else None
            assert row["own"] == row["other"] == own


@pytest.mark.parametrize("zone", ["America/Chicago", "Pacific/Auckland", "Pacific/Pago_Pago"])
def test_the_time_of_day_is_local(path, zone):
    spec = {
        "hours": {"timezone": zone, "open": "17:00", "close": "16:00"},
        "sampling": {"ticks": 1},
        "label": {"horizon": "1s", "max_gap": "1d"},
        "features": {"time": "time_of_day", "day": "day_of_week"},
    }
    with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
        guard.push(steady(-60 * 86_400, 0, step=17_777))  # across changes of daylight saving
    found = samples(path)
    assert len(found) > 150
    for row in found:
        local = datetime.fromtimestamp(row["t0"] // S, ZoneInfo(zone))
        seconds = local.hour * 3600 + local.minute * 60 + local.second
        assert (int(row["time"]), row["day"]) == (seconds, local.weekday())
