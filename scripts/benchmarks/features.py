"""Features beside tuned Polars on one thread, in CPU time: `compute`, `ingest`, and their growth.

The twenty features are five kinds over four windows. The ticks are three days of BAC where the real
data is present, and simulated otherwise.
"""

import os
import shutil
import time
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from support import DATA

import streamguard as sg
from benchmarks.measure import report, seconds
from streamguard.sources.simulation import simulate

os.environ["POLARS_MAX_THREADS"] = "1"
import polars as pl

S, START, ROUNDS = 10**9, 1_600_000_000 * 10**9, 7
WINDOWS = (1, 5, 30, 300)
KINDS = ("momentum", "volatility", "order_flow_imbalance", "trade_flow", "tick_count")
TWENTY = {f"{k}_{w}": {"kind": k, "window": f"{w}s"} for k in KINDS for w in WINDOWS}
SUMS = ("squares", "order_flow_imbalance", "tick_count")


def spec_of(features, sampling=None, **more):
    label = {"horizon": "10s", "take_profit_bps": 10.0, "stop_loss_bps": 10.0}
    tables = {"sampling": sampling or {"every": "1s"}, "label": label, "features": features}
    return sg.Spec.from_dict(tables | more)


def quotes_and_trades():
    """As a notebook would hold them, with the symbol as a category."""
    if (DATA / "plain").exists():
        types = {"time": pa.timestamp("ns", "UTC"), "symbol": pa.dictionary(pa.int32(), "string")}
        types |= dict.fromkeys(("bid_size", "ask_size", "size"), pa.float64())
        options = pyarrow.csv.ConvertOptions(column_types=types)
        return [
            pa.concat_tables(
                pyarrow.csv.read_csv(file, convert_options=options)
                for file in sorted(DATA.glob(f"plain/BAC_{kind}_*"))
            ).combine_chunks()
            for kind in ("quotes", "trades")
        ]
    ticks = simulate(["X"], START, 2_000_000, 30, 0, 0.15)
    is_trade = ticks["price"].is_valid()
    return [
        ticks.filter(ticks["bid"].is_valid()).select(
            ["time", "symbol", "bid", "ask", "bid_size", "ask_size"]
        ),
        ticks.filter(is_trade).select(["time", "symbol", "price", "size"]),
    ]


def in_polars(quotes, trades, each_update=False):
    """The twenty features of one symbol. It checks, cleans and labels nothing."""
    c, t = pl.col, pl.col("time")
    bid, ask, bids, asks = map(c, ("bid", "ask", "bid_size", "ask_size"))
    flow = (
        (bid >= bid.shift()) * bids
        - (bid <= bid.shift()) * bids.shift()
        - (ask <= ask.shift()) * asks
        + (ask >= ask.shift()) * asks.shift()
    )
    updates = (
        quotes.lazy()
        .select(t.to_physical(), bid, ask, bids, asks)
        .filter((t != t.shift(-1)).fill_null(True))
        .select(t.set_sorted(), mid=(bid + ask) / 2, order_flow_imbalance=flow.fill_null(0))
        .with_columns(squares=(c("mid").log().diff() ** 2).fill_null(0), tick_count=1.0)
        .collect()
    )
    before = updates["time"].search_sorted(trades["time"].to_physical()).clip(1) - 1
    side = (trades["price"] - updates["mid"].gather(before)).round(9).sign()
    signed = pl.DataFrame({"time": trades["time"].to_physical(), "flow": side * trades["size"]})
    return (_on_updates if each_update else _on_seconds)(updates, signed)


def _on_seconds(updates, signed):
    """Bucket by second, then take rolling sums."""
    c, second = pl.col, (pl.col("time") // S + 1).set_sorted()
    buckets = updates.group_by(t0=second, maintain_order=True).agg(c("mid").last(), c(SUMS).sum())
    traded = signed.group_by(t0=second, maintain_order=True).agg(trade_flow=c("flow").sum())
    days = buckets.group_by(c("t0") // 86_400, maintain_order=True).agg(
        first=c("t0").min(), last=c("t0").max()
    )
    sums = (*SUMS, "trade_flow")
    return (
        days.lazy()
        .select(t0=pl.int_ranges("first", c("last") + 1).explode())
        .join(buckets.lazy(), on="t0", how="left", maintain_order="left")
        .join(traded.lazy(), on="t0", how="left", maintain_order="left")
        .with_columns(c("mid").forward_fill(), c(sums).fill_null(0))
        .select(
            c("t0") * S,
            *((c("mid") / c("mid").shift(w) - 1).alias(f"momentum_{w}") for w in WINDOWS),
            *(c("squares").rolling_sum(w).abs().sqrt().alias(f"volatility_{w}") for w in WINDOWS),
            *(c(name).rolling_sum(w).alias(f"{name}_{w}") for name in sums[1:] for w in WINDOWS),
        )
        .collect()
    )


def _on_updates(updates, signed):
    """Differences of running sums, which is several times faster than `rolling`."""
    t0, mid = updates["time"] + 1, updates["mid"]
    totals = {name: updates[name].cum_sum() for name in SUMS}
    flow = pl.concat([pl.Series([0.0]), signed["flow"].cum_sum()])
    flow_now, columns = flow.gather(signed["time"].search_sorted(t0)), {"t0": t0}
    for w in WINDOWS:
        last = updates["time"].search_sorted(t0 - w * S).clip(1) - 1
        sums = {f"{name}_{w}": total - total.gather(last) for name, total in totals.items()}
        sums[f"volatility_{w}"] = sums.pop(f"squares_{w}").sqrt()
        sums[f"trade_flow_{w}"] = flow_now - flow.gather(signed["time"].search_sorted(t0 - w * S))
        columns |= sums | {f"momentum_{w}": mid / mid.gather(last) - 1}
    return pl.DataFrame(columns)


def require_agreement(ours, theirs):
    """Cleaning and the first minutes of a day make a few rows differ."""
    ours = pl.from_arrow(ours).with_columns(pl.col("t0").to_physical())
    both = ours.join(theirs, on="t0")
    assert len(both) > 0.98 * len(ours)
    for name in TWENTY:
        assert np.isclose(both[name], both[f"{name}_right"], 1e-4, 1e-8).mean() > 0.95, name


def in_turn(*works):
    """The best CPU time of each. They take turns, so that a busy machine slows them alike."""
    for work in works:
        work()
    rounds = [[seconds(work, 1, time.process_time) for work in works] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0)


def compare(name, first, second, unit, **target):
    one, other = in_turn(first, second)
    report(name, one / other, unit, **target, detail=f"{one * 1e3:.0f} / {other * 1e3:.0f} ms")


def books(count):
    """Snapshots of ten levels, in columns."""
    ticks, rng = simulate(["X"], START, count, 10, 0, 0.0), np.random.default_rng(0)
    columns = {"time": ticks["time"], "symbol": ticks["symbol"]}
    for side, step in (("bid", -0.01), ("ask", 0.01)):
        for level in range(10):
            columns[f"{side}_price_{level + 1}"] = ticks[side].to_numpy() + step * level
            columns[f"{side}_size_{level + 1}"] = rng.integers(1, 100, count).astype(float)
    return pa.table(columns)


def beside_polars(folder, tables):
    frames = [pl.from_arrow(table) for table in tables]
    for name, sampling, lead in (("each second", None, 2), ("each update", {"ticks": 1}, 1)):
        spec = spec_of(TWENTY, sampling)
        require_agreement(sg.compute(tables, spec), in_polars(*frames, bool(sampling)))
        compare(
            f"compute with labels and weights, {name}",
            lambda sampling=sampling: in_polars(*frames, bool(sampling)),
            lambda spec=spec: sg.compute(tables, spec),
            "x Polars",
            at_least=lead,
        )
    files, spec = [folder / "quotes.parquet", folder / "trades.parquet"], spec_of(TWENTY)
    for table, file in zip(tables, files, strict=True):
        pq.write_table(table, file, compression="zstd")

    def ingest():
        shutil.rmtree(folder / "store", ignore_errors=True)
        sg.ingest(folder / "store", files, spec)

    def read_compute_write(keeps_ticks):
        frames = [pl.read_parquet(file) for file in files]
        for number, frame in enumerate([in_polars(*frames), *frames * keeps_ticks]):
            frame.write_parquet(folder / f"polars-{number}.parquet")

    name = "ingest from Parquet; Polars writes the features"
    compare(name, ingest, lambda: read_compute_write(False), "x the time", at_most=1)
    compare("  and the ticks too", ingest, lambda: read_compute_write(True), "x the time")


def growth(tables):
    def computing(features, ticks=tables):
        spec = spec_of(features)
        return lambda: sg.compute(ticks, spec)

    for function in ("ewm", "std", "highest"):
        hour, second = (computing({"x": f"{function}(mid, '{w}')"}) for w in ("1h", "1s"))
        compare(f"{function} over an hour", hour, second, "x a second", at_most=1.2)
    many = {f"{k}_{w}": {"kind": k, "window": f"{w}s"} for k in KINDS for w in range(7, 287, 7)}
    compare("200 features", computing(many), computing(TWENTY), "x twenty", at_most=10)

    def on_levels(windows):
        each = {"level": list(range(1, 11)), "w": [f"{w}s" for w in windows]}
        return {
            "flow": each | {"each": "sum(order_flow[{level}], '{w}')"},
            "depth": each | {"each": "mean(bid_size[{level}] - ask_size[{level}], '{w}')"},
        }

    deep = books(200_000)
    many, few = computing(on_levels(range(5, 55, 5)), deep), computing(on_levels([5]), deep)
    compare("200 features on 200,000 ten-level books", many, few, "x twenty", at_most=10)


def main(folder):
    tables = quotes_and_trades()
    print(f"{len(tables[0]):,} quotes and {len(tables[1]):,} trades")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        beside_polars(folder, tables)
        growth(tables)
