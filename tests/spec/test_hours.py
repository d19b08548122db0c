"""Trading hours, across nights, weekends, holidays, early closes and daylight saving."""

import math
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from support import START, S, make_store, query, quote, rows, samples

import streamguard as sg

NEW_YORK = ZoneInfo("America/New_York")
OWN = {"timezone": "America/New_York", "open": "09:30", "close": "16:00"}


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=NEW_YORK).timestamp()) * S


def local(time):
    return datetime.fromtimestamp(time // S, NEW_YORK).strftime("%Y-%m-%d %H:%M")


def round_the_clock(first_day, days, minutes=5):
    """Quotes at all hours of all days, a second past each step."""
    times = range(at(first_day) + S, at(first_day) + days * 86_400 * S, minutes * 60 * S)
    return [
        quote((t - START) / S, round(100 + math.sin(n / 9) + n / 500, 2))
        for n, t in enumerate(times)
    ]


def spec(hours, horizon, window, **walk_forward):
    return {
        "hours": hours,
        "sampling": {"every": "30m"},
        "label": {"horizon": horizon, "max_gap": "6m"},
        "features": {"momentum": {"kind": "momentum", "window": window}},
        "walk_forward": {"every": "6h"} | walk_forward,
    }


def price(ticks, time):
    return [tick for tick in ticks if tick["time"] < time][-1]["bid"] + 0.005


@pytest.mark.parametrize("hours", [OWN, {"calendar": "XNYS"}])
def test_intraday_samples_keep_to_the_hours_across_daylight_saving(path, hours):
    store = make_store(path, round_the_clock("2024-03-07", 6), spec(hours, "1h", "10m"))
    times = [
        (datetime(2024, 1, 1, 10) + timedelta(minutes=30 * n)).strftime("%H:%M") for n in range(11)
    ]
    expected = [f"2024-03-{day} {time}" for day in ("07", "08", "11", "12") for time in times]
    found = samples(store)
    assert [local(row["t0"]) for row in found] == expected[:-1]  # The last waits for the next open.
    assert {row["outcome"] for row in found} == {"horizon"} and query(store, "FROM gaps") == []
    assert local(found[21]["known_time"]) == "2024-03-11 09:30"
    assert set(store.status()["symbols"]["X"]["ignored"]) == {"closed"}
    assert sg.verify(path, replay=True, stops=None).faults == []


def test_an_outage_within_the_hours_is_still_a_gap(path):
    ticks = [
        t
        for t in round_the_clock("2024-03-07", 2)
        if not at("2024-03-07 15:50") < t["time"] < at("2024-03-08")
    ]
    store = make_store(path, ticks, spec(OWN, "1h", "10m"))
    assert [local(r["t0"]) for r in samples(store) if r["outcome"] == "censored"] == [
        "2024-03-07 15:00"
    ]
    assert [(local(g["start_time"]), local(g["end_time"])) for g in query(store, "FROM gaps")] == [
        ("2024-03-07 15:45", "2024-03-08 09:30")
    ]
    assert sg.verify(path, replay=True).faults == []


@pytest.fixture(scope="module")
def thanksgiving(tmp_path_factory):
    """Thursday the 28th is a holiday, and Friday closes at 13:00."""
    ticks, folder = round_the_clock("2024-11-18", 24), tmp_path_factory.mktemp("store")
    for start in range(0, len(ticks), 2500):
        store = make_store(
            folder, ticks[start : start + 2500], spec({"calendar": "XNYS"}, "2d", "1d", train="4d")
        )
    return ticks, store


def test_days_count_trading_days(thanksgiving):
    ticks, store = thanksgiving
    found = {local(row["t0"]): row for row in samples(store)}
    assert not any(
        key.startswith("2024-11-28") or "2024-11-29 13" <= key < "2024-12-02" for key in found
    )
    for t0, window_start, t1, exit_by in [
        ("2024-11-22 11:00", "2024-11-21 11:00", "2024-11-26 11:00", "2024-11-26 11:00"),
        ("2024-11-25 11:00", "2024-11-22 11:00", "2024-11-27 11:00", "2024-11-27 11:00"),
        ("2024-11-26 15:00", "2024-11-25 15:00", "2024-11-29 15:00", "2024-11-29 13:00"),
        ("2024-11-29 10:00", "2024-11-27 10:00", "2024-12-03 10:00", "2024-12-03 10:00"),
    ]:
        row, entry = found[t0], price(ticks, at(t0))
        assert (local(row["t1"]), row["outcome"]) == (t1, "horizon")
        assert row["ret"] == pytest.approx(price(ticks, at(exit_by)) / entry - 1)
        assert row["momentum"] == pytest.approx(entry / price(ticks, at(window_start)) - 1)
    assert sg.verify(store.path, replay=True, stops=None).faults == []


def test_folds_wait_and_train_in_trading_days(thanksgiving, tmp_path):
    _, store = thanksgiving
    [fold] = [f for f in store.folds() if local(int(f.cutoff.astype(int))) == "2024-11-27 13:00"]
    assert local(int(fold.test_start.astype(int))) == "2024-12-03 13:00"
    trained = rows(fold.train.table)
    assert [local(trained[n]["t0"]) for n in (0, -1)] == ["2024-11-21 13:00", "2024-11-25 12:30"]
    assert (
        trained == query(store, f"FROM fold_train({fold.number})")
        and len(trained) == fold.train_rows
    )
    fold.train.export(tmp_path / "fold.parquet")
    assert sg.verify(store.path, tmp_path / "fold.parquet", replay=True).faults == []


def test_purging_counts_trading_days_in_sql_and_in_python(thanksgiving, tmp_path):
    ticks, store = thanksgiving
    roles = query(store, "FROM purged_split('2024-11-26 11:00-05', '2024-11-26 11:01-05')")
    spans = {
        role: [local(r["t0"]) for r in roles if r["role"] == role]
        for role in ("purged", "embargoed")
    }
    assert (spans["purged"][0], spans["purged"][-1]) == ("2024-11-22 11:00", "2024-11-29 11:00")
    assert spans["embargoed"][-1] == "2024-12-04 11:00"
    expanding = make_store(tmp_path / "expanding", ticks, spec({"calendar": "XNYS"}, "2d", "1d"))
    train, roles = expanding.training_set(), query(expanding, "FROM cpcv_split(3, [2])")
    kept, tested = list(train.cv(3).split(train.X))[1]
    ends = train.table["t1"].to_numpy()
    assert ends[kept[kept < tested[0]]].max() < train.table["t0"].to_numpy()[tested[0]]
    in_sql = np.flatnonzero([row["role"] == "train" for row in roles])
    assert abs(len(in_sql) - len(kept)) <= 1 < len(kept)  # SQL also has the row known just after.


def test_a_session_may_run_past_midnight_or_break_for_lunch(path, tmp_path):
    overnight = OWN | {"open": "18:00", "close": "17:00", "holidays": ["2024-03-12"]}
    taken = [
        local(r["t0"])
        for r in samples(
            make_store(path, round_the_clock("2024-03-08", 7), spec(overnight, "1h", "10m"))
        )
    ]
    assert taken[taken.index("2024-03-08 16:00") + 1] == "2024-03-10 18:30"
    assert taken[taken.index("2024-03-11 16:00") + 1] == "2024-03-12 18:30"
    store = make_store(
        tmp_path / "hk", round_the_clock("2024-03-05", 3), spec({"calendar": "XHKG"}, "1h", "10m")
    )
    hours = query(
        store,
        "SELECT DISTINCT strftime(t0 + INTERVAL 8 HOUR, '%H:%M') AS t FROM samples ORDER BY 1",
    )
    assert [row["t"] for row in hours] == [
        "10:00",
        "10:30",
        "11:00",
        "13:30",
        "14:00",
        "14:30",
        "15:00",
    ]
    assert sg.verify(path, replay=True).ok and sg.verify(store.path, replay=True).ok


@pytest.mark.parametrize(
    ("hours", "message"),
    [
        ({"calendar": "XNYSE"}, "unknown calendar 'XNYSE'"),
        ({"timezone": "America/New_York"}, "set either"),
        (OWN | {"timezone": "New York"}, "unknown time zone"),
        (OWN | {"open": "9.30"}, 'write open like "09:30"'),
        (OWN | {"days": ["monday"]}, "mon, tue"),
    ],
)
def test_wrong_hours_make_no_store(path, hours, message):
    with pytest.raises(sg.InputError, match=message):
        make_store(path, [], {"hours": hours})
    assert not path.exists()


def bars(path, tmp_path, stamps, length, **tables):
    file = tmp_path / "bars.csv"
    file.write_text(
        "time,close\n" + "".join(f"{stamp},{100 + n}\n" for n, stamp in enumerate(stamps))
    )
    reader = sg.TickReader("X", timezone="America/New_York", bar_stamp="start", bar_length=length)
    sg.ingest(
        path,
        file,
        sg.Spec.from_dict({"price": "trade", "sampling": {"ticks": 1}} | tables),
        reader=reader,
    )
    assert (
        sg.verify(path, replay=True).faults == []
        and sg.open(path).status()["symbols"]["X"]["ignored"] == {}
    )
    return [row["ret"] for row in samples(path)]


def test_daily_bars_count_trading_days(path, tmp_path):
    days = [
        f"2024-{day}" for day in ("03-25", "03-26", "03-27", "03-28", "04-01", "04-02", "04-03")
    ]
    hours, label = {"calendar": "XNYS", "whole_days": True}, {"horizon": "2d", "max_gap": "1d"}
    returns = bars(path, tmp_path, days, "1d", hours=hours, label=label)
    assert returns == pytest.approx([2 / (100 + n) for n in range(4)])


def test_daily_bars_can_be_sampled_each_day(path, tmp_path):
    days = [f"2024-03-{day:02}" for day in (6, 7, 8, 11, 12, 13, 14)]  # The clocks change midway.
    hours, label = {"calendar": "XNYS", "whole_days": True}, {"horizon": "2d", "max_gap": "1d"}
    returns = bars(path, tmp_path, days, "1d", hours=hours, label=label, sampling={"every": "1d"})
    assert returns == pytest.approx([2 / (100 + n) for n in range(4)])


def test_the_closing_bar_is_in_its_session(path, tmp_path):
    minutes = ["2024-03-25 15:57", "2024-03-25 15:58", "2024-03-25 15:59", "2024-03-26 09:30"]
    assert bars(path, tmp_path, minutes, "1m", hours=OWN, label={"horizon": "2m"}) == pytest.approx(
        [0.02]
    )
