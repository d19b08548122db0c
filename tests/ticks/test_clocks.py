"""Times of day, clock digits, dates, zones and disorder."""

import datetime

import pyarrow as pa
import pytest
from support import START, S, need_data
from table_files import FORMATS, cells, read_files, refused, saved

import streamguard as sg
from streamguard.core.times import parse_time

HOUR = 3600 * S
NEW_YORK = {"timezone": "America/New_York"}


def quotes(*times, header="time"):
    return f"{header},symbol,bid,ask\n" + "".join(f"{time},X,1,2\n" for time in times)


def times_of(files, batch=1000, **options):
    return cells(read_files(files, batch, **options), "time")


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("unit", [None, "ms", "us", "ns"])
@pytest.mark.parametrize(
    ("digits", "clock"),
    [
        ("130000000", "13:00"),
        ("93000123456", "09:30:00.123456"),
        ("93000123", "09:30:00.123"),
        ("153000", "15:30"),
        ("93000.25", "09:30:00.25"),
        ("1300", "13:00"),
        ("93000123456789", "09:30:00.123456789"),
    ],
)
def test_clock_digits_are_asked_about_and_then_read(tmp_path, name, unit, digits, clock):
    dated = saved(tmp_path, quotes(f"20240506,{digits}", header="date,time"), name)
    bare = saved(tmp_path, quotes(digits), f"bare-{name}")
    for file, options in ((dated, NEW_YORK), (bare, NEW_YORK | {"date": "2024-05-06"})):
        pattern = refused(file, "clock digits", time_unit=unit, **options)[0]
        assert times_of(file, **options | pattern) == [parse_time(f"2024-05-06T{clock}-04:00")]
    refused(bare, "clock digits, .* and date=", time_unit=unit)


def test_a_count_that_could_be_clock_digits_is_read_once_that_is_said(tmp_path):
    options = {"date": "2024-05-01", "time_unit": "ms"}
    file = saved(tmp_path, quotes(34_200_000, 34_200_500), "a.parquet")
    count = refused(file, "clock digits", **options)[1]
    assert times_of(file, **options | count)[0] == parse_time("2024-05-01T09:30")
    # One number that is no time of day settles it, in whichever batch it comes.
    file = saved(tmp_path, quotes(34_200_000, 34_200_500, 34_270_000), "a.parquet")
    assert times_of(file, 1, **options)[0] == parse_time("2024-05-01T09:30")
    refused(
        file, "row 3: .* 34270000 is not a time of day", date="2024-05-01", time_unit="HHMMSSfff"
    )


def test_a_count_is_from_the_midnight_of_its_rows_date(tmp_path):
    file = saved(tmp_path, quotes("2024-05-01,46899", "2024-05-02,99", header="date,time"))
    assert times_of(file, time_unit="s") == [START + 99 * S, START + 11 * HOUR + 99 * S]


def test_a_pushed_table_with_clock_digits_is_refused_and_harms_no_later_one():
    reader, rest = sg.TickReader(time_unit="ns"), {"symbol": ["X"], "bid": [1.0], "ask": [2.0]}
    with pytest.raises(sg.InputError, match="clock digits"):
        reader.read(pa.table({"date": [20240506], "time": [130000000]} | rest))
    for dates in ({}, {"date": [20240501]}):
        assert cells(reader.read(pa.table(dates | {"time": [START]} | rest)), "time") == [START]


@pytest.mark.parametrize(
    ("header", "stamp"),
    [
        ("time", "2018-12-23D07:09:37.549856000"),
        ("time", "2018.12.23D07:09:37.549856000"),
        ("time", " 2018.12.23D07:09:37.549856 "),
        ("time", "2018/12/23 07:09:37.549856"),
        ("date,time", "2018.12.23,07:09:37.549856"),
        ("date,time", "2018.12.23,0D07:09:37.549856000"),
        ("date,time", "23DEC2018,7:09:37.549856"),
        ("date,time", "2018-12-23 00:00:00,7:09:37.549856 AM"),
        ("date,time", "12/23/2018,08:09:37.549856+01:00"),
    ],
)
def test_spellings_of_one_time(tmp_path, header, stamp):
    file = saved(tmp_path, quotes(stamp, stamp, header=header))
    assert times_of(file) == [parse_time("2018-12-23T07:09:37.549856")] * 2


@pytest.mark.parametrize("time", [datetime.time(13), datetime.timedelta(hours=13)])
def test_typed_times_of_day(time):
    row = {"date": datetime.date(2024, 5, 1), "time": time, "symbol": "X", "bid": 1, "ask": 2}
    assert cells(sg.TickReader().read(pa.Table.from_pylist([row])), "time") == [START]


def test_lost_seconds_are_seen_under_any_name(tmp_path):
    refused(saved(tmp_path, quotes(*["2024-05-01 13:00"] * 4, header="Date")), "no seconds")


def test_a_time_on_another_day_than_its_date_is_refused(tmp_path):
    file = saved(tmp_path, quotes("2024-05-01,1900-01-01 13:00:00", header="date,time"))
    refused(file, "reads as 1900-01-01T13:00:00Z, but the row's date is 2024-05-01")
    assert times_of(file, without="date") == [parse_time("1900-01-01T13:00")]


@pytest.mark.parametrize("stamp", ["2024-05-01T09:00:00-04:00", START])
def test_local_times_beside_zoned_ones_need_their_zone(tmp_path, stamp):
    trades = saved(tmp_path, "time,symbol,price,size\n2024-05-01 09:00:00,X,1,1\n", "b.csv")
    files = [saved(tmp_path, quotes(stamp)), trades]
    zone = refused(files, "b.csv have no offset")[0]
    assert times_of(files, **zone) == [START, START]


def test_a_column_that_loses_its_offset_further_on_needs_the_zone(tmp_path):
    file = saved(tmp_path, quotes(*["2024-05-01T13:00:00Z"] * 4000, "2024-05-01 09:00:00"))
    assert set(times_of(file, **refused(file, "have no offset")[0])) == {START}


def test_a_clock_that_keeps_some_hours_ahead_of_a_zone(tmp_path):
    file = saved(tmp_path, quotes("2024-03-08 16:00:00", "2024-03-11 16:00:00"))
    assert times_of(file, timezone="America/New_York+7") == [
        parse_time("2024-03-08T09:00-05:00"),
        parse_time("2024-03-11T09:00-04:00"),
    ]


def test_a_zone_for_ones_own_table_does_not_move_a_vendors(tmp_path):
    files = [need_data("lobster"), saved(tmp_path, quotes("2012-06-21 13:30:00"))]
    refused(files, "would also apply to .* America/New_York", timezone="UTC")


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("clock", ["", " 00:00:00", "T00:00:00Z", "T00:00:00.000"])
def test_values_known_at_midnight_are_refused_until_confirmed(tmp_path, name, clock):
    text = "name,known_at,value\n" + "".join(f"cpi,2024-05-0{day}{clock},3\n" for day in (1, 2))
    file = saved(tmp_path, text, name)
    [confirmed] = refused(file, "date alone|at midnight")
    assert times_of(file, **confirmed) == [START - 13 * HOUR, START + 11 * HOUR]


@pytest.mark.parametrize(
    "times",
    [
        pa.array([START - 9 * HOUR, START + 15 * HOUR], pa.timestamp("ns", "America/New_York")),
        pa.array(["2024-05-01T00:00:00-04:00", "2024-05-02T00:00:00-04:00"]),
        pa.array([START - 13 * HOUR, START + 11 * HOUR]),
    ],
)
def test_a_pushed_table_of_values_at_midnight_is_refused(times):
    values = pa.table({"name": ["cpi"] * 2, "known_at": times, "value": [1.0, 2.0]})
    with pytest.raises(sg.InputError, match="at midnight"):
        sg.TickReader().read_whole(values)
    assert len(sg.TickReader().read_whole(values[:1])) == 1


def test_a_midnight_among_other_times_is_no_date(tmp_path):
    text = "name,known_at,value\nrate,2024-05-01 00:00:00,1\nrate,2024-05-01 08:00:00,1\n"
    assert len(times_of(saved(tmp_path, text, "a.parquet"), 1)) == 2


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("clock", ["", " 00:00:00"])
def test_daily_quotes_do_not_count_from_the_start_of_their_day(tmp_path, name, clock):
    file = saved(tmp_path, quotes(f"2024-04-30{clock}", f"2024-05-01{clock}"), name)
    start, length, _ = refused(file, "every time is at midnight")
    assert times_of(file, **start, **length) == [START - 13 * HOUR, START + 11 * HOUR]


@pytest.mark.parametrize("batch", [1, 2, 1000])
def test_a_night_session_with_the_next_days_date_is_refused(tmp_path, batch):
    days = [("01,30", "21:00:00"), ("01,30", "23:00:00"), ("01,01", "09:00:00")]
    text = "date,action_day,time,symbol,bid,ask\n" + "".join(
        f"2024-05-01,{'2024-04-30' if day.endswith('30') else '2024-05-01'},{time},{symbol},1,2\n"
        for day, time in days
        for symbol in "AB"
    )
    file = saved(tmp_path, text, "a.parquet")
    _, sort = refused(file, "row 5: .* steps back from 2024-05-01T23:00", batch=batch)
    assert len(times_of(file, batch, **sort)) == 6
    times = times_of(file, batch, columns={"date": "action_day"})
    assert times == sorted(times) and times[0] == START - 16 * HOUR


def test_a_step_back_is_seen_after_many_sorted_rows_of_other_symbols(tmp_path):
    lines = [f"{START + HOUR},RARE,1,2", *(f"{START + HOUR + n},X,1,2" for n in range(20_000))]
    lines.insert(6000, f"{START + HOUR + 5999},RARE,1,2")
    text = "\n".join(["time,symbol,bid,ask", *lines, f"{START},RARE,1,2"])
    refused(saved(tmp_path, text, "a.parquet"), r"row 20003: .*14:00:00\.000005999Z", batch=10_001)


def test_symbols_and_kinds_may_follow_each_other(tmp_path):
    rows = [(s, cell, t) for s in "AB" for cell in ("1,2,,", ",,1,1") for t in (0, 5 * HOUR)]
    text = "time,symbol,bid,ask,price,size\n" + "".join(
        f"{START + t},{s},{c}\n" for s, c, t in rows
    )
    assert len(times_of(saved(tmp_path, text, "a.parquet"), 3)) == 8


@pytest.mark.parametrize("batch", [1, 1000])
@pytest.mark.parametrize("sort", [False, True])
def test_newest_first_trades_with_ties_are_refused(tmp_path, batch, sort):
    def trades(*hours):
        lines = (f"{START + hour * HOUR},{symbol},1,1\n" for symbol in "AB" for hour in hours)
        return saved(tmp_path, "time,symbol,price,size\n" + "".join(lines), "a.parquet")

    refused(trades(2, 1, 1, 0), "row 3: .* newest to oldest", batch=batch, sort=sort)
    assert len(times_of(trades(0, 1, 1, 2), batch)) == len(times_of(trades(3, 2, 1, 0), batch)) == 8
