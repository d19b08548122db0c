"""Pipelines with the classic leaks, each beside its honest twin, and ticks to run them on."""

import numpy as np
import pandas as pd
from support import START

TWINS = {
    "vwap_after": "vwap_before",
    "shifted": "lagged",
    "centred": "trailing",
    "z_whole": "z_expanding",
    "back_filled": "forward_filled",
    "bar_at_start": "bar_at_end",
    "join_forward": "join_backward",
    "join_nearest": "join_backward",
    "join_inclusive": "join_backward",
}


def made_up(count=3000, symbols=("X",), seed=0):
    """Most stamps repeat, and most mids do not change."""
    random = np.random.default_rng(seed)
    steps = random.integers(1, 1500, count) * (random.random(count) < 0.25) * 10**6
    bid = (1400 + random.choice([-1, 0, 1], count, p=[0.02, 0.96, 0.02]).cumsum()) / 100
    time = pd.to_datetime(START + steps.cumsum(), utc=True)
    symbol = random.choice(symbols, count)
    return pd.DataFrame({"time": time, "symbol": symbol, "bid": bid, "ask": bid + 0.01})


def each_second(ticks):
    return ticks.set_index("time").bid.resample("1s", label="right").last().rename_axis("t0")


def with_features(**features):
    return lambda ticks: each_second(ticks).ffill().to_frame().assign(**features)


def in_pandas(quotes, trades):
    quotes["mid"] = (quotes.bid + quotes.ask) / 2
    trades["value"] = trades.price * trades["size"]
    mids = quotes.set_index("time").mid
    mid = mids.resample("1s", label="right").last().ffill()
    grid = mid.index.rename("t0")
    traded = trades.set_index("time").resample("1s", label="right")
    sums = traded[["value", "size"]].sum().reindex(grid, fill_value=0).rolling(30).sum()
    last_trade = traded.price.last().reindex(grid)

    def joined(direction, exact=False):
        return pd.merge_asof(
            grid.to_frame(index=False),
            quotes[["time", "mid"]],
            left_on="t0",
            right_on="time",
            direction=direction,
            allow_exact_matches=exact,
        ).mid.to_numpy()

    def bar(label):
        return mids.resample("5s", label=label).last().ffill().reindex(grid, method="ffill")

    return pd.DataFrame(
        {
            "vwap_after": (sums.value / sums["size"]).shift(-30),
            "vwap_before": sums.value / sums["size"],
            "shifted": mid.shift(-1),
            "lagged": mid.shift(1),
            "centred": mid.rolling(11, center=True).mean(),
            "trailing": mid.rolling(11).mean(),
            "z_whole": (mid - mid.mean()) / mid.std(),
            "z_expanding": (mid - mid.expanding().mean()) / mid.expanding().std(),
            "back_filled": last_trade.bfill(),
            "forward_filled": last_trade.ffill(),
            "bar_at_start": bar("left"),
            "bar_at_end": bar("right"),
            "join_forward": joined("forward"),
            "join_nearest": joined("nearest"),
            "join_inclusive": joined("backward", exact=True),
            "join_backward": joined("backward"),
        },
        index=grid,
    )


IN_SQL = """
WITH mids AS (
    SELECT epoch_ns(time) AS ns, arg_max((bid + ask) / 2, seq) AS mid FROM quotes GROUP BY 1
), grid AS (
    SELECT 1000000000 * unnest(range(min(ns) // 1000000000 + 1, max(ns) // 1000000000 + 2)) AS t0
    FROM mids
), traded AS (
    SELECT (epoch_ns(time) // 1000000000 + 1) * 1000000000 AS t0, sum(price * size) AS value,
        sum(size) AS size, arg_max(price, seq) AS price
    FROM trades GROUP BY 1
), bars AS (
    SELECT ns // 5000000000 * 5000000000 AS start, arg_max(mid, ns) AS close FROM mids GROUP BY 1
)
SELECT g.t0,
    sum(value) OVER later / sum(size) OVER later AS vwap_after,
    sum(value) OVER earlier / sum(size) OVER earlier AS vwap_before,
    lead(b.mid) OVER w AS shifted,
    lag(b.mid) OVER w AS lagged,
    avg(b.mid) OVER (w ROWS BETWEEN 5 PRECEDING AND 5 FOLLOWING) AS centred,
    avg(b.mid) OVER (w ROWS 10 PRECEDING) AS "trailing",
    (b.mid - avg(b.mid) OVER ()) / stddev(b.mid) OVER () AS z_whole,
    (b.mid - avg(b.mid) OVER w) / stddev(b.mid) OVER w AS z_expanding,
    first_value(price IGNORE NULLS) OVER (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
        AS back_filled,
    last_value(price IGNORE NULLS) OVER w AS forward_filled,
    opened.close AS bar_at_start,
    closed.close AS bar_at_end,
    f.mid AS join_forward,
    if(f.ns - g.t0 < g.t0 - b.ns, f.mid, b.mid) AS join_nearest,
    i.mid AS join_inclusive,
    b.mid AS join_backward
FROM grid AS g
ASOF LEFT JOIN mids AS b ON g.t0 > b.ns
ASOF LEFT JOIN mids AS i ON g.t0 >= i.ns
ASOF LEFT JOIN mids AS f ON g.t0 < f.ns
ASOF LEFT JOIN bars AS opened ON g.t0 >= opened.start
ASOF LEFT JOIN bars AS closed ON g.t0 >= closed.start + 5000000000
LEFT JOIN traded ON traded.t0 = g.t0
WINDOW w AS (ORDER BY g.t0),
    later AS (ORDER BY g.t0 ROWS BETWEEN 1 FOLLOWING AND 30 FOLLOWING),
    earlier AS (ORDER BY g.t0 ROWS 29 PRECEDING)
"""
