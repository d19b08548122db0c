"""Vendors' own files, where they are at hand."""

import gzip
import json
from bisect import bisect_right

import pytest
from support import cli, need_data, query

import streamguard as sg
from streamguard.ingest.dry_run import survey

# Quotes, trades and book messages; then crossed quotes and repeated stamps.
COUNTS = {
    "binance-archive": (0, 5000, 0, 0, 1851),
    "binance-ws/spot": (28_040, 9757, 3452, 0, 0),
    "databento/futures_mbp-1*": (2168, 120, 0, 0, None),
    "dukascopy": (136_741, 0, 0, 0, 0),
    "histdata": (9500, 0, 0, 0, 0),
    "lean-forex/fxcm/nzdusd/20140501_quote.zip": (66_638, 0, 0, 1271, 0),
    "lean-forex/oanda/eurusd/20140501_quote.zip": (24_179, 0, 0, 0, 70),
    "lobster": (57_515, 11_419, 0, 0, None),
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
    assert (result.samples > 0) == (COUNTS[name][0] > 0)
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
