"""A label may read up to its t1, and no further."""

import numpy as np
import pandas as pd
import pytest
from audited import made_up, with_features
from support import S

import streamguard as sg


def labelled(reads, claims, sign=False):
    def label(bars):
        ret = bars.bid.shift(-reads) / bars.bid - 1
        return np.sign(ret) if sign else ret

    return with_features(t1=lambda f: f.index + pd.Timedelta(seconds=claims), label=label)


@pytest.mark.parametrize(("reads", "sign"), [(200, False), (31, False), (31, True)])
def test_a_label_that_reads_past_its_t1_leaks(reads, sign):
    report = sg.audit(labelled(reads, 30, sign), made_up(), runs=30)
    leak = report.leaks["label"]
    assert leak.t1 - leak.t0 == 30 * S < leak.ahead < reads * S
    assert (list(report.leaks), report.labels, report.ok) == (["label"], ["t1"], False)
    assert "but its t1 claims 30s" in str(report) and "exempt" not in str(report)


def barriers(early):
    """Its t1 is the stamp of the tick that touches, or of the one `early` before that."""

    def pipeline(ticks):
        bid = ticks.groupby("time").bid.last()
        prices, starts = bid.to_numpy(), np.arange(0, len(bid) - 40, 3)
        moves = prices[starts[:, None] + np.arange(1, 41)] / prices[starts, None] - 1
        touched = np.abs(moves) > 0.001
        touched[:, -1] = True
        steps = touched.argmax(axis=1)
        ret = moves[np.arange(len(starts)), steps]
        t0, t1 = bid.index[starts] + pd.Timedelta(1), bid.index[starts + steps + 1 - early]
        columns = {"t0": t0, "t1": t1, "ret": ret, "label": np.sign(ret), "bid": prices[starts]}
        return pd.DataFrame(columns).assign(weight=lambda f: f.ret.abs() / f.ret.abs().mean())

    return pipeline


def test_a_barrier_may_be_touched_at_t1_but_not_one_tick_later():
    report = sg.audit(barriers(0), made_up())
    assert report.ok and report.labels == ["t1", "ret", "label", "weight"]
    assert "No leak found past its t1" in report.untested["ret"]
    assert "ret" in sg.audit(barriers(1), made_up(), runs=30).leaks


def test_a_label_that_is_cut_at_a_quantile_of_all_rows_leaks():
    honest = labelled(30, 30)
    assert sg.audit(honest, made_up(), runs=20).ok
    ranked = sg.audit(
        lambda t: honest(t).assign(label=lambda f: f.label.rank()), made_up(), runs=20
    )
    assert list(ranked.leaks) == ["label"]


@pytest.mark.parametrize("t1", [{}, {"t1": lambda f: np.arange(len(f))}], ids=["none", "rows"])
def test_a_label_with_no_end_in_time_is_named_as_an_assumption(t1):
    report = sg.audit(with_features(label=lambda f: f.bid.shift(-9), **t1), made_up(500), runs=20)
    assert report.ok and any("t1" in assumption for assumption in report.assumptions)
