"""Databento's exports, as its own library writes them, against the DBN files that they are of."""

import io
import json
import struct

import pyarrow.csv as arrow_csv
import pytest
from vendor_files import NOON, SALE, dbn_file, event, exported, parquet, record, tick, ticks, top

import streamguard as sg


def retyped(data, rtype):
    return data[:1] + bytes([rtype]) + data[2:]


FILES = {
    "trades": dbn_file("trades", record(0, b"T", 0), record(0, b"T", 32)),
    "tbbo": dbn_file("tbbo", record(1, b"T", 0), record(1, b"T", 128)),
    "mbp-1": dbn_file("mbp-1", *event(1), record(1, b"A", 128 | 4)),
    "mbp-10": dbn_file("mbp-10", *event(10)),
    "bbo-1s": dbn_file("bbo-1s", retyped(record(1, b"T", 128), 195)),
    "continuous": dbn_file(
        "trades", record(0, b"T", 0), stype_in="continuous", symbols=[("ES.c.0", 1, 2)]
    ),
}


def indented(text):
    return "".join(json.dumps(json.loads(line), indent=4) + "\n" for line in text.splitlines())


def as_parquet(text):
    return parquet(arrow_csv.read_csv(io.BytesIO(text.encode())))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("pretty_px", [True, False])
@pytest.mark.parametrize("pretty_ts", [True, False])
def test_an_export_gives_the_ticks_of_its_dbn_file(tmp_path, name, pretty_px, pretty_ts):
    expected = ticks(tmp_path, {"a": FILES[name]})
    table, lines = (exported(FILES[name], kind, pretty_px, pretty_ts) for kind in ("csv", "json"))
    untidy = table.replace("\n", "\r\n,,\r\n")
    for form in (table, untidy, as_parquet(table), lines, indented(lines)):
        assert ticks(tmp_path, {"a": form}) == expected != []


def test_the_last_sale_beside_a_sampled_quote_is_no_trade(tmp_path):
    assert ticks(tmp_path, {"a": FILES["bbo-1s"]}) == [tick(NOON, "ESM4", **top(99, 1, 101, 2))]


def test_indented_records_are_whole_across_batches(tmp_path):
    data = dbn_file("mbp-10", *[record(10, b"A", 128, later=n) for n in range(100)])
    text = indented(exported(data, "json"))
    assert ticks(tmp_path, {"a": text}, batch_rows=1) == ticks(tmp_path, {"a": data})
    with pytest.raises(sg.InputError, match="record 100: the file is cut short"):
        ticks(tmp_path, {"a": text[:-9]}, batch_rows=1)


def test_an_undefined_event_time_is_none(tmp_path):
    one = record(0, b"T", 0)
    data = dbn_file("trades", one, one[:8] + struct.pack("<Q", 2**64 - 1) + one[16:])
    for kind in ("csv", "json"):
        for pretty in (True, False):
            found = ticks(tmp_path, {"a": exported(data, kind, pretty, pretty)})
            assert found[1] == tick(NOON, "ESM4", **SALE)


TRADES = exported(FILES["trades"])
OPENING = dbn_file("mbp-1", *[record(1, b"T", 0)] * 1000, record(1, b"A", 128))
TWO_VENUES = dbn_file("mbp-1", *(record(1, b"A", 128, publisher=n) for n in (1, 2)))
BARS = (
    "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol\n"
    "2024-05-01T11:59:00.000000000Z,33,1,7,1.0,3.0,1.0,2.5,4,ESM4\n"
)
# The file, its refusal, the options that this names, and part of the last tick that they give.
STEPS = {
    "no symbol": (
        exported(FILES["trades"], map_symbols=False),
        "line 2: the instrument 7 has no symbol. .* symbol=",
        {"symbol": "ES"},
        {"symbol": "ES"} | SALE,
    ),
    "whole prices": (
        TRADES.replace("2.500000000", "5528"),
        "such as 5528, may be whole or in billionths. Give price_scale=1 if",
        {"price_scale": 1},
        {"price": 5528},
    ),
    "two publishers": (
        exported(TWO_VENUES),
        "with_market=True",
        {"with_market": True},
        {"symbol": "databento.2:ESM4"},
    ),
    "bars": (
        BARS,
        'schema ohlcv-1m is not .* format="csv" and bar_stamp="start" with bar_length="1m"',
        {"format": "csv", "bar_stamp": "start", "bar_length": "1m"},
        {"recv_time": NOON, "price": 2.5, "size": 4},
    ),
}


@pytest.mark.parametrize("case", STEPS)
def test_a_refusal_names_a_step_that_works(tmp_path, case):
    text, message, options, expected = STEPS[case]
    with pytest.raises(sg.InputError, match=message):
        ticks(tmp_path, {"a.csv": text})
    assert ticks(tmp_path, {"a.csv": text}, **options)[-1].items() >= expected.items()


def test_whole_prices_with_their_decimals_need_no_question(tmp_path):
    found = ticks(tmp_path, {"a.csv": TRADES.replace("2.500000000", "39000.000000000")})
    assert found[0]["price"] == 39_000


def test_a_stray_space_is_passed_over_only_between_levels_that_bear_it_out(tmp_path):
    def with_second_bid(price):
        header, *_, line = exported(FILES["mbp-10"]).splitlines()
        cells = dict(zip(header.split(","), line.split(","), strict=True))
        cells |= {"bid_px_01": price, "bid_sz_01": "5", "bid_px_02": "96", "bid_sz_02": "6"}
        return ticks(tmp_path, {"a": f"{header}\n{','.join(cells.values())}\n"})

    assert with_second_bid("9 7.5")[0]["bids"] == [98, 1, 97.5, 5, 96, 6]
    for wrong in ("97 5", "x"):
        with pytest.raises(sg.InputError, match="line 2: column 'bid_px_01'"):
            with_second_bid(wrong)


def test_a_book_that_opens_with_trades_alone_is_not_taken_for_tbbo(tmp_path):
    with pytest.raises(sg.InputError, match=r"line 1002: it is no trade.* the file's name"):
        ticks(tmp_path / "a", {"a.csv": exported(OPENING)})
    found = ticks(tmp_path / "b", {"a.mbp-1.csv": exported(OPENING)})
    assert found == ticks(tmp_path / "c", {"a.dbn": OPENING})


def test_a_publisher_is_one_market_in_dbn_and_in_an_export(tmp_path):
    found = ticks(tmp_path, {"a.dbn": FILES["mbp-1"], "b.csv": TRADES})
    assert {row["symbol"] for row in found} == {"ESM4"}


ORDER = struct.pack(
    "<BBHIQQqIBBccQiI", 14, 160, 1, 7, NOON, 1, 10**9, 4, 0, 0, b"A", b"B", NOON, 0, 0
)
BAD = {
    "mbo": (exported(dbn_file("mbo", ORDER)), "schema mbo is not supported. .* mbp-1"),
    "mbo as JSON": (exported(dbn_file("mbo", ORDER), "json"), "schema mbo is not supported"),
    "two schemas": (TRADES + TRADES.splitlines()[1].replace("Z,0,", "Z,160,"), "line 4: it is not"),
    "action": (TRADES.replace(",T,", ",X,"), "line 2: its action 'X'"),
    "side": (TRADES.replace(",A,", ",up,"), "line 2: its side 'up'"),
    "no flags": (TRADES.replace("flags", "other"), "no columns named 'flags'"),
    "cut JSON": (exported(FILES["mbp-1"], "json")[:-9], "line 4: it is not a whole record"),
    "rounded times": (
        exported(FILES["trades"], pretty_ts=False).replace(str(NOON), "1.71456E+18"),
        "a spreadsheet has saved",
    ),
    "rounded prices": (TRADES.replace("2.500000000", "5.52875E+12"), "a spreadsheet has saved"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_exports_are_named(tmp_path, case):
    with pytest.raises(sg.InputError, match=BAD[case][1]):
        ticks(tmp_path, {"a": BAD[case][0]})
