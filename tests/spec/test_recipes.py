"""Each recipe of the docs against its formula, and a short spec on real order books."""

import gzip
import json
import re
import runpy
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import InProcess
from support import ROOT, START, S, need_data, rows, samples

import streamguard as sg

PAGE = (ROOT / "docs/recipes.md").read_text()
SPECS = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
SERIES = ("ask", "ask_size", "bid", "bid_size")


class Market:
    """One symbol's ten-level books and trades, with no two at one time."""

    def __init__(self, symbol, seed, count):
        rng, self.symbol = np.random.default_rng(seed), symbol
        times = START + np.cumsum(rng.integers(1, S // 8, count))
        is_trade = (rng.random(count) < 0.2) & (np.arange(count) > 0)
        self.time, self.trade_time = times[~is_trade], times[is_trade]
        shape = (len(self.time), 10)
        best = 10_000 + np.cumsum(rng.choice([-1, 0, 0, 1], shape[0]))[:, None]
        self.bid = (best + 1 - np.cumsum(rng.integers(1, 3, shape), axis=1)) / 100
        self.ask = (best + np.cumsum(rng.integers(1, 3, shape), axis=1)) / 100
        self.bid_size, self.ask_size = rng.integers(1, 50, (2, *shape)).astype(float)
        self.mid = (self.bid[:, 0] + self.ask[:, 0]) / 2
        standing = self.time.searchsorted(self.trade_time) - 1
        self.side = rng.choice([-1, 1], len(standing))
        self.price = np.where(self.side > 0, self.ask[standing, 0], self.bid[standing, 0])
        self.size = rng.integers(1, 9, len(standing)).astype(float)

    def tables(self):
        books = {"time": self.time, "symbol": [self.symbol] * len(self.time)}
        for series in SERIES:
            name = series if "size" in series else f"{series}_price"
            books |= {f"{name}_{k + 1}": getattr(self, series)[:, k] for k in range(10)}
        trades = {"time": self.trade_time, "symbol": [self.symbol] * len(self.price)}
        return [pa.table(books), pa.table(trades | {"price": self.price, "size": self.size})]

    def updates(self, t0, seconds):
        return np.flatnonzero((t0 - seconds * S <= self.time) & (self.time < t0))

    def trades(self, t0, seconds):
        return np.flatnonzero((t0 - seconds * S <= self.trade_time) & (self.trade_time < t0))

    def growth(self, t0, seconds):
        return self.mid[self.time < t0][-1] / self.mid[self.time < t0 - seconds * S][-1]


X, ES = Market("X", 0, 4000), Market("ES", 1, 4200)


def ofi(t0):
    at = X.updates(t0, 10)

    def joined(prices, sizes):
        new, old = sizes[at], sizes[at - 1]
        return np.select(
            [prices[at] > prices[at - 1], prices[at] < prices[at - 1]], [new, -old], new - old
        )

    flow = (joined(X.bid, X.bid_size) - joined(-X.ask, X.ask_size)).sum(axis=0)
    return flow / np.mean([X.bid_size[at], X.ask_size[at]])


def book(t0):
    return [getattr(X, series)[X.time < t0][-1, k] for k in range(10) for series in SERIES]


def kyle(t0):
    at = X.updates(t0, 60)
    signed = np.bincount(X.time.searchsorted(X.trade_time), X.side * X.size, len(X.time))
    return [np.polyfit(signed[at], 1e4 * np.log(X.mid[at] / X.mid[at - 1]), 1)[0]]


def roll(t0):
    at, changes = X.trades(t0, 60), np.diff(X.price, prepend=np.nan)
    if at[0] < 2:  # The first trades have no change, so the means are of different trades.
        return None
    return [2 * np.sqrt(-np.cov(changes[at], changes[at - 1], bias=True)[0, 1])]


def amihud(t0):
    at = X.trades(t0, 60)
    return [1e6 * abs(X.growth(t0, 60) - 1) / (X.price[at] @ X.size[at])]


def vpin(t0):
    buckets = [X.trades(t0 - back * S, 20) for back in (0, 20, 40)]
    bought, sold = (
        np.array([X.size[at][X.side[at] == s].sum() for at in buckets]) for s in (1, -1)
    )
    return [bought[0] - sold[0], abs(bought - sold).sum() / (bought + sold).sum()]


def lead(t0):
    return 1e4 * np.log([X.growth(t0, 2), ES.growth(t0, 2) / X.growth(t0, 2)])


RECIPES = dict(zip((ofi, book, kyle, roll, amihud, vpin, lead), SPECS, strict=True))


def assert_follows(formula, text):
    spec = sg.Spec.parse(text)
    found = [
        row for row in rows(sg.compute(X.tables() + ES.tables(), spec)) if row["symbol"] == "X"
    ]
    checked = [(row, wanted) for row in found if (wanted := formula(row["t0"])) is not None]
    assert len(checked) > 100
    for row, wanted in checked:
        assert [row[name] for name in spec.features] == pytest.approx(wanted, rel=1e-8, abs=1e-10)


@pytest.mark.parametrize("formula", RECIPES)
def test_a_recipe_gives_its_formula(formula):
    assert_follows(formula, RECIPES[formula])


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("formula", "right", "wrong"),
    [(ofi, "'10s'", "'9s'"), (kyle, "signed_volume", "volume"), (lead, "'ES'", "'X'")],
)
def test_a_wrong_recipe_is_seen(formula, right, wrong):
    with pytest.raises(AssertionError):
        assert_follows(formula, RECIPES[formula].replace(right, wrong))


def test_deeplobs_input_is_the_last_hundred_books(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(X.tables()[0], "books.parquet")
    (tmp_path / "deeplob.toml").write_text(RECIPES[book])
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    last = X.time.searchsorted(names["sequences"].t0[31].astype(np.int64)) - 1
    expected = [book(time + 1) for time in X.time[last - 990 : last + 1 : 10]]
    assert np.array_equal(names["batch"][31], expected)


BINANCE = """\
sampling.every = "1s"
label.horizon = "10s"

[features.book]
each = "{series}[{level}]"
level = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
series = ["ask", "ask_size", "bid", "bid_size"]

[features.flow]
each = "sum(order_flow[{level}], '5s')"
level = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
"""


@pytest.mark.parametrize("market", ["spot", "usdm"])
def test_real_books_give_the_same_from_files_and_live(path, tmp_path, broker, started, market):
    file, spec = need_data("binance-ws", market, "btcusdt_20240808.gz"), sg.Spec.parse(BINANCE)
    assert len(BINANCE.splitlines()) < 20 and len(spec.features) == 50
    sg.ingest(tmp_path / "files", file, spec)
    publish = runpy.run_path(ROOT / "docs/collectors/binance.py")["publish"]
    guard = started(InProcess(path, broker.url, tomllib.loads(BINANCE))).ready()
    with sg.Publisher(broker.url, "feed") as publisher:
        for line in gzip.decompress(file.read_bytes()).decode().splitlines():
            stamp, message = int(line[:19]), json.loads(line[20:])
            publish(publisher, {"s": "BTCUSDT"} | message.get("data", message), stamp)
    guard.stop()
    found = samples(path)
    assert found == samples(tmp_path / "files") and len(found) > 300
    assert all(len({row[name] for row in found}) > 20 for name in spec.features)
    assert sg.verify(path, replay=True).faults == []
    assert sg.verify(tmp_path / "files", replay=True).faults == []
