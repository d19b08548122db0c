"""Local times never join zoned ones unasked, whichever command brings them."""

import pytest
from support import query

import streamguard as sg

NEW_YORK = sg.TickReader(timezone="America/New_York")


@pytest.fixture
def files(tmp_path):
    quotes, trades = tmp_path / "quotes.csv", tmp_path / "trades.csv"
    quotes.write_text("time,symbol,bid,ask\n2024-05-01T09:30:00-04:00,X,10,10.01\n")
    trades.write_text("time,symbol,price,size\n2024-05-01 09:30:01,X,10,5\n")
    return quotes, trades


def trade_hours(store):
    return [
        row["hour"] for row in query(store, "SELECT hour(time::TIMESTAMPTZ) AS hour FROM trades")
    ]


def test_local_trades_after_zoned_quotes(path, tmp_path, files):
    quotes, trades = files
    sg.ingest(path, quotes)
    with pytest.raises(sg.InputError, match=r"no offset.*stored file quotes.csv.*timezone="):
        sg.rebuild(path, tmp_path / "new", trades)
    sg.rebuild(path, tmp_path / "new", trades, reader=NEW_YORK)
    assert trade_hours(tmp_path / "new") == [13]


def test_zoned_quotes_after_local_trades(path, tmp_path, files):
    quotes, trades = files
    sg.ingest(path, trades)
    with pytest.raises(sg.InputError, match=r"stored file trades.csv had no offset"):
        sg.ingest(path, quotes)
    sg.ingest(tmp_path / "new", [quotes, trades], reader=NEW_YORK)
    assert trade_hours(tmp_path / "new") == [13]


def test_stored_times_can_be_confirmed_as_utc(path, tmp_path, files):
    quotes, trades = files
    sg.ingest(path, trades)
    sg.rebuild(path, tmp_path / "new", replace=trades, reader=sg.TickReader(timezone="UTC"))
    assert sg.ingest(tmp_path / "new", quotes).ticks == 1
