"""Vendors' own files, where they are at hand."""

import csv
import gzip
import json
import zipfile
from bisect import bisect_right

import pyarrow as pa
import pytest
from support import cli, need_data, query
from vendor_files import exported, ticks

import streamguard as sg
from streamguard.ingest.dry_run import survey

# Quotes, trades and book messages; then crossed quotes and repeated stamps.
COUNTS = {
    "binance-archive": (0, 5000, 0, 0, 1851),
    "binance-ws/spot": (28_040, 9757, 3452, 0, 0),
    "bybit": (0, 0, 50, 0, 0),
    "databento/AAPL*": (0, 286, 4925, 0, None),
    "databento/futures_mbp-1*": (2168, 120, 0, 0, None),
    "dukascopy": (136_741, 0, 0, 0, 0),
    "histdata": (9500, 0, 0, 0, 0),
    "lean-forex/fxcm/nzdusd/20140501_quote.zip": (66_638, 0, 0, 1271, 0),
    "lean-forex/oanda/eurusd/20140501_quote.zip": (24_179, 0, 0, 0, 70),
    "lobster": (57_515, 11_419, 0, 0, None),
    "nautilus": (9500, 0, 0, 0, 0),
    "tardis/*_2020-02-22.csv": (9999, 9999, 0, 0, 0),
    "truefx": (1000, 0, 0, 0, 7),
}


@pytest.mark.parametrize("name", COUNTS)
def test_real_files_ingest_and_verify(path, name):
    reader = sg.TickReader(symbol="USDJPY" if name == "truefx" else None)
    need_data(name.split("/")[0])
    spec = sg.Spec.parse('sampling.every = "15s"\nlabel.horizon = "30s"\nlabel.stop_loss_bps = 2')
    result = sg.ingest(path, need_data() / name, spec, reader=reader)
    counts = ("quotes", "trades", "book_messages", "crossed", "repeated")
    for count, expected in zip(counts, COUNTS[name], strict=True):
        assert expected in (None, sum(getattr(found, count) for found in result.found)), count
    assert result.found == survey(need_data() / name, reader=reader)
    assert (result.samples > 0) == (name not in ("binance-archive", "bybit"))
    assert sg.verify(path, replay=True).faults == []


def test_a_file_too_short_for_a_sample_says_so(path):
    file = need_data("databento", "test_data.mbp-10.v3.dbn.zst")
    assert "too short to give a sample" in cli("ingest", path, file).stdout


@pytest.mark.parametrize(("market", "diffs"), [("spot", 3449), ("usdm", 6547)])
def test_the_book_from_diffs_equals_the_captures_own_ticker(path, tmp_path, market, diffs):
    lines = gzip.decompress(need_data("binance-ws", market, "btcusdt_20240808.gz").read_bytes())
    lines = lines.splitlines(keepends=True)
    tickers = [json.loads(line[20:])["data"] for line in lines if b"@bookTicker" in line]
    (tmp_path / "diffs").write_bytes(b"".join(x for x in lines if b"@bookTicker" not in x))
    sg.ingest(path, tmp_path / "diffs")
    tops = query(
        path,
        "SELECT last_update, bid, bid_size, ask, ask_size FROM quotes WHERE reason IS NULL",
    )
    ids = [ticker["u"] for ticker in tickers]
    for top in tops:
        ticker = tickers[bisect_right(ids, top.pop("last_update")) - 1]
        assert list(top.values()) == [float(ticker[field]) for field in "bBaA"]
    assert len(tops) >= diffs - 1 and query(path, "FROM gaps") == []


def test_raw_lean_files_give_the_labels_of_the_plain_ones(tmp_path):
    spec = sg.Spec.parse(
        'hours.calendar = "XNYS"\nsampling.every = "1s"\n'
        'label = { horizon = "10s", take_profit_bps = 5, stop_loss_bps = 3 }'
    )
    need_data("lean-equity"), need_data("plain")
    labels = []
    for name, files in (("raw", "lean-equity/bac/20131007_*"), ("plain", "plain/*10-07.csv.gz")):
        sg.ingest(tmp_path / name, need_data() / files, spec)
        labels.append(query(tmp_path / name, "FROM samples ORDER BY t0"))
    assert labels[0] == labels[1] and len(labels[0]) > 23_000


def test_trades_that_a_vendor_gives_in_two_shapes_count_once(path, tmp_path):
    both = sorted(need_data("databento").glob("futures_*"))
    sg.ingest(path, both)
    sg.ingest(tmp_path / "trades", both[1])
    trades = "SELECT symbol, time, price, size FROM trades ORDER BY ALL"
    assert query(path, trades) == query(tmp_path / "trades", trades) != []


@pytest.mark.parametrize("sides", [{}, {"B": "buy", "A": "sell", "N": ""}])
def test_only_the_trades_of_a_databento_csv_are_trades(path, tmp_path, sides):
    with gzip.open(need_data("databento", "AAPL_mbp-10_2024-10-21.csv.gz"), "rt") as file:
        records = list(csv.DictReader(file))
    with (tmp_path / "a.csv").open("w") as file:
        writer = csv.DictWriter(file, records[0])
        writer.writeheader()
        writer.writerows(r | {"side": sides.get(r["side"], r["side"])} for r in records)
    sg.ingest(path, tmp_path / "a.csv")
    trades = "SELECT count(*) AS n, sum(size) AS shares, count_if(side = -1) AS sales FROM trades"
    assert query(path, trades) == [{"n": 286, "shares": 15_959, "sales": 81}]
    tops = query(path, "SELECT bid, ask, bid_size FROM quotes ORDER BY time")
    assert tops[0] == {"bid": 233.67, "ask": 233.74, "bid_size": 139}
    assert tops[-1] == {"bid": 233.51, "ask": 233.56, "bid_size": 1}


@pytest.mark.parametrize("name", ["futures_mbp-1*", "futures_trades*", "*tbbo*", "*mbp-10.v3*"])
def test_each_export_of_a_real_dbn_file_gives_its_ticks(tmp_path, name):
    [file] = need_data("databento").glob(name)
    data = pa.input_stream(file).read()
    expected = ticks(tmp_path / "dbn", {"a.dbn": data})
    for encoding in ("csv", "json"):
        for pretty in (True, False):
            text = exported(data, encoding, pretty, pretty)
            assert ticks(tmp_path / "export", {"a": text}) == expected != []


def test_bybits_book_equals_one_kept_in_a_dict(path):
    file = need_data("bybit", "xrpusdt-ob500.data.zip")
    with zipfile.ZipFile(file) as archive:
        messages = map(json.loads, archive.read(archive.namelist()[0]).splitlines())
    sides, expected = {"b": {}, "a": {}}, []
    for message in messages:
        for name, side in sides.items():
            side |= {float(price): float(size) for price, size in message["data"][name]}
        bids, asks = ([level for level in side.items() if level[1]] for side in sides.values())
        expected.append((message["ts"] * 10**6, *max(bids), *min(asks)))
    sg.ingest(path, file)
    tops = query(path, "SELECT time, bid, bid_size, ask, ask_size FROM quotes ORDER BY time")
    assert [tuple(top.values()) for top in tops] == expected


def test_binances_levels_are_two_messages_that_do_not_join(path):
    snapshot, change = ticks(need_data("binance-depth"), {})
    assert (len(snapshot["bids"]), snapshot["bids"][:2]) == (200, [20377, 1.77])
    assert (len(change["bids"]), len(change["asks"])) == (2 * 23, 2 * 77)
    sg.ingest(path, need_data("binance-depth"))
    assert query(path, "FROM trades") == query(path, "FROM quotes WHERE reason IS NULL") == []


def test_the_first_nautilus_quote():
    first = ticks(need_data("nautilus"), {})[0]
    assert (first["symbol"], first["bid"], first["ask"]) == ("EUR/USD.SIM", 112.12, 112.172)
