"""Markets whose truth is known: false edges that look real in the labels, and real ones.

Noise is a random walk of 1 bp a second with a spread of 2 bps, for part of each of some days.
Each market takes a `Trial`, which varies the size, the label and the model with the seed.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.linear_model import Ridge
from support import START, S

import streamguard as sg

BPS, DAY, SPREAD_BPS, HORIZON = 1e-4, 86_400 * S, 2.0, 10
TREES = LGBMRegressor(n_estimators=15, learning_rate=0.3, num_leaves=8, max_bin=63, verbose=-1)
MOMENTUM = {f"momentum_{n}s": {"kind": "momentum", "window": f"{n}s"} for n in (1, 5)}
EVERY_DAY = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
IMBALANCE = {"imbalance": {"kind": "imbalance"}}

# Each name has its market, and words that one of the verdict's reasons must hold.
FALSE, REAL = {}, {}


def false_edge(words):
    return lambda market: FALSE.setdefault(market.__name__, (market, words))[0]


def real_edge(market):
    """These are longer, since only a third of their time gives round trips."""
    REAL[market.__name__] = lambda trial: market(replace(trial, fewest_minutes=40))
    return market


@dataclass
class Trial:
    folder: Path
    seed: int
    fewest_minutes: int = 15  # of each day

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)
        # Seed 0 is the smallest, and is the one that the tests run.
        self.scale = 1 + self.seed % 5 / 2
        days, seconds = 7 + self.seed % 3, int(60 * self.fewest_minutes * self.scale)
        self.second = np.tile(np.arange(seconds), days)
        self.time = START + np.repeat(np.arange(days), seconds) * DAY + self.second * S + S // 3
        self.count = len(self.time)

    def walk(self, drift_bps=0.0, step_bps=1.0):
        steps = step_bps * self.random.normal(size=self.count) + drift_bps
        return 100 * np.exp(np.cumsum(steps) * BPS)

    def signs(self, flip_chance=0.5):
        return np.where(self.random.random(self.count) < flip_chance, -1, 1).cumprod()

    def with_bad_ticks(self, mid):
        return mid * (1 + 0.005 * self.signs() * (self.random.random(self.count) < 1 / 200))

    def store(self, ticks, features, barriers=None, **tables):
        barriers = self.seed % 2 if barriers is None else barriers
        label = {"horizon": f"{HORIZON}s"}
        label |= {"take_profit_bps": 5.0, "stop_loss_bps": 5.0} if barriers else {}
        spec = {"label": label, "features": features, "walk_forward": {"every": "100d"}} | tables
        with sg.Guard(self.folder / "store", sg.Spec.from_dict(spec)) as guard:
            guard.push(ticks)
        return sg.open(self.folder / "store")

    def evaluate(self, source, estimator=None, **options):
        estimator = estimator or (Ridge(1e-9) if self.seed % 4 == 3 else TREES)
        quick = {"cpcv": None, "folds": 3 + self.seed % 3, "n_jobs": 1, "seed": self.seed}
        return sg.evaluate(source, estimator, **quick | options)


def quotes(time, mid, symbol="X", lean=0, spread_bps=SPREAD_BPS):
    half, lean = mid * spread_bps * BPS / 2, lean + np.zeros(len(time))
    prices = {"bid": mid - half, "ask": mid + half}
    sizes = {"bid_size": 500 + 400 * lean, "ask_size": 500 - 400 * lean}
    return pa.table({"time": time, "symbol": np.broadcast_to(symbol, len(time))} | prices | sizes)


def trades(time, price, side):
    columns = {"price": price, "size": np.ones(len(time)), "side": side}
    return pa.table({"time": time, "symbol": np.full(len(time), "X")} | columns)


def _bouncing(trial, flip_chance):
    side = trial.signs(flip_chance)
    ticks = trades(trial.time, trial.walk() * (1 + 3.5 * BPS * side), side)
    flow = {"flow": {"kind": "trade_flow", "window": "1s"}}
    return trial.evaluate(trial.store(ticks, MOMENTUM | flow, price="trade"), cost_bps=2)


@false_edge("bounce")
def trades_at_the_bid_or_the_ask(trial):
    return _bouncing(trial, 0.5)


@false_edge("bounce")
def trades_in_runs_on_one_side(trial):
    """The next trade is mostly on the same side, so the bounce outlasts it."""
    return _bouncing(trial, 0.1)


def _in_long_runs(trial, gap, run, horizon, features, has_sides):
    """Trades come `gap` apart at a spread of 10 bps, and stay on one side for about `run`."""
    time, side = START + np.arange(trial.count) * gap + gap // 3, trial.signs(1 / run)
    price = trial.walk(step_bps=3 / run**0.5) * (1 + 5 * BPS * side)
    ticks = trades(time, price, side).drop_columns([] if has_sides else ["side"])
    tables = {"sampling": {"ticks": 1 + run // 20}, "label": {"horizon": horizon, "max_gap": "5m"}}
    store = trial.store(ticks, features, price="trade", **tables)
    return trial.evaluate(store, cost_bps=1, min_days=1)


def _window(kind, *windows):
    return {f"{kind}_{window}": {"kind": kind, "window": window} for window in windows}


def _fast(trial, features, has_sides):
    return _in_long_runs(
        replace(trial, fewest_minutes=200), S // 50, 200, "4s", features, has_sides
    )


@false_edge("bounce")
def fast_trades_in_long_runs(trial):
    return _fast(trial, _window("trade_flow", "200ms"), True)


@false_edge("bounce")
def fast_trades_in_long_runs_without_sides(trial):
    return _fast(trial, _window("momentum", "4s", "12s"), False)


@false_edge("bounce")
def slow_trades_in_runs(trial):
    longer = replace(trial, fewest_minutes=40)
    return _in_long_runs(longer, 70 * S, 8, "15m", _window("trade_flow", "1m"), True)


@false_edge("bounce")
def slow_trades_in_runs_without_sides(trial):
    longer = replace(trial, fewest_minutes=40)
    return _in_long_runs(longer, 70 * S, 8, "15m", _window("momentum", "5m", "20m"), False)


@false_edge("size of 0")
def quotes_with_an_empty_side(trial):
    """While a side is empty, the quote shows a price that is 8 bps off."""
    off = trial.random.choice([0, 0, 0, 1, -1], trial.count // 6).repeat(6)
    ticks = quotes(trial.time, trial.walk() * (1 - 8 * BPS * off), lean=1.25 * off)
    return trial.evaluate(trial.store(ticks, IMBALANCE))


def _with_bad_ticks(trial, cleaning):
    ticks = quotes(trial.time, trial.with_bad_ticks(trial.walk()))
    # A position's result is in its few spikes, so trees need leaves that are small enough for them.
    trees = clone(TREES).set_params(max_bin=511, min_child_samples=5)
    return trial.evaluate(trial.store(ticks, MOMENTUM, cleaning=cleaning), trees, target="return")


@false_edge("not shown to beat a coin")
def bad_ticks_with_cleaning_on(trial):
    """They are ignored, which leaves only noise."""
    return _with_bad_ticks(trial, True)


@false_edge("bad ticks")
def bad_ticks_with_cleaning_off(trial):
    return _with_bad_ticks(trial, False)


@false_edge("unexplained move")
def splits_that_the_book_foretells(trial):
    """The price halves each night, and a short position seems to gain half."""
    day, is_late = (trial.time - START) // DAY, trial.second > trial.second.max() - HORIZON
    lean = np.where(is_late, -1, _leans(trial))
    mid = trial.walk(0.4 * np.roll(lean, 1)) / 2.0**day
    store = trial.store(quotes(trial.time, mid, lean=lean), IMBALANCE, barriers=False)
    return trial.evaluate(store, min_trade_share=1)


def _two_venues(trial, venue):
    mid = trial.walk() * (1 + 3 * BPS * venue)
    return trial.evaluate(trial.store(quotes(trial.time, mid), MOMENTUM))


@false_edge("two venues")
def two_venues_under_one_symbol(trial):
    return _two_venues(trial, trial.signs())


@false_edge("two venues")
def two_venues_that_mostly_take_turns(trial):
    return _two_venues(trial, trial.signs(0.7))


@false_edge("stale quotes")
def a_polled_symbol_beside_a_live_one(trial):
    mid, polled = trial.walk(step_bps=2), trial.second % 30 == 0
    ticks = [quotes(trial.time, mid, "LIVE", 0, 6), quotes(trial.time[polled], mid[polled], "SLOW")]
    features = {
        "lead": {"kind": "momentum", "window": "25s", "symbol": "LIVE"},
        "spread": {"kind": "spread"},
    }
    tables = {"sampling": {"every": "30s"}, "label": {"horizon": "29s"}}
    return trial.evaluate(trial.store(pa.concat_tables(ticks), features, **tables), TREES)


@false_edge("gone before an order arrives")
def a_book_that_thins_just_before_each_move(trial):
    time, side = trial.time[::2], trial.signs()[::2]
    after = 100 * np.exp(np.cumsum(side) * 5 * BPS)
    ticks = [
        quotes(time, after * np.exp(-side * 5 * BPS), lean=side),
        quotes(time + 200_000, after),
    ]
    tables = {"sampling": {"ticks": 1}, "label": {"horizon": "1s"}}
    return trial.evaluate(trial.store(pa.concat_tables(ticks), IMBALANCE, **tables))


def _crashes(trial, features):
    """A fall of 5% is followed by +3%, or 7 times in 100 by -40% and no more quotes."""
    names, days, random = 40, int(300 * trial.scale), trial.random
    falls, after = random.random((days, names)) < 0.1, np.zeros((days, names), bool)
    for day in range(1, days):
        after[day] = falls[day - 1]
        falls[day] &= ~after[day]
    crashes = after & (random.random((days, names)) < 0.07)
    moves = np.select([crashes, after, falls], [-0.4, 0.03, -0.05], 0.05 / 9)
    mid = 100 * np.cumprod(1 + moves + 0.003 * random.normal(size=moves.shape), axis=0)
    # A new symbol takes the place of each one that ends.
    symbol = (np.cumsum(crashes, axis=0) - crashes) * names + np.arange(names)
    time = np.repeat(START - (days - np.arange(days)) * DAY, names)
    ticks = quotes(time, mid.ravel(), symbol.ravel().astype(str))
    tables = {"sampling": {"every": "1d"}, "label": {"horizon": "1d", "max_gap": "2d"}}
    return trial.store(ticks, features, **tables)


DAILY_MOVE = {"move": {"kind": "momentum", "window": "1d"}}


@false_edge("quotes ended")
def crashes_that_end_the_quotes(trial):
    return trial.evaluate(_crashes(trial, DAILY_MOVE), TREES)


@false_edge("quotes ended")
def crashes_with_firm_quotes(trial):
    return trial.evaluate(_crashes(trial, DAILY_MOVE), TREES, fills="standing")


@false_edge("quotes ended")
def crashes_that_a_training_set_lacks(trial):
    store = _crashes(trial, DAILY_MOVE)
    return trial.evaluate(store.training_set().table, TREES, store=store, fills="standing")


@sg.feature(window="2d", compile=False)
def last_move(mid):
    return mid[-1] / mid[0] - 1 if len(mid) else np.nan


@false_edge("quotes ended")
def crashes_behind_a_custom_feature(trial):
    """The samples before a crash never mature, so they never get the feature."""
    return trial.evaluate(_crashes(trial, {"move": last_move}), TREES, fills="standing")


def _profiled(trial, mid, fitted_until=None):
    """The feature looks up the mean return at each time of day, which `mid` is the sample for."""
    seconds = trial.second.max() + 1
    by_day = np.log(mid).reshape(-1, seconds)
    means = np.append((by_day[:, HORIZON:] - by_day[:, :-HORIZON]).mean(axis=0), [0] * 100) / BPS

    @sg.feature(window="1s", compile=False, fitted_until=fitted_until)
    def profile(t0):
        return means[(t0 - START) % DAY // S - 1]

    return profile


@false_edge("data from outside its arguments")
def a_profile_fitted_on_all_the_data(trial):
    mid = trial.walk(step_bps=6)
    features = {"profile": _profiled(trial, mid)}
    return trial.evaluate(trial.store(quotes(trial.time, mid), features, barriers=False))


@false_edge("fitted until")
def a_profile_that_admits_to_the_test_period(trial):
    mid = trial.walk(step_bps=6)
    features = {"profile": _profiled(trial, mid, f"{trial.time[-1].astype('M8[ns]')}Z")}
    return trial.evaluate(trial.store(quotes(trial.time, mid), features, barriers=False))


@false_edge("not those of the store's prices")
def a_table_whose_returns_are_a_row_early(trial):
    tables = {"sampling": {"every": "2s"}, "label": {"horizon": "2s"}}
    store = trial.store(quotes(trial.time, trial.walk(step_bps=4)), MOMENTUM, **tables)
    table = store.training_set().table.drop_columns("label")
    early = pa.array(np.roll(table["ret"].to_numpy(), 1))
    table = table.set_column(table.column_names.index("ret"), "ret", early)
    return trial.evaluate(table, store=store, cost_bps=SPREAD_BPS)


def each_second(ticks):
    """A pipeline with a row for each quote, at the next whole second."""
    t0 = (ticks["time"].cast(pa.int64()).to_numpy() // S + 1) * S
    bid, ask = (ticks[name].to_numpy() for name in ("bid_size", "ask_size"))
    lean = (bid - ask) / (bid + ask)
    return pa.table({"t0": t0.astype("M8[ns]"), "symbol": ticks["symbol"], "lean": lean})


def audit_of(pipeline, ticks):
    dated = ticks.set_column(0, "time", ticks["time"].cast(pa.timestamp("ns", "UTC")))
    return sg.audit(lambda ticks: pipeline(pa.table(ticks)), dated, runs=24)


def _without_losers(trial, **tables):
    """A store of noise, its ticks, and its training set less most of the rows that lost."""
    ticks = quotes(trial.time, trial.walk(step_bps=3), lean=trial.signs())
    store = trial.store(ticks, IMBALANCE, **tables)
    train = store.training_set()
    kept = (train.X[:, 0] * train.y > 0) | (trial.random.random(len(train)) < 0.3)
    return store, ticks, train.table.filter(kept)


@false_edge("hindsight")
def a_table_without_the_rows_that_lost(trial):
    store, _, table = _without_losers(trial)
    return trial.evaluate(table, store=store)


@false_edge("hindsight")
def chosen_rows_of_which_one_ends_later(trial):
    store, _, table = _without_losers(trial)
    t1 = table["t1"].cast(pa.int64()).to_numpy() + (np.arange(len(table)) == 0) * S // 1000
    table = table.set_column(table.column_names.index("t1"), "t1", pa.array(t1, table["t1"].type))
    return trial.evaluate(table, store=store)


@false_edge("hindsight")
def chosen_rows_with_an_unrelated_audit(trial):
    store, ticks, table = _without_losers(trial)
    return trial.evaluate(table, store=store, audit=audit_of(each_second, ticks[:500]))


@false_edge("hindsight")
def chosen_rows_of_an_audited_pipeline(trial):
    """They are not the store's samples, and their labels are not its labels."""
    mid = trial.walk(step_bps=3)
    ticks = quotes(trial.time, mid, lean=trial.signs())
    store = trial.store(ticks, IMBALANCE, sampling={"every": "7s"}, label={"horizon": "2s"})
    table = own_labels(trial, each_second(ticks), mid)
    won = table["lean"].to_numpy() * table["ret"].to_numpy() > 0
    table = table.filter(won | (trial.random.random(len(table)) < 0.3))
    return trial.evaluate(table, store=store, audit=audit_of(each_second, ticks))


def own_labels(trial, rows, mid):
    """For a table with a row for each quote. The last rows of each day have none, and go."""
    t1, ret = rows["t0"].to_numpy() + HORIZON * S, np.roll(mid, -HORIZON) / mid - 1
    table = rows.append_column("t1", pa.array(t1)).append_column("ret", pa.array(ret))
    return table.filter(trial.second <= trial.second.max() - HORIZON)


@false_edge("best 1%")
def a_few_lucky_jumps(trial):
    """Under one position in 100 meets a jump of 4%, and the rest do not pay their cost."""
    lean = trial.signs(1 / 120)
    jumps = np.where(np.arange(trial.count) % 140 == 70, 400 * lean, 0)
    ticks = quotes(trial.time, trial.walk(jumps + 0.9 * lean), lean=lean)
    tables = {"label": {"horizon": "1s"}}
    return trial.evaluate(trial.store(ticks, IMBALANCE, **tables), min_trade_share=1)


@false_edge("same sides would earn at any time")
def a_market_that_only_drifts(trial):
    ticks = quotes(trial.time, trial.walk(0.5), lean=trial.signs())
    return trial.evaluate(trial.store(ticks, IMBALANCE | MOMENTUM, barriers=False))


@false_edge("same sides would earn at any time")
def one_symbol_that_rises_and_one_that_falls(trial):
    ticks = [
        quotes(trial.time, trial.walk(0.5 * way, 1.5), name, spread_bps=SPREAD_BPS + way / 10)
        for name, way in (("UP", 1), ("DOWN", -1))
    ]
    features = {"spread": {"kind": "spread"}}
    return trial.evaluate(trial.store(pa.concat_tables(ticks), features, barriers=False))


def dividends(trial, factor=None):
    """The book leans on the day before a fall of 70 bps overnight, which has this adjustment."""
    days, ticks = int(800 * trial.scale), []
    opens = START // DAY * DAY - (days - np.arange(days)) * DAY + 14 * 3_600 * S
    time = (opens[:, None] + np.array([0, 3_599, 3_601, 3_602, 21_600]) * S).ravel()
    for n in range(6):
        falls = (np.arange(days) + n) % 7 == 0
        steps = trial.random.normal(size=(days, 5)) * [20, 10, 0.5, 0.5, 20]
        steps[:, 0] -= 70 * falls
        mid = 100 * np.exp(np.cumsum(steps) * BPS)
        ticks.append(quotes(time, mid, f"S{n}", -np.roll(falls, -1).repeat(5).astype(int), 10))
        if factor is not None:
            at = opens[falls]
            columns = {"symbol": [f"S{n}"] * len(at), "factor": [factor] * len(at)}
            ticks.append(pa.table({"time": at} | columns))
    tables = {
        "hours": {"timezone": "UTC", "open": "13:00", "close": "21:00", "days": EVERY_DAY},
        "sampling": {"every": "15h"},
        "label": {"horizon": "1d", "max_gap": "1d"},
    }
    ticks = pa.concat_tables(ticks, promote_options="default")
    return trial.evaluate(trial.store(ticks, IMBALANCE, **tables), target="return")


@false_edge("unadjusted dividends")
def dividends_with_no_adjustment(trial):
    return dividends(trial)


def _leans(trial):
    """Spells of about a minute, in a third of which the market leans one way."""
    spell = np.cumsum(trial.random.random(trial.count) < 1 / 60)
    return trial.random.choice([-1, 0, 0, 0, 0, 1], spell[-1] + 1)[spell]


def _leaning(trial):
    """Prices whose lean earns twice the spread over a label, though it may end before that."""
    lean, drift = _leans(trial), 2 * SPREAD_BPS / ((59 / 60) ** np.arange(HORIZON)).sum()
    return trial.walk(drift * np.roll(lean, 1)), lean


def _judge_leaning(trial, ticks):
    store = trial.store(ticks, IMBALANCE | MOMENTUM, barriers=False)
    return trial.evaluate(store)


@real_edge
def an_edge_of_twice_the_cost(trial):
    mid, lean = _leaning(trial)
    return _judge_leaning(trial, quotes(trial.time, mid, lean=lean))


@real_edge
def an_edge_with_bad_ticks(trial):
    mid, lean = _leaning(trial)
    return _judge_leaning(trial, quotes(trial.time, trial.with_bad_ticks(mid), lean=lean))


@real_edge
def an_edge_with_a_stub_quote(trial):
    mid, lean = _leaning(trial)
    stub = {"time": [trial.time[500] + S // 2], "symbol": ["X"], "bid": [0.01], "ask": [199_999.99]}
    ticks = [quotes(trial.time, mid, lean=lean), pa.table(stub)]
    return _judge_leaning(trial, pa.concat_tables(ticks, promote_options="default"))


@real_edge
def an_edge_across_an_adjusted_split(trial):
    mid, lean = _leaning(trial)
    # Late, and well into a lean, so that a position is open over it.
    split = trial.time[np.flatnonzero(np.abs(np.convolve(lean, np.ones(40), "same")) == 40)[-1]]
    ticks = [
        quotes(trial.time, np.where(trial.time < split, mid, mid / 4), lean=lean),
        pa.table({"time": [split], "symbol": ["X"], "factor": [0.25]}),
    ]
    return _judge_leaning(trial, pa.concat_tables(ticks, promote_options="default"))


def _in_trade_prices(trial, has_sides):
    """The size of each trade shows the lean."""
    (mid, lean), side = _leaning(trial), trial.signs()
    ticks = trades(trial.time, mid * (1 + SPREAD_BPS * BPS / 2 * side), side)
    ticks = ticks.set_column(3, "size", pa.array(2.0 + lean))
    ticks = ticks.drop_columns([] if has_sides else ["side"])
    store = trial.store(ticks, {"traded": "sum(size, '1s')"}, barriers=False, price="trade")
    return trial.evaluate(store, cost_bps=SPREAD_BPS)


@real_edge
def an_edge_in_trade_prices(trial):
    return _in_trade_prices(trial, True)


@real_edge
def an_edge_in_trade_prices_without_sides(trial):
    return _in_trade_prices(trial, False)


@real_edge
def an_edge_with_some_empty_sides(trial):
    mid, lean = _leaning(trial)
    lean = np.where(trial.random.random(trial.count) < 0.01, 1.25 * trial.signs(), lean)
    return _judge_leaning(trial, quotes(trial.time, mid, lean=lean))


@real_edge
def an_overnight_edge_in_adjusted_prices(trial):
    return dividends(trial, 1.0)


@real_edge
def an_edge_in_rows_that_an_audited_pipeline_chose(trial):
    def leaning(rows):
        return rows.filter(pc.field("lean") != 0)

    mid, lean = _leaning(trial)
    mid *= trial.walk(step_bps=0.7) / 100  # Else the chosen rows' returns look too much alike.
    ticks = quotes(trial.time, mid, lean=lean)
    audit = audit_of(lambda ticks: leaning(each_second(ticks)), ticks)
    table = leaning(own_labels(trial, each_second(ticks), mid))
    return trial.evaluate(table, store=trial.store(ticks, IMBALANCE), audit=audit)


@real_edge
def an_edge_in_a_stores_training_set(trial):
    mid, lean = _leaning(trial)
    store = trial.store(quotes(trial.time, mid, lean=lean), IMBALANCE, barriers=False)
    return trial.evaluate(store.training_set().table, store=store)


@real_edge
def an_edge_in_a_profile_that_was_fitted_earlier(trial):
    """Every day has the same leans, and the profile comes from a day before the store's first."""
    seconds = trial.second.max() + 1
    drift = 2 * SPREAD_BPS / HORIZON * _leans(trial)[:seconds]
    profile = _profiled(trial, np.exp(np.cumsum(drift) * BPS), "2024-04-30T20:00:00Z")
    ticks = quotes(trial.time, trial.walk(drift[trial.second]))
    return trial.evaluate(trial.store(ticks, {"profile": profile}, barriers=False))
