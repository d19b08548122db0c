"""Adjustments as users give them, and as an adjusted close implies them."""

import datetime
import math
import random

import pyarrow as pa
import pytest
from support import START, S, quote, samples, table
from table_files import FORMATS, cells, read_files, refused, saved

import streamguard as sg
from streamguard.ingest.dry_run import survey
from streamguard.ticks.codes import ADJUSTMENT, QUOTE, TRADE
from streamguard.ticks.messages import as_plain

DAY = 86_400 * S
DAILY = {"bar_stamp": "start", "bar_length": "1d", "timezone": "America/New_York"}
MIDNIGHT = START - 9 * 3600 * S  # of 1 May 2024 in New York


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_of_adjustments(tmp_path, name):
    file = saved(tmp_path, "time,symbol,factor\n2024-05-01T13:00:00Z,X,0.25\n", name)
    assert cells(read_files(file), "time", "kind", "factor") == [(START, ADJUSTMENT, 0.25)]
    [found] = survey(file)
    assert (found.adjustments, found.quotes, found.trades) == (1, 0, 0)


@pytest.mark.parametrize("factor", ["0", "-1", "inf", "", "nan"])
def test_a_factor_is_a_number_above_0(tmp_path, factor):
    text = f"time,symbol,factor\n{START},X,2\n{START},X,{factor}\n"
    refused(saved(tmp_path, text), "line 3: column 'factor': .* above 0")


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("clock", ["", " 00:00:00"])
def test_a_date_needs_a_zone_and_comes_after_the_bar_of_the_day_before(tmp_path, name, clock):
    file = saved(tmp_path, f"date,symbol,factor\n2024-05-01{clock},X,0.25\n", name)
    [zone] = refused(file, "has a date and no time of day")
    assert cells(read_files(file, **zone), "time") == [MIDNIGHT + 1]
    bars = saved(tmp_path, "date,symbol,close\n2024-04-30,X,400\n", "bars.csv")
    assert cells(read_files([bars, file], **DAILY), "time") == [MIDNIGHT, MIDNIGHT + 1]


def test_a_midnight_with_its_offset_is_that_instant(tmp_path):
    file = saved(tmp_path, "time,symbol,factor\n2024-05-01T00:00:00-04:00,X,0.25\n")
    assert cells(read_files(file), "time") == [MIDNIGHT]


def test_adjustments_among_ticks_also_after_a_message():
    split = {"time": START, "symbol": "X", "factor": 0.25}
    trade = {"time": START, "symbol": "X", "price": 1.0, "size": 1.0, "factor": math.nan}
    ticks = sg.TickReader().read(table([quote(0, 100), split, trade]))
    for found in (ticks, sg.TickReader().read(as_plain(ticks))):
        assert cells(found, "kind", "factor") == [(QUOTE, None), (ADJUSTMENT, 0.25), (TRADE, None)]
    with pytest.raises(sg.InputError, match="row 1: it has a factor and also prices"):
        sg.TickReader().read(table([quote(0, 100) | split]))
    with pytest.raises(sg.InputError, match="has a date and no time of day"):
        sg.TickReader().read(pa.Table.from_pylist([split | {"time": datetime.date(2024, 5, 1)}]))


EVENTS = {20: 0.99, 45: 0.25, 70: 0.995, 90: 10.0}


def daily_bars(digits, events=EVENTS, adjust=None, days=120):
    rng, close, lines = random.Random(1), 400.0, []
    for day in range(days):
        close = round(close * events.get(day, 1) * rng.uniform(0.98, 1.02), 2)
        later = math.prod(factor for at, factor in events.items() if at > day)
        adjusted = adjust(close) if adjust else close * later
        date = datetime.date(2024, 5, 1) + datetime.timedelta(day)
        lines.append(f"{date},X,{close},{adjusted:{digits}},100\n")
    return lines


def adjustments(folder, lines, batch=1000, **options):
    file = saved(folder, "Date,Symbol,Close,Adj Close,Volume\n" + "".join(lines), "a.parquet")
    found = cells(read_files(file, batch, **DAILY | options), "time", "kind", "factor")
    assert [kind for _, kind, _ in found].count(TRADE) == len(lines)
    for row, (time, kind, _) in enumerate(found):
        assert kind == TRADE or found[row + 1][:2] == (time, TRADE)
    return {(time - MIDNIGHT) // DAY - 1: factor for time, _, factor in found if factor}


@pytest.mark.parametrize("digits", [".2f", ".6f", ".6g", ".17g"])
@pytest.mark.parametrize("batch", [7, 1000])
def test_an_adjusted_close_gives_each_event_and_no_rounding_noise(tmp_path, digits, batch):
    found = adjustments(tmp_path, daily_bars(digits), batch)
    assert found == pytest.approx(EVENTS, rel=1e-4) and (found[45], found[90]) == (0.25, 10)


def test_coarse_rounding_makes_no_adjustments(tmp_path):
    assert adjustments(tmp_path, daily_bars(".2f", {}, lambda close: close / 640)) == {}


def test_later_events_change_no_earlier_adjustment(tmp_path):
    early = {day: factor for day, factor in EVENTS.items() if day < 60}
    known_then = adjustments(tmp_path, daily_bars(".17g", early, days=60))
    assert adjustments(tmp_path, daily_bars(".17g")[:60]) == pytest.approx(known_then, rel=1e-12)


def test_closes_that_are_already_split_give_only_dividends(tmp_path):
    dividends = {20: 0.99}
    assert adjustments(tmp_path, daily_bars(".6f", dividends)) == pytest.approx(dividends)
    assert adjustments(tmp_path, daily_bars(".6f"), columns={"close": "Adj Close"}) == {}


def test_bars_from_newest_to_oldest_give_the_same_adjustments(tmp_path):
    lines = daily_bars(".6f")
    expected = adjustments(tmp_path, lines)
    assert adjustments(tmp_path, lines[::-1]) == expected
    [sort] = refused(tmp_path, "in time order", batch=50, **DAILY)
    assert adjustments(tmp_path, lines[::-1], 50, **sort) == expected


@pytest.mark.parametrize("subtracted", [20, 500])
def test_a_close_that_was_adjusted_by_subtraction_is_refused(tmp_path, subtracted):
    lines = daily_bars(".2f", {}, lambda close: close - subtracted)
    with pytest.raises(sg.InputError, match='Give without="Adj Close"'):
        adjustments(tmp_path, lines)
    assert adjustments(tmp_path, lines, without="Adj Close") == {}


def test_a_split_in_an_adjusted_close_reaches_no_label(path, tmp_path):
    file = saved(tmp_path, "Date,Symbol,Close,Adj Close,Volume\n" + "".join(daily_bars(".6f")))
    label = {"horizon": "2d", "max_gap": "3d"}
    spec = sg.Spec.from_dict({"price": "trade", "sampling": {"every": "1d"}, "label": label})
    sg.ingest(path, file, spec, reader=sg.TickReader(**DAILY))
    returns = [row["ret"] for row in samples(path)]
    assert len(returns) > 110 and max(map(abs, returns)) < 0.05
