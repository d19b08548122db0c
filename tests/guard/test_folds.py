"""The watermark, folds and retrain triggers."""

import asyncio

import naive
import pytest
from support import (
    SPEC,
    START,
    S,
    make_store,
    query,
    quote,
    random_ticks,
    rows,
    samples,
    steady,
    table,
)

import streamguard as sg

EMBARGO = 7_500_000_000  # the horizon and the longest window


def cutoffs(store):
    return [(fold["cutoff"] - START) // S for fold in query(store, "FROM folds")]


@pytest.mark.parametrize("train", [None, "20s"])
@pytest.mark.parametrize("seed", range(3))
def test_folds_equal_a_brute_force_walk_forward(path, seed, train):
    spec = SPEC | {"walk_forward": {"every": "6s"} | ({"train": train} if train else {})}
    ticks = random_ticks(seed, 500)
    for start in range(0, 500, 170):
        store = make_store(path, ticks[start : start + 170], spec)
    everything, expected, previous = samples(store), [], []
    watermark = min(
        max(t["time"] for t in ticks if t["symbol"] == s and naive.is_valid(t)) for s in "AB"
    )
    for cutoff in range(START, watermark - EMBARGO + 1, 6 * S):
        chosen = naive.training_rows(everything, cutoff, train and naive.ns(train))
        if any(row not in previous for row in chosen):
            expected.append((cutoff, previous := chosen))
    folds = query(store, "FROM folds")
    assert len(folds) > 5
    assert [(f["cutoff"], f["train_rows"]) for f in folds] == [(c, len(r)) for c, r in expected]
    for number in (1, len(folds) // 2, len(folds) - 1):
        fold, (cutoff, chosen), end = store.fold(number), expected[number - 1], expected[number][0]
        assert rows(fold.train.table.drop_columns("weight")) == chosen
        assert rows(fold.train.table) == query(store, f"FROM fold_train({number})")
        usable = naive.training_rows(everything, 1 << 62)
        tested = [row for row in usable if cutoff + EMBARGO <= row["t0"] < end + EMBARGO]
        assert rows(fold.test.table.drop_columns("weight")) == tested
        assert folds[number - 1]["test_rows"] == len(tested)
    assert sg.verify(path).faults == []


def test_a_fold_clears_exactly_when_its_embargo_ends(path):
    store = make_store(path, [*steady(0, 37), quote(37.5 - 1e-9, 100)])
    assert (cutoffs(store), store.status()["next_fold"]["clears_in"]) == ([], "1ns")
    assert cutoffs(make_store(path, [quote(37.5, 100)])) == [30]


def test_a_quiet_symbol_holds_the_watermark_only_for_max_lag(path):
    store = make_store(path, steady(0, 10, "Y") + steady(0, 300))
    assert cutoffs(store) == []
    make_store(path, steady(300, 3600))
    assert store.fold(1).behind == ["Y"]
    pinned, open_ended = store.fold(1).train, store.training_set(START + 30 * S)
    make_store(path, steady(10, 60, "Y"))
    assert store.fold(1).train.certificate == pinned.certificate
    assert len(query(store, "FROM fold_train(1)")) == len(pinned) == len(open_ended)
    assert len(store.training_set(START + 30 * S)) > len(pinned)
    assert sg.verify(path, replay=True).faults == []


def test_listed_symbols_hold_the_watermark_from_the_start(path):
    spec = SPEC | {"symbols": ["X", "Y"]}
    store = make_store(path, steady(0, 600), spec)
    assert store.status()["watermark"] is None
    with pytest.raises(sg.InputError, match="The spec lists Y"):
        store.training_set()
    make_store(path, steady(0, 600, "Y"), spec)
    assert set(store.fold(1).train.table["symbol"].to_pylist()) == {"X", "Y"}


def test_a_heartbeat_clears_a_fold_and_matures_no_label(path):
    before = samples(make_store(path, steady(0, 25)))
    with sg.Guard(path) as guard:
        guard.heartbeat(START + 200 * S, ["X"])
    assert (cutoffs(path), samples(path)) == ([30], before)


def test_a_new_symbol_behind_cleared_folds_needs_refold(path):
    store = make_store(path, steady(0, 130))
    old = store.fold(3).train.certificate
    with sg.Guard(path) as guard:
        with pytest.raises(sg.InputError, match="refold=True"):
            guard.push(table(steady(40, 130, "Y")))
        guard.push(table(steady(40, 130, "Y")), refold=True)
    assert cutoffs(store) == [30, 60, 90, 120, 60, 90, 120]
    assert [fold.superseded for fold in store.folds()] == [
        False,
        True,
        True,
        True,
        False,
        False,
        False,
    ]
    assert store.fold(1).test_end == store.fold(5).test_start
    assert store.fold(3).train.certificate == old
    assert store.fold(6).train.table == store.training_set(START + 90 * S).table
    assert sg.verify(path).faults == []


async def test_a_consumer_resumes_where_it_left_off(path):
    store = make_store(path, steady(0, 70))
    async for fold in store.retrains("model"):
        assert (fold.number, fold.train.X.shape[1]) == (2, len(SPEC["features"]))
        break  # as a crash would: the fold is not done
    make_store(path, steady(70, 130))
    seen = []
    async for fold in store.retrains("model"):
        seen.append(fold.number)
        if fold.number == 4:
            fold.done()
            break
    assert seen == [2, 3, 4]
    waiting = asyncio.ensure_future(anext(store.retrains("model")))
    await asyncio.to_thread(make_store, path, steady(130, 160))
    assert (await asyncio.wait_for(waiting, 30)).number == 5


def test_where_a_consumer_starts(path):
    store = make_store(path, steady(0, 130))
    assert next(iter(store.retrains("../a b", start=2))).number == 2
    assert next(iter(store.retrains("../a b", latest_only=True))).number == 4
    running = iter(store.retrains("one"))
    next(running)
    with pytest.raises(sg.InputError, match="already running"):
        next(iter(store.retrains("one")))


def test_a_fold_comes_again_on_request(path):
    loop = iter(make_store(path, steady(0, 70)).retrains("model", start=1))
    next(loop).retry()
    assert [next(loop).number, next(loop).number] == [1, 2]


def test_one_fold_is_as_the_list_has_it_after_refolds(path):
    with sg.Guard(path, sg.Spec.from_dict(SPEC)) as guard:
        for symbol, start, stop in [("A", 0, 50), ("A", 130, 220), ("B", 70, 220), ("C", 140, 260)]:
            guard.push(table(steady(start, stop, symbol, step=1)), refold=True)
            guard.commit()
    store = sg.open(path)
    folds = store.folds()
    assert [store.fold(fold.number) for fold in folds] == folds
    standing = [fold for fold in folds if not fold.superseded]
    assert 3 < len(standing) < len(folds)
    for fold in folds:
        later = [other.test_start for other in standing if other.cutoff > fold.cutoff]
        assert fold.test_end == min(later, default=None)
