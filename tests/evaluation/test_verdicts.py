"""One seed of each market whose truth is known. `scripts/endure verdicts` runs twenty."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from known_markets import FALSE, IMBALANCE, MOMENTUM, REAL, Trial, dividends, quotes, trades
from support import ROOT, need_data, steady

import streamguard as sg


@pytest.mark.parametrize("name", FALSE)
def test_a_false_edge_is_not_deployed_and_its_trap_is_named(tmp_path, name):
    market, trap = FALSE[name]
    result = market(Trial(tmp_path, 0))
    assert result.verdict != "deploy" and any(trap in reason for reason in result.reasons)


@pytest.mark.parametrize("name", REAL)
def test_a_real_edge_is_deployed(tmp_path, name):
    result = REAL[name](Trial(tmp_path, 0))
    assert result.verdict == "deploy"
    assert any("false price that outlasts the next update" in text for text in result.assumptions)
    assert any(text.startswith("The adjustments are complete") for text in result.assumptions)


def test_an_edge_at_standing_quotes_alone_needs_the_users_word(tmp_path):
    trial = Trial(tmp_path, 0)
    mid = trial.walk() * (1 + 3e-4 * trial.signs())
    store = trial.store(quotes(trial.time, mid), MOMENTUM)
    doubted, trusted = trial.evaluate(store), trial.evaluate(store, fills="standing")
    assert doubted.verdict == "fix" and 'fills="standing"' in doubted.conditions[0]
    assert trusted.verdict == "deploy" and 'as fills="standing" says' in trusted.assumptions[0]
    assert trusted.findings.selection.trials == 2


def test_adjusted_dividends_leave_no_edge(tmp_path):
    result = dividends(Trial(tmp_path, 0), np.exp(-70e-4))
    assert result.verdict == "shelve" and result.findings.edge.net_while_open_bps is None


def test_a_store_of_trade_prices_is_told_to_use_its_quotes(tmp_path):
    trial = Trial(tmp_path, 0)
    mid, side = trial.walk(), trial.signs(0.2)
    ticks = [
        quotes(trial.time - 1000, mid, spread_bps=10),
        trades(trial.time, mid * (1 + 5e-4 * side), side),
    ]
    store = trial.store(pa.concat_tables(ticks, promote_options="default"), MOMENTUM, price="trade")
    result = trial.evaluate(store, cost_bps=1)
    assert result.verdict == "fix" and 'price = "mid"' in result.conditions[0]
    assert result.findings.edge.bounce_bps == pytest.approx(10, abs=0.3)
    spec = sg.Spec.from_dict(store.spec.to_dict() | {"price": "mid"})
    sg.rebuild(store.path, tmp_path / "new", spec=spec)
    assert trial.evaluate(tmp_path / "new").verdict == "shelve"


def test_a_bar_that_ties_let_every_row_over_is_named_with_its_cure(tmp_path):
    trial = Trial(tmp_path, 0, 40)
    lean = np.where(np.arange(trial.count) % 50 == 0, trial.signs(), 0)
    ticks = quotes(trial.time, trial.walk(8 * np.roll(lean, 4)), lean=lean)
    store = trial.store(ticks, IMBALANCE, barriers=False)
    result = trial.evaluate(store, cost_bps=2)
    assert result.verdict == "shelve" and "many rows tie" in " ".join(result.reasons)
    assert "min_trade_share=0" in result.conditions[-1]
    assert trial.evaluate(store, cost_bps=2, min_trade_share=0).verdict == "deploy"


def test_an_expression_is_proven_and_shown_in_the_report(tmp_path):
    trial, text = Trial(tmp_path, 0, 2), "mid / ago(mid, '2s') - 1"
    features = {"trend": text, "m": {"each": "mean(log_return, '{w}')", "w": ["3s"]}}
    result = trial.evaluate(trial.store(quotes(trial.time, trial.walk()), features))
    assert [feature.proof.claim for feature in result.findings.features] == ["proven"] * 2
    words = result.findings.provenance.spec_in_words
    assert f"The feature 'trend' is {text}." in words
    assert "The feature 'm_3s' is mean(log_return, '3s')." in words
    assert "mid / ago(mid, " in result.to_html()


def test_the_report_shows_both_pricings_against_latency(tmp_path):
    result = FALSE["a_book_that_thins_just_before_each_move"][0](Trial(tmp_path, 0))
    standing = {at.latency: at.net_bps["standing"].value for at in result.findings.by_latency}
    expected = {"0s": 3, "1ms": -2, "10ms": -2, "100ms": -2, "1s": -2}
    assert standing == pytest.approx(expected, abs=0.3)
    assert all(words in result.to_html() for words in ("10ms (judged)", "Next updates", "The spec"))


def test_custom_code_in_a_store_of_format_1_is_unproven(tmp_path):
    kept = shutil.copytree(ROOT / "tests" / "stores" / "custom-features-1", tmp_path / "kept")
    spec = sg.Spec.load(kept / "spec.toml")
    with sg.Guard(kept / "store", spec) as guard:
        guard.push(steady(25, 200))
    sg.rebuild(kept / "store", tmp_path / "new", spec=spec)
    for store, claim in ((kept / "store", "unproven"), (tmp_path / "new", "no leak found")):
        [feature] = Trial(tmp_path, 0).evaluate(store, features="plain").findings.features
        assert feature.proof.claim == claim


def test_bacs_trades_are_not_deployed_on_their_bounce(path):
    spec = {"price": "trade", "label": {"take_profit_bps": 5, "stop_loss_bps": 5}}
    trades = sorted(need_data("plain").glob("BAC_trades_*"))
    sg.ingest(path, trades, sg.Spec.from_dict(spec | {"features": MOMENTUM}))
    result = Trial(path, 0).evaluate(path, cost_bps=2, min_days=1)
    found = result.findings
    assert found.other_edge.net_bps.low > 0 and not found.other_edge.counts
    assert result.verdict == "fix" and "bounce" in " ".join(result.reasons)
    assert 2 < found.edge.bounce_bps < 7.3  # The spread is one cent.
