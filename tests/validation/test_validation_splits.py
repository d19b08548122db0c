import itertools
import pickle
import random
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import naive_validation as naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamguard as sg

SEEDS = range(60)
REGULAR = {"t0": np.arange(100), "t1": np.arange(100) + 5, "embargo": 5}


def roles_of(split):
    names = ("train", "test", "purged", "embargoed", "unused")
    by_row = {row: name for name in names for row in getattr(split, name).tolist()}
    assert split.counts == {name: list(by_row.values()).count(name) for name in names}
    return [by_row[row] for row in range(len(by_row))]


def assert_split(make, expected):
    if "train" in expected:
        assert roles_of(make()) == expected
    else:
        with pytest.raises(sg.InputError, match="nothing left to train on"):
            make()


def assert_splits(cv, groups, test_groups, reference):
    assert cv.groups.tolist() == groups
    assert cv.get_n_splits() == len(test_groups)
    for number, tested in enumerate(test_groups):
        test = {row for row, group in enumerate(groups) if group in tested}
        assert_split(lambda n=number: cv[n], reference(test))


def test_the_reference_split():
    split = sg.purged_split(**REGULAR, test=range(40, 60))
    assert split.train.tolist() == [*range(35), *range(70, 100)]
    assert (len(split.purged), len(split.embargoed)) == (10, 5)


def test_labels_that_end_inside_the_test_fold_are_purged():
    cv = sg.PurgedKFold(2, t0=range(8), t1=range(2, 10), embargo=0)
    found = [(train.tolist(), test.tolist()) for train, test in cv.split()]
    assert found == [([6, 7], [0, 1, 2, 3]), ([0, 1], [4, 5, 6, 7])]


def test_the_embargo_follows_the_purge():
    split = sg.purged_split(range(10), range(2, 12), {2, 3}, embargo=2)
    assert (split.purged.tolist(), split.embargoed.tolist()) == ([0, 1, 4, 5], [6, 7])
    assert split.train.tolist() == [8, 9]


def test_an_instant_is_never_on_both_sides():
    times = [1, 1, 2, 2, 2, 3]
    assert sg.purge(times, times, test=[0, 1, 2], embargo=0).tolist() == [5]
    assert sg.PurgedKFold(2, t0=times, t1=times, embargo=0).groups.tolist() == [0, 0, 0, 0, 0, 1]


def test_an_end_is_not_rounded_up():
    assert sg.purge([10, 20, 50], [49, 50, 60], test=[2], embargo=0).tolist() == [0]


def test_purge_of_any_rows_equals_brute_force():
    for seed in SEEDS:
        t0, t1, _ = naive.random_labels(seed, longest=40)
        test, embargo = random.Random(seed).sample(range(40), 1 + seed % 9), seed % 5
        horizon = 3 if seed % 4 == 0 else None
        ends = [max(end, start + (horizon or 0)) for start, end in zip(t0, t1, strict=True)]
        split = sg.purged_split(t0, t1, test, embargo=embargo, horizon=horizon)
        assert roles_of(split) == naive.roles(t0, ends, test, embargo)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_splitter_equals_brute_force(seed):
    t0, t1, symbols = naive.random_labels(seed, longest=12 + seed)
    embargo, n, k = seed % 5, 3 + seed % 4, 1 + seed % 2
    labels = {"t0": t0, "t1": t1, "embargo": embargo, "symbol": symbols}
    groups, choices = naive.groups(t0, n), list(itertools.combinations(range(n), k))

    def both_sides(test):
        return naive.roles(t0, t1, test, embargo)

    def forward(test, window=None):
        return naive.forward_roles(t0, t1, test, embargo, window)

    singly = [[group] for group in range(n)]
    assert_splits(sg.PurgedKFold(n, **labels), groups, singly, both_sides)
    assert_splits(sg.CombinatorialPurgedCV(n, k, **labels), groups, choices, both_sides)
    assert_splits(sg.WalkForward(n - 1, **labels), groups, singly[1:], forward)
    rolling = sg.WalkForward(n - 2, warm_up=2, train=15, **labels)
    assert_splits(rolling, groups, singly[2:], lambda test: forward(test, 15))

    newest = sorted(set(t0))[-round(len(set(t0)) * 0.3) :]
    tail = {row for row, start in enumerate(t0) if start in newest}
    assert_split(lambda: sg.purged_tail(t0, t1, 0.3, embargo=embargo), forward(tail))

    feature = np.random.default_rng(seed).normal(size=40)
    low, high = np.quantile(feature, [0.25, 0.75])
    chunks, borders = np.array(naive.groups(t0, 3 * n)), []
    for chunk in range(3, 3 * n, 3):
        there = feature[np.array(t0) == np.array(t0)[chunks == chunk].min()].mean()
        borders.append(chunk + 1 if there < low else chunk - 1 if there > high else chunk)
    moved = [sum(chunk >= border for border in borders) for chunk in chunks]
    adaptive = sg.AdaptiveCombinatorialPurgedCV(n, k, feature=feature, **labels)
    assert_splits(adaptive, moved, choices, both_sides)


def test_adaptive_borders_move_by_one_chunk():
    feature = np.array([1, 2, 3, -9, 4, 5, 99, 6, 7, np.nan, 3, 4.0])
    rows = range(12)
    cv = sg.AdaptiveCombinatorialPurgedCV(4, 1, feature=feature, t0=rows, t1=rows, embargo=0)
    assert cv.groups.tolist() == [0, 0, 0, 0, 1, 2, 2, 2, 2, 3, 3, 3]


def test_paths_are_the_reference_table_and_are_assembled_by_it():
    t0 = np.random.default_rng(0).permutation(120) // 2
    cv = sg.CombinatorialPurgedCV(6, 2, t0=t0, t1=t0 + 1, embargo=1)
    assert [" ".join(map(str, path + 1)) for path in cv.paths] == [
        "1 1 2 3 4 5",
        "2 6 6 7 8 9",
        "3 7 10 10 11 12",
        "4 8 11 13 13 14",
        "5 9 12 14 15 15",
    ]
    paths = cv.assemble([[(n, row) for row in split.test] for n, split in enumerate(cv)])
    assert (cv.n_splits, cv.n_paths, paths.shape) == (15, 5, (5, 120, 2))
    assert (paths[:, :, 0] == cv.paths[:, t0 // 10]).all()
    assert (paths[:, :, 1] == np.arange(120)).all()
    with pytest.raises(sg.InputError, match="predictions for 1 splits"):
        cv.assemble([np.zeros(40)])
    with pytest.raises(sg.InputError, match=r"predictions\[0\] has 39 rows"):
        cv.assemble([np.zeros(39)] * 15)


def zoned(times):
    return pd.Series(times).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        lambda times: times.astype("M8[m]"),
        lambda times: np.repeat(times.astype("M8[ns]"), 2)[::2],
        lambda times: [t.replace(tzinfo=UTC) for t in times.astype(datetime)],
        pd.DatetimeIndex,
        zoned,
        lambda times: pl.from_pandas(zoned(times)),
        lambda times: pa.chunked_array([times[:7], times[7:]]),
    ],
)
def test_datetimes_in_any_form_and_unit(form):
    t0 = np.datetime64("2024-05-01", "us") + np.arange(100) * np.timedelta64(1, "m")
    t1 = (t0 + np.timedelta64(5, "m")).astype("M8[s]")
    for embargo in ("5m", timedelta(minutes=5), np.timedelta64(300, "s"), pd.Timedelta("5min")):
        train = sg.purge(form(t0), t1, test=slice(40, 60), embargo=embargo)
        assert train.tolist() == [*range(35), *range(70, 100)]


@pytest.mark.parametrize("form", [pd.Series, pl.Series, pa.array, np.uint8, np.float64, list])
def test_integers_in_any_form(form):
    mask = pd.Series(np.arange(10) // 2 == 1)
    train = sg.purge(form(np.arange(10)), form(np.arange(2, 12)), test=mask, embargo=2)
    assert train.tolist() == [8, 9]


def test_a_splitter_keeps_its_own_copy_and_pickles():
    t0, t1 = np.arange(100), np.arange(100) + 5
    cv = sg.PurgedKFold(5, t0=t0, t1=t1, embargo=5)
    t0[:], t1[:] = 0, 0
    assert len(cv[2].train) == len(pickle.loads(pickle.dumps(cv))[2].train) == 65


DAYS = np.array(["2024-01-01", "2024-01-02", "2024-01-03"], "M8[D]")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t1": [1, 0, 3]}, "t1 is before t0 in row 1"),
        ({"t1": [1, None, 3]}, "t1 is missing in 1 of 3 rows, first in row 1"),
        ({"t1": np.array([1, 2, np.nan])}, "t1 is missing"),
        ({"t0": DAYS, "t1": np.append(DAYS[:2], np.datetime64("NaT", "D"))}, "t1 is missing"),
        ({"t0": np.array([0, 1, -(2**63)])}, "stands for a missing time"),
        ({"t1": [1, 2]}, "t1 has 2 rows, but t0 has 3"),
        ({"t0": DAYS, "t1": DAYS, "embargo": 5}, "the times are datetimes, so it has no unit"),
        ({"t0": DAYS, "t1": DAYS, "embargo": np.timedelta64(-1, "s")}, "not between 0s"),
        ({"embargo": "5s"}, "the times are integers"),
        ({"embargo": 0.01}, "whole number"),
        ({"embargo": -1}, "embargo is -1"),
        ({"t1": DAYS}, "t1 holds datetimes, but t0 holds integers"),
        ({"t0": [0.5, 1, 2]}, "must hold integers"),
        ({"t0": ["a", "b", "c"]}, "holds string"),
        ({"t0": np.zeros((3, 2), int)}, "one column"),
        ({"t0": [], "t1": []}, "t0 is empty"),
        ({"test": [3]}, "names row 3"),
        ({"test": [-1]}, "names row -1"),
        ({"test": [False] * 3}, "test has no rows"),
        ({"embargo": 9}, "nothing left to train on: of 3 rows, 1 are test rows, 1 are purged"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(sg.InputError, match=message):
        sg.purge(**{"t0": [0, 1, 2], "t1": [1, 2, 3], "test": [0], "embargo": 0} | change)


def test_bad_splitters_are_refused():
    with pytest.raises(sg.InputError, match=r"1.01e\+29 splits, and the limit is 100,000"):
        sg.CombinatorialPurgedCV(100, 50, t0=None, t1=None, embargo=None)
    with pytest.raises(sg.InputError, match="test groups is 6; it must be from 1 to 5"):
        sg.CombinatorialPurgedCV(6, 6, **REGULAR)
    with pytest.raises(sg.InputError, match="100 distinct values of t0 into 101"):
        sg.PurgedKFold(101, **REGULAR)
    with pytest.raises(sg.InputError, match="X has 99 rows"):
        sg.PurgedKFold(5, **REGULAR).split(np.zeros((99, 2)))


def test_the_audit_equals_brute_force_and_names_a_test_row_that_is_met():
    reasons = {"test": "in_test", "purged": "overlap", "embargoed": "embargo"}
    for seed in SEEDS:
        t0, t1, _ = naive.random_labels(seed, longest=30)
        rng = random.Random(seed)
        train, test = sorted(rng.sample(range(40), 25)), rng.sample(range(40), 5)
        roles = naive.roles(t0, t1, test, 3)
        audit = sg.audit_split(t0, t1, train=train, test=test, embargo=3)
        leaks = audit.leaks.to_pylist()
        expected = [(row, reasons[roles[row]]) for row in train if roles[row] != "train"]
        assert [(leak["row"], leak["reason"]) for leak in leaks] == expected
        assert audit.unused == [roles.count("train") - (25 - len(leaks))]
        for leak in leaks:
            assert leak["test_row"] in test
            assert naive.roles(t0, t1, [leak["test_row"]], 3)[leak["row"]] == roles[leak["row"]]


def test_the_audit_takes_any_splitter():
    from sklearn.model_selection import KFold

    audit = sg.audit_splitter(KFold(5), **REGULAR)
    assert not audit.ok
    assert "60 of 400 training rows leak\n  split 0, row 20: its label overlaps" in str(audit)
    ours = sg.audit_splitter(sg.CombinatorialPurgedCV(5, 2, **REGULAR), **REGULAR)
    assert ours.ok and ours.unused == [0] * 10


def test_pictures_are_small_svg_and_show_a_thin_purge():
    t0 = np.arange(200_000)
    cv = sg.CombinatorialPurgedCV(12, 2, t0=t0, t1=t0 + 1, embargo=0)
    words = []
    for picture in (cv.picture(), cv[0].picture(), cv.paths_picture(), sg.LabelWeights(t0, t0 + 4)):
        svg = picture._repr_svg_()
        assert len(svg) < 60_000
        words.append(list(ElementTree.fromstring(svg).itertext()))
    assert "Splits (the first 45 of 66)" in words[0]
    assert "166,665" in words[1]
    assert cv[0]._repr_svg_().count("#b2381c") == 2  # in the legend, and the one purged row
    assert words[2].count("path 0") == 12
    assert "0.521" in words[3]
