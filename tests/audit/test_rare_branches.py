"""Leaks that only a spike, a gap or an outlier sets off, on ticks that have none."""

import numpy as np
import pandas as pd
from audited import each_second, made_up, with_features
from support import START, S

import streamguard as sg


def calm(seconds=2340, symbols=("X",)):
    random, count = np.random.default_rng(0), 2 * seconds * len(symbols)
    bid = 100 * np.exp(random.normal(0, 5e-5, count).cumsum())
    time = pd.to_datetime(START + S // 7 + np.arange(count) * (S // 2 // len(symbols)), utc=True)
    columns = {"time": time, "symbol": np.resize(symbols, count), "bid": bid, "ask": bid + 0.02}
    return pd.DataFrame(columns | {"bid_size": random.integers(100, 900, count)})


def despiked(price, limit):
    """A move is dropped if the next bar takes it back."""
    move = price.pct_change()
    back = move.shift(-1)
    return price.mask((move.abs() > limit) & (back * move < 0) & (back.abs() > limit)).ffill()


def on_bars(ticks):
    bars = ticks.set_index("time").resample("1s", label="right").last().rename_axis("t0")
    bid, spread, size = bars.bid.ffill(), bars.ask - bars.bid, bars.bid_size
    slow = bid.resample("5s", label="right", closed="right").last()
    deviation = bid.pct_change().rolling(100).std().shift()
    leaky = {
        "spike": despiked(bid, 0.01),
        "huge_spike": despiked(bid, 0.5),
        "dip": bid.mask((bid < 0.9 * bid.shift()) & (bid.shift(-1) > 1.1 * bid)),
        "by_deviation": despiked(bid, 10 * deviation),
        "smoothed": despiked(bid, 0.01).ewm(span=200).mean(),
        "slow_bars": despiked(slow, 0.01).reindex(bid.index, method="ffill"),
        "wide": spread.ffill().mask(spread > 0.2, spread.shift(-1)),
        "large": size.ffill().mask(size > 5000, size.shift(-1)),
        "gap": bars.bid.interpolate(),
        "long_gap": bars.bid.ffill(limit=2).bfill(),
        "zero": bid.mask(bid <= 0, bid.shift(-1)),
    }
    honest = {
        "held": bid.mask(bid.pct_change().abs() > 0.01).ffill(),
        "median": bid.rolling(5).median(),
        "deviation": deviation,
        "score": (bid - bid.expanding().mean()) / bid.expanding().std(),
        "lagged": np.log(bid).shift(40),
        "filled": bars.bid.ffill(limit=2),
    }
    return pd.DataFrame(leaky | honest)


HONEST = ["held", "median", "deviation", "score", "lagged", "filled"]


def test_each_rare_branch_is_run_and_honest_filters_pass():
    report = sg.audit(on_bars, calm())
    assert report.passed == HONEST and not report.untested and report.runs <= 70
    assert report.leaks["huge_spike"].planted == "a spike"
    assert "with a spike planted before it" in str(report) and "proven" not in str(report)


def test_a_filter_that_fires_in_one_bar_of_a_day_is_caught():
    ticks = calm()
    ticks.loc[3000:3001, ["bid", "ask"]] *= 1.05
    report = sg.audit(with_features(clean=lambda f: despiked(f.bid, 0.01)), ticks, runs=20)
    assert list(report.leaks) == ["clean"] and report.passed == ["bid"]


def test_a_filter_on_ticks_that_drops_rows_is_caught_in_sql():
    query = """
    SELECT symbol, epoch_ns(time) + 1 AS t0, bid FROM ticks
    WINDOW w AS (PARTITION BY symbol ORDER BY time)
    QUALIFY NOT coalesce(bid > 1.4 * lag(bid) OVER w AND bid > 1.4 * lead(bid) OVER w, false)
    """
    assert list(sg.audit(query, calm(300, ("A", "B")), runs=24).leaks) == ["t0"]


def test_what_could_not_be_planted_is_named_as_an_assumption():
    def strict(ticks):
        assert (ticks.bid > 0).all()
        return each_second(ticks)

    report = sg.audit(strict, made_up(1000))
    assert report.ok and not report.failures and "no leak found" in str(report)
    assert "crossed prices set off no leak (the pipeline failed on them)" in str(report)
    assert "takes more than runs=20" in str(sg.audit(each_second, made_up(1000), runs=20))


def test_a_small_change_in_a_large_whole_number_or_a_time_is_a_leak():
    def pipeline(ticks):
        ns, total = ticks.time.astype("int64"), 10**13 + (ticks.bid_size // 1).cumsum()
        own = {"ns": ns, "ms": ns // 10**6, "seconds": ns / 1e9, "total": total}
        columns = {
            f"{when}_{name}": column.shift(by)
            for name, column in own.items()
            for when, by in (("next", -1), ("last", 1))
        }
        return pd.DataFrame({"t0": ticks.time + pd.Timedelta(1, "ns")} | columns)

    report, names = sg.audit(pipeline, calm(300), runs=24), ("ns", "ms", "seconds", "total")
    assert set(report.leaks) == {f"next_{name}" for name in names}
    assert set(report.passed) == {f"last_{name}" for name in names}
