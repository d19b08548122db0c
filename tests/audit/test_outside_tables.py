"""A column that reads a table which the audit was not given is untested."""

import functools
import logging
import types
from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from audited import each_second, made_up, with_features
from scipy.interpolate import interp1d
from sklearn.linear_model import LinearRegression

import streamguard as sg

TICKS = made_up(600)
CENTRED = each_second(TICKS).ffill().rolling(11, center=True, min_periods=1).mean()
FRAME = CENTRED.reset_index()
ARRAY, BY_TIME = CENTRED.to_numpy(), CENTRED.to_dict()
POLARS, ARROW = pl.from_pandas(FRAME).lazy(), pa.table(FRAME)
CURVE = interp1d(CENTRED.index.asi8, ARRAY, bounds_error=False)
MODEL = LinearRegression().fit(ARRAY[:-1, None], ARRAY[1:])
SETTINGS = types.SimpleNamespace(tables={"means": [CENTRED]})
MODULE = types.ModuleType("my_tables")
MODULE.means = CENTRED
CONNECTION = duckdb.connect()
CONNECTION.execute("CREATE TABLE means AS SELECT epoch_ns(t0) AS ns, bid FROM FRAME")


@dataclass(frozen=True)
class Holder:
    means: pd.Series

    def __call__(self, bars):
        return self.means

    @property
    def shared(self):
        return CENTRED


@functools.cache
def cached():
    return CENTRED


def from_the_connection(bars):
    means = dict(CONNECTION.sql("FROM means").fetchall())
    return [means.get(ns, 14.0) for ns in bars.index.asi8]


WAYS = {
    "global": lambda f: CENTRED,
    "by position": lambda f: np.resize(ARRAY, len(f)),
    "dict": lambda f: f.index.map(BY_TIME),
    "polars": lambda f: np.resize(POLARS.collect()["bid"].to_numpy(), len(f)),
    "arrow": lambda f: ARROW.to_pandas().set_index("t0").bid,
    "default": lambda f, means=CENTRED: means,
    "partial": functools.partial(lambda means, f: means, CENTRED),
    "bound method": (lambda get: lambda f: get(f.index))(CENTRED.reindex),
    "instance": Holder(CENTRED),
    "property": (lambda holder: lambda f: holder.shared)(Holder(None)),
    "nested": lambda f: SETTINGS.tables["means"][0],
    "module": lambda f: MODULE.means,
    "cache": lambda f: cached(),
    "curve": lambda f: CURVE(f.index.asi8),
    "model": lambda f: MODEL.predict(f[["bid"]].fillna(0).to_numpy()),
    "by name in SQL": lambda f: np.resize(duckdb.sql("FROM FRAME").fetchnumpy()["bid"], len(f)),
    "connection": from_the_connection,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_column_that_mixes_the_ticks_with_another_table_is_untested(way):
    mean, before = WAYS[way], CENTRED.copy()
    report = sg.audit(with_features(gap=lambda f: 2 * f.bid - mean(f)), TICKS, runs=20)
    assert report.passed == ["bid"] and "not given" in report.untested["gap"]
    assert CENTRED.equals(before)


def test_a_pipeline_that_reads_a_file_is_untested(tmp_path):
    FRAME.to_parquet(file := tmp_path / "means.parquet")
    in_pandas = with_features(gap=lambda f: f.bid - pd.read_parquet(file).set_index("t0").bid)
    in_sql = f"SELECT t0, t.bid - m.bid AS gap FROM '{file}' m ASOF JOIN ticks t ON t0 > time"
    for pipeline in (in_pandas, in_sql):
        report = sg.audit(pipeline, TICKS.drop_duplicates("time"), runs=20)
        assert not report.ok and "not given" in report.untested["gap"]


def test_rows_that_another_table_chooses_leave_every_column_untested():
    rising = CENTRED.diff() > 0
    report = sg.audit(
        lambda t: each_second(t).loc[lambda b: b.index.isin(rising.index[rising])], TICKS
    )
    assert "rising" in report.untested["bid"]


def test_the_same_table_is_caught_when_it_is_given():
    def pipeline(ticks, means):
        return with_features(gap=lambda f: f.bid - means.set_index("time").bid)(ticks)

    tables = {"ticks": TICKS, "means": FRAME.rename(columns={"t0": "time"})}
    assert list(sg.audit(pipeline, tables, runs=20).leaks) == ["gap"]


LAGS, TICK_SIZES, WEIGHTS = list(range(1, 21)), {"X": 0.01}, np.array([0.5, 0.3, 0.2])
LOG, UNFITTED, STEP = logging.getLogger(__name__), LinearRegression(), pl.col("bid").diff()


def test_settings_and_tables_that_no_column_reads_raise_no_alarm():
    def pipeline(ticks):
        LOG.debug("%s rows beside %s", len(ticks), len(FRAME))
        bars = ticks.set_index("time").bid.resample("1s", label="right").ohlc().ffill()
        line = UNFITTED.fit([[0.0], [1.0]], [0.0, 2.0])
        return bars.rename_axis("t0").assign(
            in_ticks=bars.open / TICK_SIZES["X"],
            lags=sum(bars.close.shift(lag) for lag in LAGS),
            weighted=sum(w * bars.close.shift(lag) for lag, w in enumerate(WEIGHTS)),
            doubled=line.predict(bars[["close"]].to_numpy()),
            step=pl.DataFrame({"bid": bars.close.to_numpy()}).select(STEP)["bid"].to_numpy(),
        )

    report = sg.audit(pipeline, TICKS, runs=20)
    assert len(report.passed) == 9 and not report.untested


def test_what_the_first_run_left_behind_is_another_table():
    kept = {}
    caching = with_features(
        gap=lambda f: f.bid - kept.setdefault("mean", f.bid.rolling(9, center=True).mean())
    )
    report = sg.audit(caching, TICKS, runs=20)
    assert report.passed == ["bid"] and "kept" in report.untested["gap"]
