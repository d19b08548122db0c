"""Each vendor's format, on small files written for it."""

import gzip
import json
import lzma
import struct
import sys

import pyarrow as pa
import pytest
from support import cli, contents, make_store, query, steady
from vendor_files import (
    ARCHIVES,
    CHANGES,
    MESSAGES,
    MS,
    NOON,
    SALE,
    SNAPSHOT,
    TICKER,
    TWO_LEVELS,
    US,
    book,
    capture,
    dbn_file,
    event,
    lean,
    lobster,
    record,
    stream,
    tardis,
    tick,
    ticks,
    top,
    write,
    zipped,
)

import streamguard as sg
from streamguard.core.times import parse_time


def test_lean_equity_is_in_new_york_time_with_the_other_side_carried(tmp_path):
    quotes = "34200000,0,0,139200,5,Q,1,0\n34200001.5,139100,7,0,0,Q,1,0\n"
    files = [
        lean("20131101", "bac_Quote_Tick", quotes),
        lean("20131104", "bac_Trade_Tick", "34200000,139100,200,D,2000a,0\n"),
    ]
    assert ticks(tmp_path, dict(files)) == [
        tick("2013-11-01T13:30Z", "BAC", ask=13.92, ask_size=5),
        tick("2013-11-01T13:30:00.0015Z", "BAC", **top(13.91, 7, 13.92, 5)),
        tick("2013-11-04T14:30Z", "BAC", price=13.91, size=200),
    ]


def test_a_lean_side_is_carried_across_batches(tmp_path):
    text = "1,0,0,139200,5,Q,1,0\n" + "2,139100,7,0,0,Q,1,0\n" * 9000
    found = ticks(tmp_path, dict([lean("20131101", "bac_Quote_Tick", text)]), batch_rows=1)
    assert len(found) == 9001 and {row["ask"] for row in found} == {13.92}


def test_lean_forex_takes_its_zone_from_the_broker(tmp_path):
    name, data = lean("20140701", "eurusd_tick_quote", "292,1.38676,1.38686\r\n")
    files = {f"{broker}/tick/eurusd/{name}": data for broker in ("fxcm", "oanda")}
    assert ticks(tmp_path, files, with_market=True) == [
        tick("2014-07-01T05:00:00.292Z", "fxcm:EURUSD", bid=1.38676, ask=1.38686),
        tick("2014-07-01T00:00:00.292Z", "oanda:EURUSD", bid=1.38676, ask=1.38686),
    ]


ONE_LEVEL = "1000100,9,1000000,5\n1000100,6,1000000,5\n1000100,6,1000000,5\n"


@pytest.mark.parametrize("in_zip", [False, True])
def test_a_lobster_pair_gives_each_fill_and_then_the_book(tmp_path, in_zip):
    files = lobster(MESSAGES, ONE_LEVEL)
    assert ticks(tmp_path, {"all.zip": zipped(files)} if in_zip else files) == [
        tick("2012-06-21T13:30:00.000000001Z", "AMZN", **top(100, 5, 100.01, 9)),
        tick("2012-06-21T13:30:01.5Z", "AMZN", price=100.01, size=3, side=1),
        tick("2012-06-21T13:30:01.5Z", "AMZN", **top(100, 5, 100.01, 6)),
    ]


def test_a_deep_lobster_book_stays_in_step_and_drops_dummy_levels(tmp_path):
    count = range(1, 4001)
    messages = "".join(f"{34200 + n},1,1,5,100,1\n" for n in count)
    states = "".join(f"1000100,{n},1000000,5,1000200,1,-9999999999,0\n" for n in count)
    start = parse_time("2012-06-21T13:30Z")
    assert ticks(tmp_path, lobster(messages, states, 2), batch_rows=1) == [
        tick(start + n * 10**9, "AMZN", **book(1, [100, 5], [100.01, n, 100.02, 1])) for n in count
    ]


@pytest.mark.parametrize(("day", "side"), [("2012-06-21", -1), ("2020-06-22", None)])
def test_a_hidden_fill_has_a_side_only_while_nasdaq_gave_it(tmp_path, day, side):
    files = lobster("34200,5,0,3,1000050,1\n", "1000100,9,1000000,5\n", day=day)
    assert ticks(tmp_path, files)[0].get("side") == side


def bi5(*records):
    return lzma.compress(b"".join(struct.pack(">IIIff", *r) for r in records), lzma.FORMAT_ALONE)


def test_dukascopy_counts_months_from_zero_and_scales_by_symbol(tmp_path):
    data = bi5((994, 114545, 114543, 1.0, 2.06))
    files = {
        "EURUSD/2019/01/04/07h_ticks.bi5": data,
        "EURUSD/2019/01/04/08h_ticks.bi5": b"",
        "USDJPY/2019/11/31/23h_ticks.bi5": data,
    }
    assert ticks(tmp_path, files) == [
        tick("2019-02-04T07:00:00.994Z", "EURUSD", **top(1.14543, 2.06, 1.14545, 1)),
        tick("2019-12-31T23:00:00.994Z", "USDJPY", **top(114.543, 2.06, 114.545, 1)),
    ]


def test_equal_bytes_in_other_hours_are_other_ticks(path, tmp_path):
    names = ("04/07", "04/08", "05/07")
    files = {f"in/BTCUSD/2019/01/{n}h_ticks.bi5": bi5((0, 34001, 34000, 1, 1)) for n in names}
    sg.ingest(path, write(tmp_path, files) / "in", reader=sg.TickReader(price_scale=10))
    assert query(path, "SELECT bid FROM quotes") == [{"bid": 3400}] * 3


def test_histdata_is_five_hours_behind_in_winter(tmp_path):
    members = {
        "DAT_ASCII_EURUSD_T_202001.csv": "20200102 170000065,1.121200,1.121720,0\n",
        "DAT_ASCII_EURUSD_T_202001.txt": "HistData.com (c) 2012\n",
    }
    assert ticks(tmp_path, {"HISTDATA_COM_ASCII_EURUSD_T202001.zip": zipped(members)}) == [
        tick("2020-01-02T22:00:00.065Z", "EURUSD", bid=1.1212, ask=1.12172)
    ]


@pytest.mark.parametrize("title", ["", "Exported ticks\r\n\r\n"])
def test_a_vendors_file_saved_by_a_spreadsheet(tmp_path, title):
    text = f'\ufeff{title}"20200102 170000065";1,1212;1,12172;0;\r\n;;;;\r\n'
    assert ticks(tmp_path, {"EURUSD_2020.csv": text}) == [
        tick("2020-01-02T22:00:00.065Z", "EURUSD", bid=1.1212, ask=1.12172)
    ]


def test_a_header_makes_rows_like_a_vendors_anyones_table(tmp_path):
    files = {"EURUSD_2020.csv": "time,bid,ask,volume\n20200701 170000065,1.1,1.2,0\n"}
    assert ticks(tmp_path, files, symbol="X")[0]["recv_time"] == parse_time(
        "2020-07-01T17:00:00.065"
    )


def test_truefx(tmp_path):
    files = {"USDJPY-2013-01.csv": "USD/JPY,20130101 22:00:00.295,86.655,86.728\n"}
    assert ticks(tmp_path, files) == [
        tick("2013-01-01T22:00:00.295Z", "USD/JPY", bid=86.655, ask=86.728)
    ]


@pytest.mark.parametrize("layout", ARCHIVES)
def test_binance_archives(tmp_path, layout):
    kind, text, expected = ARCHIVES[layout]
    name = f"ETHUSDT-{kind}-2024-05-01"
    files = {f"{name}.zip": zipped({f"{name}.csv": text}), f"{name}.zip.CHECKSUM": "abc"}
    assert ticks(tmp_path, files) == [tick(NOON, "ETHUSDT", **expected)]


def test_a_binance_capture(tmp_path):
    named = {"s": "ETHUSDT", "E": MS}
    text = capture(
        SNAPSHOT,
        {"result": None, "id": 1},
        stream("depth@0ms", e="depthUpdate", U=9, u=12, pu=8, b=[["99", "0"]], a=[], **named),
        TICKER,
        stream("trade", e="trade", t=1, p="2.5", q="4", m=True, X="MARKET", **named),
        stream("aggTrade", e="aggTrade", a=5, f=1, l=1, p="2.5", q="4", m=True, **named),
        stream("trade", e="trade", p="0", q="0", m=True, X="NA", **named),
        stream("markPrice", e="markPriceUpdate", p="100", **named),
        [{"e": "markPriceUpdate", "p": "100"}],
        {"stream": "!ticker@arr", "data": [{"e": "24hrTicker", "b": "1", "B": "2"}]},
    )
    ids = {"first_update": 9, "last_update": 12, "previous_update": 8}
    assert ticks(tmp_path, {"any.gz": gzip.compress(text.encode())}) == [
        tick(NOON, "ETHUSDT", **book(1, [99, 1], [101, 2], last_update=10)),
        tick(NOON + 2, "ETHUSDT", event_time=NOON, **book(0, [99, 0], [], **ids)),
        tick(NOON + 3, "ETHUSDT", last_update=11, **top(99, 1, 101, 2)),
        tick(NOON + 4, "ETHUSDT", event_time=NOON, **SALE),
    ]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n  \n"])
def test_a_raw_binance_stream_is_read_like_a_combined_one(tmp_path, ending):
    text = capture(TICKER["data"], TICKER, TICKER["data"]).replace('": ', '" : ')
    assert ticks(tmp_path, {"a.txt": text.replace("\n", ending)}) == [
        tick(NOON + n, "ETHUSDT", last_update=11, **top(99, 1, 101, 2)) for n in range(3)
    ]


def test_a_captures_other_streams_are_skipped_whatever_their_fields(tmp_path):
    day = {"s": "ETHUSDT", "E": MS, "c": "2", "o": "1", "h": "3", "l": "0.5", "v": "9", "q": "18"}
    text = capture(
        stream("miniTicker", e="24hrMiniTicker", **day),
        stream("ticker", e="24hrTicker", p="1", P="100", Q="4", F=1, L=7, n=7, **day),
        stream("miniTicker", e="24hrMiniTicker", **day)["data"],
        stream("kline_1m", e="kline", s="ETHUSDT", k={"t": MS, "l": "0.5", "f": 1, "x": False}),
        stream("forceOrder", e="forceOrder", o={"s": "ETHUSDT", "p": "2", "q": "1", "l": "1"}),
        TICKER,
    )
    assert ticks(tmp_path, {"a.txt": text}) == [
        tick(NOON + 5, "ETHUSDT", last_update=11, **top(99, 1, 101, 2))
    ]


@pytest.mark.parametrize(
    "ids",
    [
        [1, 2, 3, 2, 3, 4, 5, 6],  # Two connections overlap.
        [1, 2, (3, 5), (6, 6)],  # The collector changes stream.
        [1, (1, 3), 2, 3, 4, (4, 5), (6, 6), 5, 6],  # It has both, and either may lead.
        [1, 3, 2, 6, 4, 5],
    ],
)
def test_each_trade_of_a_binance_capture_counts_once(tmp_path, ids):
    def trade(id):
        if isinstance(id, int):
            return stream("trade", e="trade", t=id, p="2", q="1", m=True)
        size = str(id[1] - id[0] + 1)
        return stream("aggTrade", e="aggTrade", f=id[0], l=id[1], p="2", q=size, m=True)

    other = trade(1) | {"stream": "btcusdt@trade"}
    found = ticks(tmp_path, {"a.txt": capture(*map(trade, ids), other)})
    assert sum(row["size"] for row in found if row["symbol"] == "ETHUSDT") == 6
    assert found[-1]["symbol"] == "BTCUSDT"


def test_binance_top_levels_are_snapshots(tmp_path):
    futures = stream("depth5", e="depthUpdate", U=9, u=10, pu=8, b=[["99", "1"]], a=[["101", "2"]])
    text = capture(stream("depth5@100ms", **SNAPSHOT), futures)
    assert ticks(tmp_path, {"top.txt": text}) == [
        tick(NOON + n, "ETHUSDT", **book(1, [99, 1], [101, 2], last_update=10)) for n in (0, 1)
    ]


QUOTES, TRADES = "ask_amount,ask_price,bid_price,bid_amount", "id,side,price,amount"


@pytest.mark.parametrize(
    ("header", "line", "expected"),
    [
        (QUOTES, "2,101,99,1", top(99, 1, 101, 2)),
        (TRADES, "a-b,sell,2.5,4", SALE),
        (TWO_LEVELS, "101,2,99,1,102,3,,", book(1, [99, 1], [101, 2, 102, 3])),
    ],
)
def test_tardis_is_on_the_receive_clock(tmp_path, header, line, expected):
    assert ticks(tmp_path, {"any.csv": tardis(header, (0, line))}) == [
        tick(NOON, "X", event_time=NOON - 5000, **expected)
    ]


@pytest.mark.parametrize("ending", ["\n", "\n,,,,,,,\n"])
def test_a_tardis_message_is_one_row_across_batches(tmp_path, ending):
    deep = [(0, f"true,bid,{n},1") for n in range(1, 5001)]
    changes = [(0, "false,bid,7,0"), (1, "false,ask,9000,2"), (1, "false,bid,8,3")]
    text = tardis(CHANGES, *deep, *changes).replace(",X,", ", X ,", 1)
    text = text.removesuffix("\n") + ending
    levels = [number for n in range(1, 5001) for number in (n, 1)]
    assert ticks(tmp_path, {"l2.csv": text}, batch_rows=1) == [
        tick(NOON + later, "X", event_time=NOON - 5000, **message)
        for later, message in (
            (0, book(1, levels, [])),
            (0, book(0, [7, 0], [])),
            (1000, book(0, [8, 3], [9000, 2])),
        )
    ]


@pytest.mark.parametrize(
    ("schema", "records", "expected"),
    [
        ("trades", [record(0, b"T", 0)], [SALE]),
        ("tbbo", [record(1, b"T", 0)], [top(99, 1, 101, 2), SALE]),
        ("mbp-1", event(1), [SALE, top(98, 1, 101, 2)]),
        ("mbp-10", event(10), [SALE, book(1, [98, 1], [101, 2])]),
    ],
)
@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_databento_shows_the_book_only_after_an_event(
    tmp_path, schema, records, expected, batch_rows
):
    data = pa.compress(dbn_file(schema, *records), "zstd", asbytes=True)
    assert ticks(tmp_path, {"a.dbn.zst": data}, batch_rows) == [
        tick(NOON, "ESM4", event_time=NOON - 5, **one) for one in expected
    ]


def test_a_databento_instrument_is_named_by_its_day(tmp_path):
    records = [record(0, b"T", 0, later=days * 86_400 * 10**9) for days in (0, 1)]
    files = {
        "a.dbn": dbn_file("trades", *records, symbols=[("AAA", 1, 2), ("BBB", 2, 3)]),
        "b.dbn": dbn_file("trades", records[0], stype_in="continuous", symbols=[("ES.c.0", 1, 2)]),
    }
    assert [row["symbol"] for row in ticks(tmp_path, files)] == ["AAA", "BBB", "ES.c.0:7"]


def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    files = {"a.dbn": dbn_file("trades", record(0, b"T", 0))}
    monkeypatch.setitem(sys.modules, "databento_dbn", None)
    with pytest.raises(sg.InputError, match=r"pip install .*\[databento\]"):
        ticks(tmp_path, files)


HOUR = "EURUSD/2019/01/04/00h_ticks.bi5"
FOREX = lean("20140701", "eurusd_tick_quote", "292,1.38676,1.38686\n")
ONE_TRADE = dbn_file("trades", record(0, b"T", 0))
BAD = {
    "binary": ({"a.bin": bytes(range(256))}, "a.bin: unknown format"),
    "no header": ({"a.csv": "1,2,3\n"}, "a.csv: unknown format: no header"),
    "dbn schema": ({"a.dbn": dbn_file("mbo")}, "schema mbo is not supported"),
    "dbn cut": ({"a.dbn": ONE_TRADE[:-9]}, "record 1: the file is cut short"),
    "dbn metadata cut": ({"a.dbn": ONE_TRADE[:60]}, "metadata is cut short"),
    "dbn unnamed": ({"a.dbn": dbn_file("trades", record(0, b"T", 0), symbols=[])}, "no symbol"),
    "dbn two venues": (
        {"a.dbn": dbn_file("mbp-1", *(record(1, b"A", 128, publisher=n) for n in (1, 2)))},
        "with_market=True",
    ),
    "no book": (lobster(MESSAGES, None), "half of a LOBSTER pair: .*orderbook_1.csv"),
    "no messages": (lobster(None, ONE_LEVEL), "half of a LOBSTER pair: .*message_1.csv"),
    "short book": (lobster(MESSAGES, ONE_LEVEL[:20]), "line 2: .*orderbook_1.csv ends before"),
    "long book": (lobster(MESSAGES, ONE_LEVEL * 2), "fewer rows than .*orderbook"),
    "bad book": (lobster(MESSAGES, ONE_LEVEL + "x,1,1,1\n"), "orderbook_1.csv: line 4: .*'x'"),
    "zip cut": ({FOREX[0]: FOREX[1][:-30]}, "quote.zip: the file is cut short"),
    "no broker": (dict([FOREX]), "gives the zone. Give timezone="),
    "lean bars": (dict([lean("20131101", "a_minute_trade", "1,2,3,4,5,6\n")]), "not supported"),
    "lean time": (dict([lean("20131101", "a_Trade_Tick", "1,2,3\n1e9,2,3\n")]), "line 2: .* day"),
    "bi5 cut": ({HOUR: bi5((1, 2, 2, 1, 1))[:-9]}, "cut short"),
    "bi5 only empty": ({HOUR: b""}, "no ticks"),
    "bi5 moved": ({"00h_ticks.bi5": bi5((1, 2, 2, 1, 1))}, "gives the date"),
    "bi5 scale": ({HOUR.replace("EUR", "BTC"): bi5((1, 2, 2, 1, 1))}, "price_scale=100000"),
    "histdata unnamed": ({"a.csv": "20200102 170000065,1.1,1.2,0\n"}, "symbol"),
    "first row damaged": (
        {"EURUSD_2020.csv": "20200701 170000065,about 1,1.2,0\n20200701 170000066,1.1,1.2,0\n"},
        "line 1: column 'bid'",
    ),
    "histdata bars": (
        {"DAT_ASCII_EURUSD_M1_2012.csv": "20120201 000000;1.3;1.3;1.3;1.3;0\n"},
        "only generic ASCII ticks",
    ),
    "archive units": (
        {"A-trades-2025-01.csv": f"7,2,4,8,{MS},true\n8,2,4,8,{US},true\n"},
        r"line 2: .* microseconds \(us\), but the column is in milliseconds",
    ),
    "capture cut": ({"a.txt": capture(TICKER, TICKER)[:-9]}, "line 2: it is not a receive time"),
    "capture field": ({"a.txt": capture(TICKER, stream("trade", e="trade"))}, "line 2: .*'p'"),
    "capture junk": ({"a.txt": f"{capture(TICKER)}\nlost\n{capture(TICKER)}"}, "line 3: it is not"),
    "capture cut in a stamp": ({"a.txt": capture(TICKER) + "17145"}, "line 2: it is not"),
    "capture level": (
        {"a.txt": capture(TICKER, SNAPSHOT, SNAPSHOT | {"asks": [["1", "2"], ["x", "2"]]})},
        "line 3: 'x' is not a number",
    ),
    "capture array cut": ({"a.txt": capture(TICKER, [{"e": "x"}])[:-2]}, "line 2: it is not"),
    "capture unstamped": ({"a.txt": json.dumps(TICKER)}, "line 1: it is not a receive time"),
    "capture long": ({"a.txt": capture(TICKER, {"x": "x" * 2**20})}, "limit of 1,048,576"),
    "whose snapshot": (
        {"a.txt": capture(TICKER, TICKER["data"] | {"s": "BTCUSDT"}, SNAPSHOT)},
        "line 3: the message names no symbol",
    ),
    "tardis type": ({"a.csv": tardis("funding_rate", (0, "1"))}, "not supported"),
    "tardis side": ({"a.csv": tardis(CHANGES, (0, "true,up,1,1"))}, "line 2: its side"),
    "tardis level": (
        {"a.csv": tardis(CHANGES, (0, "true,bid,1,1"), (0, "true,bid,2,1"), (1, "true,bid,1,-1"))},
        "line 4: .* a level needs",
    ),
    "tardis depth": (
        {"a.csv": tardis(CHANGES, *[(0, "true,bid,1,1")] * 100_001)},
        "line 2: .* limit of 100,000 levels",
    ),
    "two markets": (
        {f"{name}.csv": tardis(QUOTES, (0, "2,101,99,1"), exchange=name) for name in "ab"},
        "with_market=True",
    ),
}


@pytest.fixture(scope="module")
def filled_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled") / "store"
    make_store(folder, steady(0, 5, "OTHER"))
    return folder


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_named_and_changes_nothing(filled_store, tmp_path, case):
    files, message = BAD[case]
    before = contents(filled_store)
    with pytest.raises(sg.InputError, match=message):
        sg.ingest(filled_store, write(tmp_path / "in", files))
    assert contents(filled_store) == before


def test_options_stand_in_for_a_vendors_name(tmp_path):
    options = {"format": "lean", "symbol": "E", "date": "2014-07-01", "timezone": "UTC-5"}
    assert ticks(tmp_path, {"renamed.csv": "292,1.5,1.6\n"}, **options) == [
        tick("2014-07-01T05:00:00.292Z", "E", bid=1.5, ask=1.6)
    ]


def test_symbol_renames_only_a_file_of_one_symbol(tmp_path):
    text = tardis(QUOTES, (0, "2,101,99,1"), (1, "2,101,99,1"))
    assert [row["symbol"] for row in ticks(tmp_path, {"a.csv": text}, symbol="Z")] == ["Z", "Z"]
    with pytest.raises(sg.InputError, match="holds 'Y' and 'X'"):
        ticks(tmp_path, {"a.csv": text.replace(",X,", ",Y,", 1)}, symbol="Z")


OWN_FORMAT = """
def detect(file):
    return file.start.startswith(b"ACME")

def read(file, reader, rows):
    with file.open() as stream:
        cells = [line.decode().split() for line in stream][1:]
    yield [{"time": t, "symbol": "A", "bid": bid, "ask": ask} for t, bid, ask in cells]
"""


@pytest.mark.parametrize("way", ["file", "entry point"])
def test_a_user_adds_a_format(path, tmp_path, monkeypatch, way):
    files = {
        "acme.py": OWN_FORMAT,
        "acme-1.dist-info/METADATA": "Name: acme\nVersion: 1\n",
        "acme-1.dist-info/entry_points.txt": "[streamguard.formats]\nacme = acme\n",
        "day.gz": gzip.compress(f"ACME\n{MS} 1.5 1.6\n".encode()),
    }
    write(tmp_path, files)
    if way == "entry point":
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    options = ["--format", tmp_path / "acme.py"] if way == "file" else []
    assert "format   acme" in cli("ingest", path, tmp_path / "day.gz", *options).stdout
    assert query(path, "SELECT time, bid FROM quotes") == [{"time": NOON, "bid": 1.5}]
