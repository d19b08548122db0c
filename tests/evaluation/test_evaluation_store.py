import doctest
import json
import os
import re
import shlex
import shutil

import lightgbm
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from support import (
    ROOT,
    SPEC,
    START,
    S,
    cli,
    make_store,
    need_data,
    quote,
    rows,
    samples,
    steady,
)

import streamguard as sg
from streamguard.sources.simulation import simulate

QUICK = {"cpcv": None, "folds": 3}


def pushed(path, ticks, spec=None):
    with sg.Guard(path, spec and sg.Spec.from_dict(spec)) as guard:
        guard.push(ticks)
    return sg.open(path)


@pytest.fixture(scope="module")
def ticks():
    return simulate(["ACME", "BOLT"], START, 40_000, 5)


@pytest.fixture(scope="module")
def store(tmp_path_factory, ticks):
    return pushed(tmp_path_factory.mktemp("evaluation") / "store", ticks)


def test_a_halt_counts(path):
    ticks = [*steady(0, 400), *(quote(500 + n, 90) for n in range(20))]
    spec = {"label": {"horizon": "4s", "max_gap": "5s"}, "features": SPEC["features"]}
    result = sg.evaluate(make_store(path, ticks, spec), Ridge(), min_trade_share=1, **QUICK)
    [caught] = [row for row in rows(result.predictions) if row["censored"] and row["side"]]
    assert caught["ret"] == pytest.approx(-0.1, abs=1e-3)
    assert result.findings.edge.caught_by_gaps_net_bps == caught["net_bps"]
    assert abs(caught["net_bps"]) > 990


def test_a_horizon_of_trading_days_is_purged_across_weekends(path):
    ticks = simulate(["A"], START, 30_000, 1 / 200)
    hours = {"timezone": "Asia/Tokyo", "open": "08:00", "close": "15:00"}
    spec = {
        "sampling": {"every": "30m"},
        "label": {"horizon": "2d", "max_gap": "2h"},
        "features": {"imbalance": {"kind": "imbalance"}},
        "walk_forward": {"every": "10d", "embargo": "0s"},
        "hours": hours,
    }
    store = pushed(path, ticks, spec)
    result = sg.evaluate(store, Ridge(), **QUICK)
    t0, t1 = (np.array([s[key] for s in samples(store)]) for key in ("t0", "t1"))
    assert (t1 - t0).max() >= 4 * 86_400 * S
    for train, test in result.exhibits.splitters["purged"].split():
        assert not ((t0[train, None] <= t1[test]) & (t1[train, None] >= t0[test])).any()
    assert np.is_busday(np.array(result.findings.daily.days, "M8[D]")).all()


def test_trade_prices_need_a_stated_cost(path, ticks):
    spec = {"price": "trade", "features": {"momentum": {"kind": "momentum", "window": "9s"}}}
    store = pushed(path, ticks, spec)
    with pytest.raises(sg.InputError, match="never free"):
        sg.evaluate(store)
    edge = sg.evaluate(store, Ridge(), cost_bps=3, **QUICK).findings.edge
    assert edge.cost_bps == 3 and edge.capacity is None


def test_an_edge_in_a_store_is_deployed_and_its_trials_are_logged_beside_a_writer(path):
    spec = {
        "sampling": {"every": "5m"},
        "label": {"horizon": "30m", "max_gap": "2m"},
        "features": {"imbalance": {"kind": "imbalance"}},
        "walk_forward": {"every": "5d"},
    }
    store = pushed(path, sg.simulate_desk(names=6, days=8, edge_bps=12).ticks, spec)
    with sg.Guard(path):
        first = sg.evaluate(path, Ridge(), size=500, **QUICK)
        second = sg.evaluate(store, LogisticRegression(), size=1_200, **QUICK)
    assert (first.verdict, second.verdict) == ("deploy", "fix")
    assert "more than was quoted" in second.reasons[0]
    assert (first.findings.selection.trials, second.findings.selection.trials) == (1, 2)
    table = store.training_set().table
    assert sg.evaluate(table, Ridge(), cost_bps=2.4, **QUICK).verdict == "fix"
    proven = sg.evaluate(table, Ridge(), store=path, **QUICK)
    assert (proven.verdict, proven.findings.selection.trials) == ("deploy", 3)
    sg.rebuild(path, path.with_name("new"))
    assert sg.evaluate(path.with_name("new"), Ridge(), **QUICK).findings.selection.trials == 3


def test_trials_count_across_all_the_stores_that_were_rebuilt_from_one(tmp_path):
    def trials(name, alpha):
        result = sg.evaluate(tmp_path / name, Ridge(alpha), cpcv=None, folds=2)
        return result.findings.selection.trials

    make_store(tmp_path / "first", steady(0, 200))
    (tmp_path / "far").mkdir()
    for old, new in (("first", "a"), ("first", "b"), ("first", "far/c"), ("a", "far/d")):
        sg.rebuild(tmp_path / old, tmp_path / new)
    names = ["a", "far/c", "first", "far/d", "b", "a"]
    assert [trials(name, alpha) for alpha, name in enumerate(names)] == [1, 2, 3, 4, 5, 6]
    # Once the first is gone, a stranger in its folder neither gives trials nor gets them.
    shutil.rmtree(tmp_path / "first")
    make_store(tmp_path / "first", steady(0, 200))
    assert [trials("first", 9), trials("b", 10), trials("first", 9)] == [1, 7, 1]


def test_the_call_in_a_report_repeats_it_after_the_store_has_grown(path, ticks):
    store = pushed(path, ticks[:6_000])
    first = sg.evaluate(
        store, Ridge(2.5), latency="50ms", features=["spread", "imbalance"], **QUICK
    )
    record = first.findings.provenance
    assert record.snapshot_sha256 == store.training_set().certificate["snapshot_sha256"]
    assert record.estimator_settings["alpha"] == "2.5"
    assert "A sample is taken every 1s." in record.spec_in_words
    assert record.snapshot_sha256 in first.to_html()
    pushed(path, ticks[6_000:9_000])
    assert eval(record.command, {"sg": sg, "Ridge": Ridge}).to_dict() == first.to_dict()


def test_a_stores_rows_without_the_flat_ones_are_refused(store):
    train = store.training_set()
    with pytest.raises(sg.InputError, match="selects on the future"):
        sg.evaluate(train.table.filter(train.y != 0), store=store, cost_bps=1)


def test_an_empty_store_says_so(path):
    with pytest.raises(sg.InputError, match="too little data: 0 labelled rows"):
        sg.evaluate(make_store(path, []))


def test_the_command(store, tmp_path):
    options = ("--cpcv", "none", "--folds", 2, "-o", tmp_path / "report.html")
    options += (
        "--estimator",
        "sklearn.linear_model:Ridge",
        "--feature=spread",
        "--feature=momentum",
    )
    options += ("--latency", "0", "--fills", "standing")
    output = cli("evaluate", store.path, *options).stdout
    assert output.startswith("Verdict: SHELVE") and "Shuffled k-fold (invalid)" in output
    assert "<svg" in (tmp_path / "report.html").read_text()
    command = shlex.split(output.rpartition("To repeat it: ")[2])
    assert command[:2] == ["streamguard", "evaluate"] and "--snapshot" in command
    assert cli(*command[1:]).stdout == output
    refused = cli("evaluate", store.path, "-o", tmp_path / "no" / "r.html", status=2)
    assert "folder that exists" in refused.stderr


def test_a_report_replaces_only_an_earlier_one(store, tmp_path):
    result, mine = sg.evaluate(store, cpcv=None, folds=2), tmp_path / "train.parquet"
    for _ in range(2):
        result.save_report(tmp_path / "report.html")
    store.export(mine)
    assert "not an earlier report" in cli("evaluate", store.path, "-o", mine, status=2).stderr
    with pytest.raises(sg.InputError, match="not an earlier report"):
        result.save_report(mine)
    assert sg.verify(store.path, mine).ok


def test_a_model_is_saved_with_its_certificate_and_scored_as_labels_mature(path, ticks):
    models = path.with_name("store-models")
    store = pushed(path, ticks[:13_000])
    [early] = sg.retrain(store.fold(1), models)
    assert early.test_rows > 0 and not early.final
    pushed(path, ticks[13_000:])
    environment = os.environ | {"STREAMGUARD_STORE": str(path), "STREAMGUARD_FOLD": "2"}
    first, second = json.loads(cli("retrain", "--json", env=environment).stdout)
    test = store.fold(1).test
    score = lightgbm.Booster(model_file=models / first["model"] / "model.txt").predict(test.X)
    expected = np.mean([roc_auc_score(test.y == side, side * score) for side in (1, -1)])
    assert first["final"] and first["test_rows"] == len(test) > early.test_rows
    assert first["auc"] == pytest.approx(expected)
    assert json.loads((models / "latest" / "score.json").read_text()) == second
    saved = json.loads((models / "latest" / "certificate.json").read_text())
    assert saved == store.fold(2).train.certificate


def test_a_pickled_model_is_read_only_when_an_estimator_is_given(store, tmp_path):
    last = store.fold()
    [own] = sg.retrain(last, tmp_path, LogisticRegression())
    assert own.auc is not None and not own.final
    (tmp_path / own.model / "model.pickle").write_bytes(b"not a pickle")
    assert [score.fold for score in sg.retrain(store.fold(1), tmp_path)] == [1]
    assert (tmp_path / "latest").resolve().name == own.model  # An older fold does not move it.
    with pytest.raises(sg.InputError, match="cannot read the model"):
        sg.retrain(store.fold(1), tmp_path, Ridge())


def test_the_manuals_examples_run(store, tmp_path, monkeypatch):
    (tmp_path / "store").symlink_to(store.path)
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs" / "evaluation.md").read_text()
    text = "\n".join(re.findall(r"```pycon\n(.*?)```", manual, re.DOTALL))
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "", "", 0))
    assert result.attempted > 10 and not result.failed


def test_bac_predicts_but_cannot_pay_its_spread(path):
    sg.ingest(path, sorted(need_data("plain").glob("BAC_quotes_*")))
    result = sg.evaluate(path, **QUICK)
    found = result.findings
    assert found.sample.flat_share == pytest.approx(0.89, abs=0.01)
    assert 0.62 < found.schemes["walk_forward"].auc.value < 0.74
    assert 0 < found.edge.gross_bps.low < found.edge.cost_bps / 2 and result.verdict == "shelve"
