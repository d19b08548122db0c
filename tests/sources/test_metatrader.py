"""MetaTrader 5's ticks."""

import pytest
from vendor_files import METATRADER_NAME, NOON, metatrader, tick, ticks

import streamguard as sg


def read(folder, text, **options):
    return ticks(folder, {METATRADER_NAME: text}, timezone="America/New_York+7", **options)


def at(milliseconds, **fields):
    return tick(NOON + milliseconds * 10**6, "EURUSD", **fields)


QUOTES = metatrader("1.5,1.75,,,6", "1.25,,,,2", ",2.5,,,4")
READ = [at(0, bid=1.5, ask=1.75), at(1, bid=1.25, ask=1.75), at(2, bid=1.25, ask=2.5)]
SAVED = {
    "as exported": QUOTES,
    "with empty rows": QUOTES.replace("\r\n", "\n\t\t\n"),
    "by a spreadsheet": QUOTES.replace("2024.05.01", "2024-05-01")
    .replace(".", ",")
    .replace("\t", ";"),
    "with other dates": QUOTES.replace("2024.05.01", "1 May 2024"),
    "without brackets": QUOTES.replace("<", "").replace(">", ""),
    "with zeros": metatrader("1.5,1.75,0,0,6", "1.25,0,0.00,0,2", "0,2.5,0,0,4"),
    "without flags": metatrader("1.5,1.75", "1.25,", ",2.5", header="<BID>,<ASK>"),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_unchanged_side_stands(tmp_path, way):
    assert read(tmp_path, SAVED[way]) == READ


def test_utf_16_is_read_once_it_is_named(tmp_path):
    with pytest.raises(sg.InputError, match="encoding="):
        read(tmp_path, QUOTES.encode("utf-16"))
    assert read(tmp_path, QUOTES.encode("utf-16"), encoding="utf-16") == READ


def test_a_side_stands_across_batches(tmp_path):
    found = read(tmp_path, metatrader("1.5,1.75,,,6", *["1.25,,,,2"] * 5000), batch_rows=1)
    assert found[1:] == [at(n, bid=1.25, ask=1.75) for n in range(1, 5001)]


def test_only_flagged_rows_are_trades(tmp_path):
    text = metatrader(
        "99,101,100,7,6",  # The last sale is from before the file.
        ",,101,2,56",
        "98,,101,2,98",
        ",,,3,80",
        "97,,99,1,122",
        "0,,,,2",
    )
    assert read(tmp_path, text) == [
        at(0, bid=99, ask=101),
        at(1, price=101, size=2, side=1),
        at(2, bid=98, ask=101),
        at(3, price=101, size=3, side=-1),
        at(4, price=99, size=1),
        at(4, bid=97, ask=101),
        at(5, bid=0, ask=101),
    ]


def test_without_flags_a_trade_needs_a_row_of_its_own(tmp_path):
    header, lines = "<BID>,<ASK>,<LAST>,<VOLUME>", ["99,101,100,7", ",,101,2"]
    expected = [at(0, bid=99, ask=101), at(1, price=101, size=2)]
    assert read(tmp_path, metatrader(*lines, header=header)) == expected
    with pytest.raises(sg.InputError, match=r"line 4: .* delete <LAST>"):
        read(tmp_path, metatrader(*lines, "98,,101,2", header=header))
    text = metatrader("99,101,7", ",,2", "98,,2", header="<BID>,<ASK>,<VOLUME>")
    assert read(tmp_path, text) == [at(0, bid=99, ask=101), at(2, bid=98, ask=101)]


def test_the_zone_and_the_symbol_are_asked_for(tmp_path):
    files = {"ticks.csv": QUOTES}
    with pytest.raises(sg.InputError, match=r"the broker's server.* timezone="):
        ticks(tmp_path, files)
    with pytest.raises(sg.InputError, match=r"gives the symbol. Give symbol="):
        ticks(tmp_path, files, timezone="UTC+03:00")
    assert ticks(tmp_path, files, timezone="UTC+03:00", symbol="EURUSD") == READ


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("15:00:00.002", "15:00:00.000", "line 4: its time is before .* oldest first"),
        ("15:00:00.00", "15:0", "line 2: '15:00' is not a time with"),
        ("15:00:00.00", "00:00.", "line 2: '00:00.0' is not a time with"),
        ("05.01\t15:00:00.001", "13.01\t15:00:00.001", "line 3: .* is not a time"),
        ("\t4\r", "\t\r", "line 4: column 'flags'"),
    ],
)
def test_bad_rows_are_named(tmp_path, old, new, message):
    with pytest.raises(sg.InputError, match=message):
        read(tmp_path, QUOTES.replace(old, new))
