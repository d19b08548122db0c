import doctest
import json
import re
import shlex

import audited
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from audited import each_second, made_up, with_features
from support import ROOT, START, S, cli, need_data

import streamguard as sg

MANUAL = ROOT / "docs" / "audit.md"


@pytest.fixture(scope="module")
def bac():
    """The first minutes of a day. No quote falls on a whole second, where `<=` would show."""
    tables = {}
    for kind in ("quotes", "trades"):
        path = need_data("plain", f"BAC_{kind}_2013-10-07.csv.gz")
        table = pd.read_csv(path, nrows=30_000).rename_axis("seq").reset_index()
        table["time"] = pd.to_datetime(table.time).dt.as_unit("ns")
        tables[kind] = table[table.time < "2013-10-07T13:45Z"]
    return tables


@pytest.mark.parametrize("pipeline", [audited.in_pandas, audited.IN_SQL], ids=["pandas", "sql"])
def test_each_classic_leak_is_caught_and_its_twin_passes(bac, pipeline):
    report = sg.audit(pipeline, bac)
    assert report.leaks.keys() == audited.TWINS.keys()
    assert set(report.passed) == set(audited.TWINS.values())
    assert not report.ok and not report.untested and report.runs <= 70
    assert 28 * S < report.leaks["vwap_after"].ahead < 30 * S
    assert report.leaks["z_whole"].ahead > 400 * S
    assert report.leaks["join_inclusive"].ahead == 0
    assert report.lookback["vwap_before"] == 30 * S
    assert report.lookback["z_expanding"] is None is report.embargo


def test_a_leak_of_one_step_is_flagged_and_the_current_mid_passes():
    calls = []

    def pipeline(ticks):
        calls.append(len(ticks))
        t0 = ticks.time + pd.Timedelta(1)
        mid = ticks.pop("bid")  # It may spoil its input.
        return pd.DataFrame({"t0": t0, "next": mid.shift(-1), "current": mid})

    ticks = made_up()
    report = sg.audit(pipeline, ticks)
    assert (list(report.leaks), report.passed) == (["next"], ["current"])
    assert report.runs == len(calls) <= 70
    assert report.output["current"].to_pylist() == ticks.bid.tolist()


def test_a_bar_stamped_with_its_start_reads_the_quote_at_9_from_7():
    def pipeline(ticks):
        bar = ticks[(ticks.time >= 5) & (ticks.time < 10)]
        return {"t0": [7], "close": [bar.bid.iloc[-1]]}

    ticks = pd.DataFrame({"time": [0.0, 4.0, 5.0, 9.0], "bid": [100.0, 101.0, 102.0, 107.0]})
    leak = sg.audit(pipeline, ticks).leaks["close"]
    assert (leak.t0, leak.reads, leak.ahead, leak.exact) == (7 * S, 9 * S, 2 * S, True)


def test_one_nanosecond_is_a_leak_unless_it_is_allowed():
    query = "SELECT time AS t0, bid FROM ticks"
    assert sg.audit(query, made_up(300), runs=20).leaks["bid"].ahead == 0
    assert sg.audit(query, made_up(300), runs=20, inclusive=True).ok


@pytest.mark.parametrize("row", [101, 202, 303])
def test_a_leak_in_a_single_row_is_found(row):
    rare = with_features(x=lambda f: f.bid.mask(np.arange(len(f)) == row).bfill())
    report = sg.audit(rare, made_up())
    assert report.passed == ["bid"]
    assert report.leaks["x"].t0 == report.output["t0"][row].value


def test_leaks_of_timing_thresholds_and_warming_up():
    def pipeline(ticks):
        counts = ticks.set_index("time").bid.resample("1s", label="right").count()
        return with_features(
            busy_next=counts.shift(-1),
            busy=counts,
            crash_next=lambda f: f.bid.shift(-5) < 0.9 * f.bid,
            warmed=lambda f: f.bid.rolling(20).mean().bfill(),
            scaled=lambda f: f.bid / f.bid.max(),
            word=lambda f: np.where(f.bid.shift(-1) > f.bid, "up", "not"),
        )(ticks)

    report = sg.audit(pipeline, made_up())
    assert report.leaks.keys() == {"busy_next", "crash_next", "warmed", "scaled", "word"}
    assert report.passed == ["bid", "busy"]


def test_rows_chosen_by_the_future_are_a_leak_but_trimming_the_end_is_not():
    labelled = with_features(label=lambda f: f.bid.shift(-5) - f.bid)
    assert list(sg.audit(lambda t: labelled(t).query("label != 0"), made_up()).leaks) == ["t0"]
    report = sg.audit(lambda t: labelled(t).dropna(), made_up())
    assert report.ok and list(report.untested) == ["label"]


def test_a_leak_from_another_symbol_names_the_row():
    def pipeline(ticks):
        wide = pd.DataFrame({s: each_second(own) for s, own in ticks.groupby("symbol")}).ffill()
        rows = wide.stack().rename_axis(["t0", "symbol"]).to_frame("own")
        return rows.join(wide.B.rename("index")).join(wide.B.shift(-1).rename("index_next"))

    report = sg.audit(pipeline, made_up(symbols=("A", "B", "C")))
    assert (list(report.leaks), report.passed) == (["index_next"], ["own", "index"])
    assert report.leaks["index_next"].symbol in "ABC"


def test_rounding_and_the_order_of_ties_raise_no_alarm():
    def pipeline(ticks):
        # Like an unstable sort, this orders ties by the table's length.
        ticks = ticks.sample(frac=1, random_state=len(ticks)).sort_values("time", kind="stable")
        centred = lambda f: f.bid - f.bid.mean()  # noqa: E731
        return with_features(
            mean=lambda f: centred(f).rolling(9).mean() + f.bid.mean(),
            change=lambda f: centred(f).diff(),
            narrow=lambda f: (centred(f).astype("float32") + f.bid.mean()).astype("float32"),
        )(ticks)

    report = sg.audit(pipeline, made_up())
    assert report.passed == ["bid", "mean", "change", "narrow"]


def test_sessions_dates_and_filters_raise_no_alarm():
    first, second = made_up(1000), made_up(1000, seed=1)
    second["time"] += pd.Timedelta("1D")
    ticks = pd.concat([first, second], ignore_index=True)
    ticks["day"] = ticks.time.dt.strftime("%F")

    def pipeline(ticks):
        days = ticks[ticks.ask - ticks.bid < 0.02].groupby("day")
        return pd.concat([each_second(day).ffill() for _, day in days])

    assert sg.audit(pipeline, ticks).ok


def test_rows_sampled_on_events_get_a_lookback():
    def on_moves(ticks):
        moves = ticks.groupby("time").bid.last().diff().loc[lambda change: change != 0]
        return {"t0": moves.index + pd.Timedelta(1), "move": moves.to_numpy()}

    report = sg.audit(on_moves, made_up())
    assert report.ok and 0 < report.embargo < 100 * S


def five_second_bars(ticks):
    ends = (ticks.time.dt.floor("5s") + pd.Timedelta("5s")).rename("t0")
    return ticks.groupby(ends).bid.agg(["last", "count"])


def bars_in_polars(ticks):
    bars = pl.from_pandas(ticks).group_by_dynamic("time", every="5s", label="right")
    return bars.agg(last=pl.col("bid").last(), count=pl.len()).rename({"time": "t0"})


BARS_IN_SQL = """
SELECT time_bucket(INTERVAL 5 SECOND, time::TIMESTAMP) + INTERVAL 5 SECOND AS t0,
    arg_max(bid, seq) AS last, count(*) AS count
FROM ticks GROUP BY ALL
"""


@pytest.mark.parametrize(
    "bars", [five_second_bars, bars_in_polars, BARS_IN_SQL], ids=["pandas", "polars", "sql"]
)
def test_a_bar_that_exists_only_with_ticks_looks_back_one_bar(bac, bars):
    report = sg.audit(bars, bac["quotes"], runs=20)
    assert report.lookback == {"last": 5 * S, "count": 5 * S} and report.embargo == 5 * S


@pytest.mark.parametrize("seed", range(3))
def test_a_residue_in_running_sums_is_no_lookback_but_a_faint_memory_is(seed):
    def pipeline(ticks):
        bid = each_second(ticks).ffill()
        return bid.to_frame().assign(
            sd=bid.pct_change().rolling(20).std(),
            z=(bid - bid.rolling(12).mean()) / bid.rolling(12).std(),
            high=bid.rolling(40).max(),
            low=bid.rolling(40).min(),
            faint=bid + 1e-4 * bid.shift(60),
            decaying=bid.ewm(span=10).mean(),
            expanding=bid.expanding().mean(),
        )

    # With a tick in every second, no fill lengthens a window.
    ticks = made_up(seed=seed).assign(time=pd.date_range("2024-05-01", periods=3000, freq="500ms"))
    report = sg.audit(pipeline, ticks, runs=20, seed=seed)
    seconds = {"bid": 1, "sd": 21, "z": 12, "high": 40, "low": 40, "faint": 61}
    assert {name: report.lookback[name] / S for name in seconds} == seconds
    assert report.lookback["decaying"] > 50 * S and report.lookback["expanding"] is None
    assert "unbounded: expanding still depended" in str(report)


def test_a_window_counted_in_bars_is_measured_where_they_are_sparsest():
    ticks = made_up()
    ticks = ticks[(ticks.index < 2000) | (ticks.index > 2600) | (ticks.index % 60 == 0)]
    bars = five_second_bars(ticks)
    longest = bars.index.to_series().diff(9).max().value + 5 * S
    report = sg.audit(lambda given: five_second_bars(given).rolling(10).mean(), ticks, runs=20)
    assert longest <= report.embargo < 1.2 * longest


def test_a_fill_looks_back_over_a_late_silence():
    ticks = made_up()
    ticks.loc[2500:, "time"] += pd.Timedelta("60s")
    assert 60 * S <= sg.audit(with_features(), ticks, runs=20).embargo < 65 * S


@pytest.mark.parametrize("clock", [lambda t: t, lambda t: t.astype("int64"), lambda t: t.map(str)])
def test_a_column_made_from_t0_alone_passes(clock):
    calendar = with_features(
        minute=lambda f: f.index.minute,
        phase=lambda f: np.sin(f.index.second),
        day=lambda f: f.index.day_name(),
        elapsed=lambda f: (f.index - pd.Timestamp(START, tz="UTC")).total_seconds(),
    )

    def pipeline(ticks):
        layout = None if ticks.time.dtype == "int64" else "ISO8601"
        return calendar(ticks.assign(time=pd.to_datetime(ticks.time, utc=True, format=layout)))

    ticks = made_up(1000)
    report = sg.audit(pipeline, ticks.assign(time=clock(ticks.time)), runs=20)
    assert report.unmoved == ["minute", "phase", "day", "elapsed"] == report.passed[1:]
    assert report.lookback["minute"] == 0 and report.embargo == report.lookback["bid"]
    assert report.runs <= 20


def test_the_outcome_of_a_sample_is_no_feature():
    ahead = {"ret": lambda f: f.bid.shift(-5) / f.bid - 1, "outcome": lambda f: f.ret > 0}
    samples = with_features(t1=lambda f: f.index + pd.Timedelta("5s"), **ahead)
    report = sg.audit(samples, made_up(1000), runs=20)
    assert report.ok and report.labels == ["t1", "ret", "outcome"]
    report = sg.audit(with_features(**ahead), made_up(1000), runs=20, ignore="outcome")
    assert list(report.leaks) == ["ret"] and 'exempt it: ignore="ret".' in str(report)


def test_what_cannot_be_tested_is_not_passed():
    random = np.random.default_rng(0)
    ticks = made_up()
    outside = each_second(ticks).ffill().shift(-1)
    pipeline = with_features(
        noisy=lambda f: random.random(len(f)),
        empty=np.nan,
        joined=outside,
        filled=lambda f: outside.reindex(f.index, method="ffill").fillna(0),
        by_position=lambda f: outside.to_numpy()[: len(f)],
    )
    report = sg.audit(pipeline, ticks, runs=20)
    assert report.passed == ["bid"] and not report.leaks
    assert "between runs" in report.untested["noisy"] and "no values" in report.untested["empty"]
    assert all("not given" in report.untested[n] for n in ("joined", "filled", "by_position"))
    deaf = sg.audit(lambda ignored: outside.to_frame().assign(one=1), ticks, runs=20)
    assert not deaf.ok

    def picky(given):
        assert given.equals(ticks)
        return each_second(given)

    assert "failed" in sg.audit(picky, ticks, runs=20).untested["bid"]


def test_a_function_gets_the_type_that_was_given():
    def in_polars(ticks):
        t0 = (pl.col("time") + pl.duration(nanoseconds=1)).alias("t0")
        return ticks.lazy().select(t0, "symbol", "bid", next=pl.col("bid").shift(-1))

    def in_arrow(ticks):
        return in_polars(pl.from_arrow(ticks.combine_chunks())).collect().to_arrow()

    def indexed(ticks):
        return in_polars(pl.from_pandas(ticks.reset_index()))

    ticks = made_up(500, ("A", "B"))
    given = pl.from_pandas(ticks), pa.table(ticks), ticks.set_index("time")
    for pipeline, table in zip((in_polars, in_arrow, indexed), given, strict=True):
        report = sg.audit(pipeline, table, runs=20)
        assert (list(report.leaks), report.passed) == (["next"], ["bid"])


def test_integer_decimal_and_text_columns_are_changed_too():
    ticks = pa.table(made_up(500)[["time"]])
    cents = pa.array(np.arange(500) % 7 + 1400, pa.int32())
    ticks = ticks.append_column("bid", cents).append_column("ask", cents.cast(pa.decimal128(12, 2)))
    ticks = ticks.append_column("venue", pa.array(list("NQQZN" * 100)))
    report = sg.audit("SELECT time AS t0, bid, ask, venue FROM ticks", ticks, runs=20)
    assert {name: leak.how for name, leak in report.leaks.items()} == dict.fromkeys(
        ["bid", "ask", "venue"], "changed"
    )


@pytest.mark.parametrize(
    ("pipeline", "options", "message"),
    [
        (lambda t: 1 / 0, {}, "raised ZeroDivisionError"),
        (lambda t: None, {}, "must return a table"),
        (lambda t: t, {}, "no column 't0'"),
        (lambda t: each_second(t)[:0], {}, "no rows"),
        (lambda t: {"t0": ["soon"], "x": [1]}, {}, "column 't0'"),
        (lambda t: {"t0": [START * 2], "x": [1]}, {}, "no t0 lies among the ticks"),
        ("SELECT time AS t0 FROM ticks", {}, "no feature"),
        ("SELEC", {}, "syntax error"),
        (5, {}, "a function or a SQL query"),
        (each_second, {"ignore": ["bd"]}, "Did you mean 'bid'"),
        (each_second, {"runs": 3}, "at least 20"),
        (each_second, {"time": "when"}, "no column 'when'"),
    ],
)
def test_bad_input_is_named(pipeline, options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.audit(pipeline, made_up(100), **options)


def finished():
    t0, random = np.arange(100), np.random.default_rng(0)
    split = np.where((t0 >= 40) & (t0 < 60), "test", "train")
    columns = {"label": random.normal(size=100), "x": random.normal(size=100), "x_known_at": t0 - 1}
    return pd.DataFrame({"t0": t0, "t1": t0 + 5, "split": split} | columns)


def test_a_table_shows_overlap_breaches_late_values_and_suspects():
    table = finished().assign(peek=lambda f: np.exp(3 * f.label))
    table.loc[[7, 9], "x_known_at"] = [7, 12]
    report = sg.audit(table, embargo=5)
    found = {check: (breach.rows, breach.row) for check, breach in report.leaks.items()}
    assert found == {"overlap": (10, 35), "embargo": (5, 65), "x known in time": (2, 7)}
    assert list(report.suspicions) == ["peek"]
    assert report.effective_sample_size == pytest.approx(104 / 5)


def test_a_purged_table_passes_and_a_suspicion_is_no_leak():
    table = finished().drop([*range(35, 40), *range(60, 70)]).assign(peek=lambda f: f.label)
    report = sg.audit(table, embargo=5)
    assert report.ok and report.passed == ["overlap", "embargo", "x known in time"]
    assert list(report.suspicions) == ["peek"]
    assert "embargo" in sg.audit(table).untested
    with pytest.raises(sg.InputError, match="no column 't1'"):
        sg.audit(table.drop(columns="t1"))


def test_the_command_gates_on_leaks(tmp_path):
    made_up(300).to_csv(tmp_path / "ticks.csv", index=False)
    (tmp_path / "honest.sql").write_text(
        "SELECT epoch_ns(time) + 1 AS t0, bid, random() AS noise FROM quotes"
    )
    (tmp_path / "own.py").write_text(
        "def leaky(ticks):\n    print('hello')\n    return {'t0': ticks['time'], 'b': ticks['bid']}"
    )

    def audit(arguments, status):
        return cli("audit", *arguments.split(), status=status, cwd=tmp_path)

    assert "0 leaks, 1 passed" in audit("honest.sql ticks.csv --runs 20", 0).stdout
    assert "1 untested" in audit("honest.sql ticks.csv --runs 20 --strict", 1).stdout
    found = json.loads(audit("own.py:leaky ticks.csv --frame arrow --json", 1).stdout)
    assert found["leaks"]["b"]["ahead_ns"] == 0 and not found["ok"]
    assert "no function 'other'" in audit("own.py:other ticks.csv", 2).stderr


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = MANUAL.read_text()
    text = "\n".join(re.findall(r"```pycon\n(.*?)```", manual, re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(text, {}, MANUAL.name, None, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted > 10 and not result.failed
    (tmp_path / "features.sql").write_text(re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)[0])
    commands = re.findall(r"(?m)^streamguard (audit .*?) +# exits (\d)", manual)
    assert len(commands) == 2
    for command, status in commands:
        cli(*shlex.split(command), status=int(status))
