"""The zones that vendors' files do not state."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from vendor_files import lean, tick, ticks

import streamguard as sg

NEW_YORK, HOUR = ZoneInfo("America/New_York"), timedelta(hours=1)
CLOCKS = {
    "as stated": lambda time: time - 5 * HOUR,
    "New York": lambda time: time.astimezone(NEW_YORK),
    "Zurich": lambda time: (
        time.astimezone(ZoneInfo("Europe/Zurich")).replace(tzinfo=UTC) - 6 * HOUR
    ),
}


def trading(start, days, opening_hour=17):
    """The first and last second of each hour in which the market is open."""
    for hour in range(24 * days):
        time = datetime.fromisoformat(f"{start}T05:00Z") + hour * HOUR
        local = time.astimezone(NEW_YORK)
        if not (4, 17) <= (local.weekday(), local.hour) < (6, opening_hour):
            yield from (time, time + timedelta(seconds=3599))


def histdata(times, clock, copies=1):
    return "".join(f"{CLOCKS[clock](t):%Y%m%d %H%M%S}000,1.1,1.2,0\n" * copies for t in times)


def read(folder, text, symbol="EURUSD", **options):
    found = ticks(folder, {f"DAT_ASCII_{symbol}_T_2021.csv": text}, batch_rows=1, **options)
    return [datetime.fromtimestamp(row["recv_time"] // 10**9, UTC) for row in found]


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("month", ["01", "03", "07", "10", "11"])
@pytest.mark.parametrize(("symbol", "opening_hour"), [("EURUSD", 17), ("XAUUSD", 18)])
def test_a_month_of_histdata_shows_its_own_clock(tmp_path, clock, month, symbol, opening_hour):
    times = list(trading(f"2021-{month}-01", 31, opening_hour))
    assert read(tmp_path, histdata(times, clock), symbol) == times


def test_the_weekend_that_settles_it_may_be_many_batches_ahead(tmp_path):
    times = list(trading("2021-07-05", 5))
    assert read(tmp_path, histdata(times, "Zurich", copies=40))[::40] == times


@pytest.mark.parametrize(
    ("clock", "zone"), [("as stated", "UTC-05:00"), ("New York", "America/New_York")]
)
def test_summer_days_with_no_weekend_are_asked_about(tmp_path, clock, zone):
    times = list(trading("2021-07-06", 2))
    with pytest.raises(sg.InputError, match=f'no weekend .* 2021-07-06.* timezone="{zone}"'):
        read(tmp_path, histdata(times, clock))
    assert read(tmp_path, histdata(times, clock), timezone=zone) == times


def test_a_late_opening_is_not_taken_for_daylight_saving(tmp_path):
    text = histdata(trading("2021-07-01", 14, opening_hour=18), "as stated")
    with pytest.raises(sg.InputError, match="no weekend"):
        read(tmp_path, text, "SPXUSD")


def test_weeks_on_different_clocks_are_refused(tmp_path):
    weeks = ("2021-07-04", "as stated"), ("2021-07-11", "New York")
    with pytest.raises(sg.InputError, match="the weekend at 2021-07-11 does not fit"):
        read(tmp_path, "".join(histdata(trading(start, 7), clock) for start, clock in weeks))


@pytest.mark.parametrize(("folder", "hour"), [("cfd/fxcm", 0), ("cfd/oanda", 0), ("forex/fxcm", 5)])
def test_leans_cfds_are_in_utc(tmp_path, folder, hour):
    name, data = lean("20140701", "de30eur_tick_quote", "292,9800.5,9801.5\n")
    assert ticks(tmp_path, {f"{folder}/tick/de30eur/{name}": data}) == [
        tick(f"2014-07-01T0{hour}:00:00.292Z", "DE30EUR", bid=9800.5, ask=9801.5)
    ]


def test_a_lean_side_is_never_carried_back_in_time(tmp_path):
    text = "2,0,0,139200,5,Q,1,0\n1,139100,7,0,0,Q,1,0\n"
    with pytest.raises(sg.InputError, match="line 2: its time is before"):
        ticks(tmp_path, dict([lean("20131101", "bac_Quote_Tick", text)]))
