import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import pytest
from lightgbm import LGBMRegressor
from msgspec.structs import replace
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import START, S, cli, need_program

import streamguard as sg
from streamguard.evaluation.findings import Capacity, Estimate
from streamguard.evaluation.outliers import tame_range
from streamguard.evaluation.verdict import decide

QUICK = {"cpcv": None, "folds": 3}
TREES = LGBMRegressor(n_estimators=15, learning_rate=0.2, num_leaves=8, max_bin=31, verbose=-1)


class FirstFeature(RegressorMixin, BaseEstimator):
    """Predicts its first feature, and keeps what it was fitted on."""

    seen = None

    def fit(self, X, y, sample_weight=None):
        if FirstFeature.seen is not None:
            FirstFeature.seen.append((X, sample_weight))
        return self

    def predict(self, X):
        return X[:, 0]


def hourly(rows=1_200, step_hours=1, edge_bps=5.0, noise_bps=10.0, **columns):
    random = np.random.default_rng(0)
    t0 = (START + np.arange(rows) * step_hours * 3_600 * S).astype("M8[ns]")
    x = random.choice([-1.0, 1.0], rows)
    ret = (edge_bps * x + noise_bps * random.normal(size=rows)) * 1e-4
    return {"t0": t0, "t1": t0 + np.timedelta64(1, "h"), "ret": ret, "x": x} | columns


def evaluate(table, estimator=None, **options):
    result = sg.evaluate(table, estimator or Ridge(), **{"cost_bps": 1} | QUICK | options)
    json.dumps(result.to_dict(), allow_nan=False)
    return result


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


@pytest.fixture(scope="module")
def planted():
    desk = sg.simulate_desk(1, names=6, days=12, edge_bps=12, leak_minutes=1)
    return desk.table, sg.audit(desk.pipeline, desk.ticks, runs=24)


@pytest.fixture(scope="module")
def deployed(planted):
    table, audit = planted
    return sg.evaluate(table.drop_columns("vwap"), TREES, audit=audit, cpcv=(4, 2))


def test_a_desk_with_no_signal_is_shelved_though_it_scores_when_shuffled():
    result = sg.evaluate(sg.simulate_desk().table, **QUICK)
    found = result.findings
    forward = found.schemes["walk_forward"].auc
    assert found.schemes["shuffled"].auc.value > 0.58 and not found.schemes["shuffled"].valid
    assert forward.low < 0.5 < forward.high
    assert found.sample.rows / found.sample.effective_sample_size == pytest.approx(30, rel=0.1)
    assert result.verdict == "shelve" and "no evidence" in result.reasons[-1]
    assert {"momentum_3d", "momentum_5d"} <= {
        f.name for f in found.features if f.only_under_shuffling
    }
    assert found.sample.autocorrelation[0] == pytest.approx(29 / 30, abs=0.01)


def test_a_planted_edge_is_deployed(deployed):
    found = deployed.findings
    assert deployed.verdict == "deploy" and all(c.passed for c in deployed.decision.checks)
    assert found.features[0].name == "imbalance" and not found.features[0].only_under_shuffling
    assert len(found.schemes["cpcv"].path_auc) == 3


def test_a_leak_of_one_minute_is_named_with_an_audit_and_without(planted):
    table, audit = planted
    audited = sg.evaluate(table, TREES, audit=audit, **QUICK)
    assert audited.verdict == "fix" and audited.reasons[0].startswith("'vwap' leaks")
    unaudited = sg.evaluate(sg.simulate_desk(2, names=6, leak_minutes=1).table, TREES, **QUICK)
    assert unaudited.verdict == "fix" and "Check 'vwap' first" in unaudited.reasons[0]


def test_a_label_that_the_audit_found_to_outrun_its_t1_is_not_deployed():
    def pipeline(ticks):
        time, bid = ticks["time"].to_numpy() + np.timedelta64(1, "ns"), ticks["bid"].to_numpy()
        ret = np.append(bid[5:] / bid[:-5] - 1, [np.nan] * 5)
        return pa.table({"t0": time, "t1": time + np.timedelta64(1, "m"), "ret": ret, "x": bid})

    ticks = sg.simulate_desk(names=1, days=1).ticks
    result = evaluate(pipeline(ticks), audit=sg.audit(pipeline, ticks, runs=24))
    assert result.verdict == "fix" and result.reasons[0].startswith("A label reads past its t1")
    assert any(text.startswith("The audit assumed") for text in result.assumptions)


def test_rows_of_an_audit_that_a_table_lacks_are_counted(planted):
    audit = planted[1]
    rows = audit.output.sort_by("t0")[-3_000:].drop_columns("vwap")
    t1, ret = rows["t0"].to_numpy() + 10**9, np.random.default_rng(0).normal(0, 1e-4, len(rows))
    table = rows.append_column("t1", [t1]).append_column("ret", [ret])
    table = table.filter(pa.array(t1 > t1[0]))
    for lacking in (0, 70):
        result = evaluate(pa.concat_tables([table[:500], table[500 + lacking :]]), audit=audit)
        named = [text.split()[3] for text in result.assumptions if "pipeline made" in text]
        assert named == ["70"] * bool(lacking)


def test_an_audit_of_a_time_does_not_vouch_for_a_later_one():
    desk = sg.simulate_desk(names=1, days=2)
    rows = desk.table.select(["t0", "t1", "ret"])

    def pipeline(ticks):
        table = desk.pipeline(ticks).select(["t0"])
        return table.append_column("seen", [table["t0"].cast("int64").to_numpy() / 1e9])

    audit, seen = sg.audit(pipeline, desk.ticks, runs=24), rows["t0"].cast("int64").to_numpy() / 1e9
    for later, status in ((0, "audited"), (0.1, "unproven")):
        result = evaluate(rows.append_column("seen", [seen + later]), audit=audit)
        assert result.findings.features[0].proof.status == status


def test_an_audit_vouches_only_for_the_values_that_it_saw(planted):
    table, audit = planted
    table = with_column(table, "momentum_1d", table["vwap"].to_numpy()).drop_columns("vwap")
    result = sg.evaluate(table.take(np.arange(len(table))[::-1]), Ridge(), audit=audit, **QUICK)
    proofs = {f.name: f.proof.status for f in result.findings.features}
    assert result.verdict == "fix" and "not those of the audited output" in result.reasons[0]
    assert [name for name, status in proofs.items() if status != "audited"] == ["momentum_1d"]


@pytest.mark.parametrize(
    "part, change, verdict, words",
    [
        ("edge", {"net_bps": Estimate(3, -0.01, 6)}, "fix", "net edge is +3.00"),
        ("edge", {"trimmed_net_bps": Estimate(3, -0.1, 6)}, "fix", "Without the best 1%"),
        ("edge", {"trimmed_net_bps": Estimate(0.5, 0.4, 6)}, "fix", "Without the best 1%"),
        ("edge", {"net_bps": Estimate(3, None, None)}, "fix", "net edge is +3.00"),
        (
            "edge",
            {"net_bps": Estimate(-1, -2, -0.1), "clearly_loses": True},
            "shelve",
            "net edge is -1.00",
        ),
        ("edge", {"gross_bps": Estimate(2.9, 2.8, 3)}, "fix", "against a cost of 2.40"),
        ("edge", {"later_half_net_bps": -0.1}, "fix", "later half"),
        ("edge", {"round_trips": 99}, "fix", "Too little data"),
        ("edge", {"capacity": Capacity(5, 1, 4, 0.3)}, "fix", "more than was quoted"),
        ("sample", {"test_days": 4}, "fix", "Too little data"),
        ("sample", {"blocks": 9}, "fix", "Too little data"),
        ("sample", {"test_effective_sample_size": 199}, "fix", "Too little data"),
        ("sample", {"dropped_rows": 1_000}, "fix", "no return"),
        ("selection", {"deflated_sharpe": 0.94}, "fix", "deflated"),
        ("selection", {"pbo": 0.6, "probability_of_loss": 0.3}, "fix", "PBO"),
        ("selection", {"pbo": 0.6, "probability_of_loss": 0.0}, "deploy", "net edge"),
    ],
)
def test_each_rule_alone_stops_a_deployment(deployed, part, change, verdict, words):
    found = deployed.findings
    decision = decide(replace(found, **{part: replace(getattr(found, part), **change)}), 0.25, 5)
    assert decision.verdict == verdict and words in decision.reasons[0] and decision.conditions


@pytest.mark.parametrize("gross, net", [(1.9, -0.5), (-0.4, -2.8)])
def test_the_reference_costs(gross, net):
    """Eight round trips a day at 1.2 bps a side. The first day, which only trains, pays to buy."""
    table = hourly(480, step_hours=3, edge_bps=gross, noise_bps=0)
    table["t0"] = table["t0"] - np.timedelta64(13, "h")
    table["t1"] = table["t0"] + np.timedelta64(1, "h")
    options = {"cost_bps": None, "fee_bps": 0.2, "target": "return", "min_trade_share": 1}
    table["x"] *= 1e6  # so that the model's sign outweighs the mean return
    found = evaluate(table | {"entry_spread_bps": np.full(480, 2.0)}, FirstFeature(), **options)
    edge = found.findings.edge
    assert (edge.gross_bps.value, edge.cost_bps, edge.net_bps.value) == pytest.approx(
        (gross, 2.4, net)
    )
    assert (edge.round_trips_per_day, edge.break_even_cost_bps) == pytest.approx((8, max(gross, 0)))
    assert found.findings.daily.net_bps == pytest.approx([8 * net] * 45)
    assert found.verdict != "deploy"


def test_a_symbol_holds_one_position_at_a_time():
    table = hourly(symbol=["A", "B", "A"] * 400)
    table["t1"] = table["t0"] + np.random.default_rng(1).integers(1, 9, 1_200).astype("m8[h]")
    predicted = evaluate(table, min_trade_share=1).predictions
    free, expected = {}, []
    for row in range(1_200 - len(predicted), 1_200):
        symbol, t0 = table["symbol"][row], table["t0"][row]
        expected.append(t0 >= free.get(symbol, t0))
        free[symbol] = table["t1"][row] if expected[-1] else free[symbol]
    assert (predicted["side"].to_numpy() != 0).tolist() == expected
    assert predicted["symbol"].to_pylist() == table["symbol"][-len(predicted) :]


def test_an_edge_in_a_few_rows_is_not_diluted_by_the_rest():
    table = hourly(6_000, edge_bps=0, noise_bps=5)
    table["x"] *= np.arange(6_000) % 10 == 0
    table["ret"] += table["x"] * 1e-3
    edge = evaluate(table, cost_bps=3).findings.edge
    assert edge.round_trips == 450 and edge.net_bps.low < 7 < edge.net_bps.high


def test_flat_rows_are_scored_and_traded():
    table = hourly(noise_bps=0)
    table["ret"][np.arange(1_200) % 10 > 0] = 0
    found = evaluate(table, min_trade_share=1).findings
    assert found.schemes["walk_forward"].auc.value == pytest.approx(0.76, abs=0.02)
    assert found.edge.gross_bps.value == pytest.approx(0.5)


def test_each_fit_is_purged_and_weighted_within_its_own_rows(monkeypatch):
    monkeypatch.setattr(FirstFeature, "seen", [])
    table = hourly(400, row=np.arange(400))
    table["t1"] = table["t0"] + np.timedelta64(6, "h")
    evaluate(table, FirstFeature(), n_jobs=1, folds=2)
    trained = [X[:, 1].astype(int) for X, _ in FirstFeature.seen]
    ends = [(rows[0], rows[-1]) for rows in trained[2:]]
    assert ends == [(212, 399), (0, 193), (0, 121), (0, 254)]
    for rows, (_, weights) in zip(trained, FirstFeature.seen, strict=True):
        assert weights == pytest.approx(sg.sample_weights(table["t0"][rows], table["t1"][rows]))


def test_later_rows_cannot_change_an_earlier_trade():
    table = hourly(noise=np.random.default_rng(3).normal(size=1_200))
    before = evaluate(table, TREES).predictions
    table["ret"][1_000:] *= -9
    table["noise"][1_000:] += 5
    assert evaluate(table, TREES).predictions[:700].equals(before[:700])


def test_where_the_fits_run_changes_nothing():
    table, shares = hourly(noise=np.random.default_rng(3).normal(size=1_200)), []
    model = LGBMRegressor(n_estimators=3, subsample=0.5, subsample_freq=1, verbose=-1)
    options = {"cpcv": (3, 2), "bagged": True, "adapt_to": "noise"}
    alone = evaluate(table, model, n_jobs=1, progress=shares.append, **options).to_dict()
    assert evaluate(table, model, **options).to_dict() == alone
    assert len(alone["schemes"]) == 6 and shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        RidgeClassifier(),
        KNeighborsClassifier(25),
        make_pipeline(make_column_transformer((StandardScaler(), ["x"])), LogisticRegression()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_estimator_works_with_holes_and_constants(estimator):
    holes = np.resize([np.nan, 0.1, np.inf, 0.2], 1_200)
    table = hourly(holes=holes, constant=np.ones(1_200), empty=np.full(1_200, np.nan))
    table["ret"][5] = np.nan
    found = evaluate(pa.table(table).to_pandas(), estimator).findings
    assert found.schemes["walk_forward"].auc.low > 0.65 and found.sample.dropped_rows == 1
    assert "'constant', 'empty'" in found.notes[0] and "'holes'" in found.notes[1]


def test_each_kind_of_table_gives_the_same_findings(tmp_path):
    table = pa.table(hourly(symbol=["A", "B"] * 600))
    expected = evaluate(table).findings.edge
    arrow_csv.write_csv(table, tmp_path / "table.csv")
    frame = table.to_pandas()
    for other in (pl.from_arrow(table), frame[::-1], frame.set_index("t0"), tmp_path / "table.csv"):
        assert evaluate(other).findings.edge == expected


def test_too_little_data_and_a_model_that_says_nothing_are_said_plainly():
    short = evaluate(hourly(120))
    assert short.verdict == "fix" and short.reasons[0].startswith("Too little data")
    silent = evaluate(hourly(), DummyRegressor(strategy="constant", constant=0))
    assert silent.verdict == "shelve"
    assert "nan" not in f"{short}{silent}{short.to_html()}{silent.to_html()}".lower()


@pytest.mark.parametrize(
    "table, options, message",
    [
        (hourly(99), {}, "too little data: 99"),
        (hourly(0), {}, "too little data: 0"),
        (hourly(ret=np.zeros(1_200)), {}, "labels are flat"),
        (hourly(ret=np.full(1_200, 1e-4)), {}, "labels are up"),
        (hourly(x=np.ones(1_200)), {}, "no feature varies"),
        (hourly(x=["a"] * 1_200), {}, "must hold numbers"),
        (hourly(edge_bps=5e4), {}, "must be fractions"),
        (hourly(t0=np.arange(1_200), t1=np.arange(1_200)), {}, "needs datetimes"),
        (hourly(), {"embargo": "100d"}, "too little data to walk forward"),
        (hourly(), {"cost_bps": None}, "never free"),
        (hourly(entry_spread_bps=np.zeros(1_200)), {"cost_bps": None}, "never free"),
        (hourly(), {"cost_bps": 0}, "cost_bps is 0"),
        (hourly(), {"fee_bps": -1}, "fee_bps is -1"),
        (hourly(), {"returns": "r"}, "no column 'r'"),
        (hourly(), {"features": ["ret"]}, "not a feature"),
        (hourly(), {"bagged": True}, "switched off"),
        (hourly(), {"audit": "yes"}, "what sg.audit"),
        (hourly(), {"estimator": Ridge}, "Give an instance"),
        (hourly(), {"estimator": Ridge(alpha=-1)}, "could not be fitted"),
        (hourly(), {"estimator": FrozenEstimator(Ridge().fit([[0]], [0]))}, "Unwrap"),
        (hourly(), {"estimator": LogisticRegression(), "target": "return"}, "for a regressor"),
        (hourly(label=np.full(1_200, 2)), {}, "'label' holds 2"),
        (hourly(label=np.full(1_200, np.nan)), {}, "'label' holds nan"),
        (hourly(weight=np.full(1_200, -1)), {}, "'weight' holds -1"),
        (hourly(weight=np.zeros(1_200)), {}, "'weight' holds only 0"),
        (hourly(), {"fills": "standing"}, "need ticks"),
        (hourly(), {"fills": "next"}, 'fills="standing"'),
        (hourly(), {"latency": 10}, "latency: 10 is not a duration"),
        (7, {}, "give a store, or a table"),
    ],
)
def test_bad_input(table, options, message):
    with pytest.raises(sg.InputError, match=message):
        evaluate(table, **options)


def test_a_tables_labels_and_weights_are_used(monkeypatch):
    monkeypatch.setattr(FirstFeature, "seen", [])
    table = hourly(400, row=np.arange(400), weight=1.0 + np.arange(400) % 3)
    found = evaluate(table | {"label": table["x"]}, FirstFeature(), n_jobs=1).findings
    assert found.schemes["walk_forward"].auc.value == 1 and len(found.notes) == 2
    for X, weights in FirstFeature.seen:
        given = table["weight"][X[:, 1].astype(int)]
        assert weights == pytest.approx(given / given.mean())


@pytest.mark.parametrize(
    "column, estimator, target",
    [
        ("ret", TREES, "label"),
        ("ret", Ridge(), "return"),
        ("x", Ridge(), "label"),
        ("weight", Ridge(), "label"),
    ],
)
def test_one_wild_training_row_changes_no_trade(column, estimator, target):
    table = hourly(2_400, weight=np.random.default_rng(1).uniform(0.5, 1.5, 2_400))
    table["x"] *= np.arange(2_400) % 2
    table["ret"] = np.where(table["x"], table["ret"] + table["x"] * 5e-4, table["ret"] / 10)
    row = np.flatnonzero((table["x"] < 0) & (table["ret"] > 0))[0]
    before = evaluate(table, estimator, cost_bps=3, target=target).predictions["side"].to_numpy()
    table[column][row] = 99 if column == "ret" else 1e6
    after = evaluate(table, estimator, cost_bps=3, target=target).predictions["side"].to_numpy()
    assert np.count_nonzero(before) == 900 and (before == after).all()


def test_only_wild_values_are_tamed_and_they_stay_the_largest():
    values = np.random.default_rng(0).normal(size=(9_000, 3))
    values[:, 1] *= np.arange(9_000) % 50 == 0
    values[::2, 2] = np.nan
    assert tame_range(values) is None
    values[7] = 1e6
    low, high = tame_range(values)
    others = np.nanmax(np.delete(values, 7, 0), axis=0)
    assert (low == -np.inf).all() and (others < high).all() and (high < others + 0.3).all()


def test_a_clear_loss_is_shelved_even_on_little_data_and_unproven_features():
    little = evaluate(hourly(120), cost_bps=20, min_trade_share=1)
    assert little.findings.sample.test_effective_sample_size < 200
    table = hourly(400)
    few_blocks = evaluate(table | {"t1": table["t0"] + np.timedelta64(10, "h")}, cost_bps=40)
    assert few_blocks.findings.edge.net_bps.high is None
    for result in (little, few_blocks, evaluate(hourly(), cost_bps=20)):
        assert result.verdict == "shelve" and "Collect" not in str(result)


def test_no_daily_figure_comes_from_less_than_a_day():
    table = hourly()
    table["t0"] = np.datetime64("2024-05-01T12:00", "ns") + np.arange(1_200).astype("m8[m]")
    result = evaluate(table | {"t1": table["t0"] + np.timedelta64(1, "m")})
    found = result.findings
    assert found.sample.test_days == 2 and found.daily is None
    assert found.edge.round_trips_per_day is found.selection.minimum_track_record_days is None
    assert " a day" not in str(result) and "Daily" not in result.to_html()


def test_figures_by_symbol_and_by_hour_are_those_of_the_positions():
    result = evaluate(hourly(symbol=["A", "B", "A"] * 400))
    traded = result.predictions.to_pandas().query("side != 0")
    hours = traded["t0"].dt.strftime("%H:00 UTC")
    for parts, key in ((result.findings.by_symbol, "symbol"), (result.findings.by_hour, hours)):
        expected = traded.groupby(key)["net_bps"]
        assert {p.name: p.round_trips for p in parts} == expected.size().to_dict()
        assert {p.name: p.net_bps["table"] for p in parts} == pytest.approx(dict(expected.mean()))


def test_what_a_table_takes_on_trust_is_named(deployed):
    assert "priced once, on trust" in deployed.assumptions[0]
    assert "No leak was found in 'imbalance'" in deployed.reasons[-1]
    assert "proven" not in " ".join(deployed.reasons)
    cheap = evaluate(hourly(entry_spread_bps=np.full(1_200, 3.0)))
    assert "stated 1 bps. That is below the quoted spread of 3.00" in cheap.assumptions[1]


def test_a_message_names_an_option_as_its_caller_writes_it(monkeypatch):
    for in_command, cost, audit in ((False, "cost_bps=", "audit="), (True, "--cost-bps", "--pipe")):
        monkeypatch.setattr("streamguard.core.errors.in_command", in_command)
        with pytest.raises(sg.InputError, match=f"round trip with {cost},"):
            evaluate(hourly(), cost_bps=None)
        assert audit in evaluate(hourly()).conditions[0]


def test_trials_are_counted_once_each_and_deflate_the_sharpe_ratio(tmp_path):
    def chosen(alpha, **more):
        table = hourly(edge_bps=1.8)
        return evaluate(table, Ridge(alpha), trial_log=tmp_path, **more).findings.selection

    first, again, second = chosen(1), chosen(1), chosen(2)
    assert (first.trials, again.trials, second.trials) == (1, 1, 2)
    assert first.pbo is None and second.pbo is not None
    min(tmp_path.iterdir()).write_text("{")
    third = chosen(3, other_trials=10)
    assert (third.trials, third.pbo_variants) == (13, 2)
    assert third.deflated_sharpe < second.deflated_sharpe < first.deflated_sharpe


def test_the_command_audits_a_tables_pipeline(tmp_path):
    desk = sg.simulate_desk(names=2, days=3)
    pq.write_table(desk.ticks, tmp_path / "ticks.parquet")
    table = desk.table.select(["t0", "t1", "symbol", "ret", "imbalance"])
    pq.write_table(table.append_column("next", table["ret"]), tmp_path / "table.parquet")
    (tmp_path / "features.sql").write_text(
        "SELECT time + INTERVAL 1 SECOND AS t0, symbol, (bid_size - ask_size) / (bid_size + "
        "ask_size) AS imbalance, lead(bid) OVER (PARTITION BY symbol ORDER BY time) AS next "
        "FROM ticks"
    )
    options = "--pipeline features.sql --ticks ticks.parquet --cost-bps 2 --cpcv none --json"
    model = "--estimator=sklearn.linear_model:Ridge"
    done = cli("evaluate", "table.parquet", model, *options.split(), status=1, cwd=tmp_path)
    found = json.loads(done.stdout)
    proofs = {feature["name"]: feature["proof"]["status"] for feature in found["features"]}
    assert (found["verdict"], proofs) == ("fix", {"next": "leaks", "imbalance": "audited"})


def test_the_report_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    chromium = need_program("chromium", "chromium")
    names = ["<script>", "</title><img src=x.png onerror=alert(1)>"]
    table = hourly(**{name: np.random.default_rng(len(name)).random(1_200) for name in names})
    report, requests, complaints = tmp_path / "report.html", [], []
    evaluate(table, cpcv=(4, 2)).save_report(report)
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())
        assert page.locator("body > :first-child h1").inner_text().startswith("Fix.")
        assert set(names) <= set(page.locator("#features td").all_inner_texts())
        assert names[0] in page.locator("svg text").all_text_contents()
        assert page.locator("script, img, link, iframe").count() == 0
        charts = page.locator("svg").all()
        assert len(charts) == 9
        for chart in charts:
            assert chart.bounding_box()["height"] > 80
            assert chart.locator("rect, polyline, circle").count() > 8
        assert page.pdf().startswith(b"%PDF")
    assert (requests, complaints) == ([report.as_uri()], [])


def wrong_table(mistake):
    table = hourly()
    walk = np.cumsum(np.random.default_rng(1).normal(0, 1e-4, 1_300))
    returns = {
        "the past": table["x"] * 1e-3,
        "per cent": table["ret"] * 100,
        "short t1": walk[100:] - walk[:-100] + table["x"] * 2e-4,
    }
    return table | {"ret": returns[mistake]}


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ("the past", "too good for a market"),
        ("per cent", "imply that prices move"),
        ("short t1", "last longer than t1"),
    ],
)
def test_returns_that_cannot_be_right_get_fix(mistake, reason):
    result = evaluate(wrong_table(mistake))
    assert result.verdict == "fix" and any(reason in text for text in result.reasons)


def test_riding_a_drift_is_no_skill():
    table = hourly(edge_bps=0)
    result = evaluate(table | {"ret": table["ret"] + 4e-4})
    assert result.findings.edge.net_bps.low > 0 and result.verdict == "shelve"
    assert any("same sides would earn at any time" in text for text in result.reasons)


def test_a_saved_index_is_no_feature_and_absent_spreads_are_not_made_up():
    saved = hourly(**{"__index_level_0__": np.arange(1_200), "": np.arange(1_200)})
    assert [feature.name for feature in evaluate(saved).findings.features] == ["x"]
    with pytest.raises(sg.InputError, match="missing or negative in 98%"):
        evaluate(
            hourly(entry_spread_bps=np.where(np.arange(1_200) % 50, np.nan, 0.1)), cost_bps=None
        )
