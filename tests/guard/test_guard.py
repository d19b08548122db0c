"""Clocks, duplicates, losses and serving, through `Guard`."""

import time

import pandas as pd
import polars as pl
import pytest
from support import (
    SPEC,
    START,
    S,
    make_store,
    push_as_they_come,
    query,
    quote,
    random_ticks,
    rows,
    samples,
    steady,
    table,
)

import streamguard as sg
from streamguard.core import limits
from streamguard.guard import admission


def numbered(*numbers):
    return [quote(n, 100, source="feed", source_seq=n) for n in numbers]


def test_arrow_pandas_and_polars_give_the_same_samples(tmp_path):
    arrow = table(random_ticks(1))
    frame = arrow.to_pandas().assign(
        time=lambda f: pd.to_datetime(f.time), symbol=lambda f: f.symbol.astype("category")
    )
    zoned = frame.assign(time=frame.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    found = []
    for number, ticks in enumerate([arrow, frame, zoned.set_index("time"), pl.from_arrow(arrow)]):
        with sg.Guard(tmp_path / str(number), sg.Spec.from_dict(SPEC)) as guard:
            guard.push(ticks)
        found.append(samples(tmp_path / str(number)))
    assert found[0] and all(each == found[0] for each in found)


def test_late_ticks_take_the_clock_or_make_a_gap(path):
    trade = {"time": START + S, "symbol": "X", "price": 100.0, "size": 1.0}
    store = make_store(path, [quote(5, 100), quote(4, 101), quote(3.9, 102), trade, quote(6, 103)])
    found = query(store, "SELECT time, recv_time, reason FROM quotes ORDER BY seq")
    assert [
        ((r["time"] - START) / S, (r["recv_time"] - START) / S, r["reason"]) for r in found
    ] == [
        (5, 5, None),
        (5, 4, None),
        (3.9, 3.9, "late"),
        (6, 6, None),
    ]
    assert query(store, "SELECT time FROM trades") == [{"time": START + 5 * S}]
    assert [(g["start_time"], g["end_time"], g["cause"]) for g in query(store, "FROM gaps")] == [
        (START + 5 * S, START + 6 * S, "late")
    ]


def test_venue_time_never_orders_ticks(path):
    ticks = [
        quote(100, 100, event_time=START + 105 * S),
        quote(102, 101, event_time=START + 103 * S),
    ]
    store = make_store(path, [*ticks, quote(110, 90)], {"label": {"horizon": "2s"}})
    assert samples(store)[0]["ret"] == pytest.approx(0.01)  # price(103) / price(101)
    stamps = query(store, "SELECT event_time FROM quotes ORDER BY seq LIMIT 2")
    assert stamps == [{"event_time": tick["event_time"]} for tick in ticks]


def test_a_late_arrival_does_not_change_a_past_training_set(path):
    before = make_store(path, steady(0, 22)).training_set(START + 20 * S)
    after = make_store(path, [quote(25, 150, event_time=START + 8 * S)]).training_set(
        START + 20 * S
    )
    assert len(before) and after.table == before.table
    assert after.certificate["content_sha256"] == before.certificate["content_sha256"]


@pytest.mark.parametrize("ahead", [50, 365 * 86_400])
def test_a_stamp_from_the_future_moves_no_clock(path, ahead):
    now = (time.time_ns() - START) / S
    store = make_store(path, [quote(now - 2, 100), quote(now + ahead, 100), quote(now - 1, 100)])
    reasons = query(store, "SELECT reason FROM quotes ORDER BY seq")
    assert [row["reason"] for row in reasons] == [None, "future", None]
    assert store.status()["symbols"]["X"]["ignored"] == {"future": 1}


def test_a_repeated_number_is_counted_and_not_stored(path):
    status = make_store(path, numbered(1, 2, 2, 3)).status()
    assert (status["ticks"], status["duplicates"]) == (3, 1)
    assert make_store(path, numbered(2, 3)).status()["ticks"] == 3


def test_missing_numbers_are_a_gap(path):
    store = make_store(path, numbered(1, 2, 5, 6, 7, 8), {"label": {"horizon": "1s"}})
    assert [(gap["cause"], gap["lost"]) for gap in query(store, "FROM gaps")] == [("loss", 2)]
    assert [row["outcome"] for row in samples(store)] == ["censored"] * 4 + ["horizon"] * 2
    assert sg.verify(path, replay=True).faults == []


def test_a_collector_that_counts_from_one_again_loses_no_tick(path):
    again = [quote(10 + n, 100, source="feed", source_seq=n) for n in (1, 2)]
    make_store(path, numbered(1, 2, 3))
    store = make_store(path, again)
    assert (store.status()["ticks"], len(query(store, "FROM gaps"))) == (5, 1)


def test_a_bad_push_changes_nothing_and_earlier_ones_are_kept(path):
    with pytest.raises(sg.InputError, match="row 2: column 'time'"), sg.Guard(path) as guard:
        guard.push([quote(1, 100)])
        guard.push([quote(2, 100), quote(3, 100) | {"time": None}])
    assert sg.open(path).status()["ticks"] == 1


@pytest.mark.parametrize(
    ("ticks", "message"),
    [
        ("ticks.csv", "not a table"),
        ([{"time": START, "symbol": "X", "bid": 1.0}], "'ask' is missing"),
        ([quote(1, 100, price=100.0, size=1.0)], "rows of their own"),
        ([quote(1, 100, "a\nb")], "printable"),
        ([quote(1, 100, source_seq=1)], "'source'"),
        ([quote(1, 100) | {"bid": "cheap"}], "'cheap' is not a number"),
    ],
)
def test_bad_ticks_get_a_message(path, ticks, message):
    with sg.Guard(path) as guard, pytest.raises(sg.InputError, match=message):
        guard.push(ticks)


def test_one_writer_and_one_spec(path):
    with sg.Guard(path), pytest.raises(sg.InputError, match="another guard"):
        sg.Guard(path)
    with pytest.raises(sg.InputError, match="streamguard rebuild"):
        sg.Guard(path, sg.Spec.from_dict(SPEC))
    sg.Guard(path, sg.Spec.default()).close()


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(sg.InputError, match="is not a store"):
        sg.Guard(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_the_limit_on_symbols(path, monkeypatch):
    monkeypatch.setattr(admission, "MAX_SYMBOLS", 2)
    with sg.Guard(path) as guard:
        guard.push([quote(1, 100, "A"), quote(1, 100, "B")])
        with pytest.raises(sg.InputError, match="3 symbols"):
            guard.push([quote(2, 100, "C")])


def test_the_limit_on_open_labels_is_reported(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPEN_LABELS", 5)
    store = make_store(path, steady(0, 4), {"sampling": {"ticks": 1}})
    assert store.status()["open_labels"] == 5
    assert "2 samples were not taken" in store.status()["notes"][-1]


@pytest.mark.parametrize("sampling", [{"every": "1s"}, {"ticks": 3}, {"cusum_bps": 2}])
def test_served_features_come_at_once_and_are_those_trained_on(path, sampling):
    served, ticks = [], random_ticks(5, 400)
    spec = sg.Spec.from_dict(SPEC | {"sampling": sampling})
    with sg.Guard(path, spec, on_features=lambda batch: served.extend(rows(batch))) as guard:
        for start in range(0, 360, 3):
            push_as_they_come(guard, ticks[start : start + 3])
            if start % 2:
                promised = ticks[start + 3]["time"]
                guard.heartbeat(promised, ["A", "B"])
                assert all(row["t0"] <= promised for row in served)
                latest, served_by_then = promised, len(served)
        push_as_they_come(guard, ticks[360:])
    stored = query(path, "FROM samples UNION ALL BY NAME FROM open_labels ORDER BY t0, symbol")
    stored = [{name: row[name] for name in served[0]} for row in stored]
    assert sorted(served, key=lambda row: (row["t0"], row["symbol"])) == stored
    assert served_by_then == sum(row["t0"] <= latest for row in stored)
