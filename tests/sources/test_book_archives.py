"""Binance's levels in rows, Bybit's archives and nautilus_trader's catalogs."""

import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import query
from vendor_files import (
    CHANGES,
    NOON,
    binance_depth,
    book,
    bybit,
    nautilus,
    nautilus_changes,
    parquet,
    tardis,
    tick,
    ticks,
    top,
    write,
)

import streamguard as sg

MILLISECOND = 10**6
SNAP = [(0, 10, "b", "snap", 99, 1, -1), (0, 10, "a", "snap", 101, 2, -1)]


def tops(path, folder, files):
    sg.ingest(path, write(folder / "in", files))
    found = query(path, "SELECT bid, ask FROM quotes ORDER BY time")
    return [(row["bid"], row["ask"]) for row in found]


@pytest.mark.parametrize("has_links", [True, False])
def test_binances_two_files_make_one_book(path, tmp_path, has_links):
    changes = binance_depth(
        (-1, 9, "b", "set", 50, 1, 3),
        (1, 15, "b", "set", 99, 0, 9),
        (1, 15, "b", "set", 98, 3, 9),
        (2, 40, "a", "set", 100, 1, 15),
    )
    files = {"snap.csv": binance_depth(*SNAP), "update.csv": changes}
    if not has_links:
        files = {name: text.replace(",pu", ",other") for name, text in files.items()}
    assert tops(path, tmp_path, files) == [(99, 101), (98, 101), (98, 100)]


def test_a_lost_binance_change_ends_the_book(path, tmp_path):
    files = {"a.csv": binance_depth(*SNAP, (1, 40, "a", "set", 100, 1, 15))}
    assert tops(path, tmp_path, files) == [(99, 101)]


def test_a_binance_message_is_whole_and_known_only_at_its_last_row(tmp_path):
    levels = [(n // 2000, 10, "b", "snap", n, 1, -1) for n in range(1, 3001)]
    [message] = ticks(tmp_path, {"a.csv": binance_depth(*levels) + ",,,\n"}, batch_rows=1)
    assert (message["recv_time"], len(message["bids"])) == (NOON + MILLISECOND, 6000)


WHOLE_BOOK = ("snapshot", 7, [["99", "1"]], [["101", "2"]])


def test_bybit_is_on_the_later_of_its_clocks(tmp_path):
    assert ticks(tmp_path, {"a.data": bybit(WHOLE_BOOK)}) == [
        tick(NOON, "X", event_time=NOON - MILLISECOND, **book(1, [99, 1], [101, 2], last_update=7))
    ]


def test_bybits_numbers_show_a_loss_and_start_again_with_a_snapshot(path, tmp_path):
    text = bybit(
        WHOLE_BOOK,
        ("delta", 8, [["100", "1"]], []),
        ("delta", 10, [["100", "0"]], []),
        ("snapshot", 11, [["98", "1"]], [["103", "2"]]),
        ("snapshot", 1, [["97", "1"]], [["103", "2"]]),
        ("delta", 2, [], [["102", "1"]]),
    )
    expected = [(99, 101), (100, 101), (98, 103), (97, 103), (97, 102)]
    assert tops(path, tmp_path, {"a.data": text}) == expected


@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize("resaved", [False, True])
def test_nautilus_numbers_are_those_of_their_text(tmp_path, width, resaved):
    draw = random.Random(width).randrange
    prices = [f"{draw(-(10**n), 10**n)}e-5" for n in range(1, 13) for _ in range(20)]
    sizes = [f"{draw(1, 10**n)}e-3" for n in range(2, 14) for _ in range(20)]
    data = nautilus(width, bid_price=prices, ask_price=prices, bid_size=sizes, ask_size=sizes)
    if resaved:
        table = pq.read_table(io.BytesIO(data))
        fields = [f.with_type(pa.binary()) if "ts_" not in f.name else f for f in table.schema]
        data = parquet(table.cast(pa.schema(fields, table.schema.metadata)))
    assert ticks(tmp_path, {"a.parquet": data}, batch_rows=7) == [
        tick(NOON, "X.SIM", event_time=NOON - 5, **top(*map(float, (price, size) * 2)))
        for price, size in zip(prices, sizes, strict=True)
    ]


def test_a_nautilus_precision_that_is_too_low_loses_nothing(tmp_path):
    metadata = {"instrument_id": "X.SIM", "price_precision": "0", "size_precision": "0"}
    data = nautilus(metadata=metadata, price=["1.10427"], size=["3.3"], aggressor_side=[1])
    [trade] = ticks(tmp_path, {"a": data})
    assert (trade["price"], trade["size"]) == pytest.approx((1.10427, 3.3), rel=1e-15)


def test_older_nautilus_trades_have_integers(tmp_path):
    data = nautilus(price=[2_500_000_000] * 3, size=[4 * 10**9] * 3, aggressor_side=[1, 2, 0])
    found = [(row["price"], row["size"], row.get("side")) for row in ticks(tmp_path, {"a": data})]
    assert found == [(2.5, 4, 1), (2.5, 4, -1), (2.5, 4, None)]


def test_a_nautilus_depth_drops_its_padding(tmp_path):
    levels = {
        f"{side}_{part}_{n}": ["0"]
        for side in ("bid", "ask")
        for part in ("price", "size")
        for n in range(10)
    }
    levels |= {"bid_price_0": ["99"], "bid_size_0": ["1"], "bid_price_1": ["98"]}
    levels |= {"bid_size_1": ["3"], "ask_price_0": ["101"], "ask_size_0": ["2"]}
    assert ticks(tmp_path, {"a": nautilus(**levels)}) == [
        tick(NOON, "X.SIM", event_time=NOON - 5, **book(1, [99, 1, 98, 3], [101, 2]))
    ]


ADD, UPDATE, DELETE, CLEAR = 1, 2, 3, 4
CLEARED = [(0, CLEAR, 1, "0", "0"), (0, ADD, 1, "99", "1"), (0, ADD, 2, "101", "2")]


@pytest.mark.parametrize("batch_rows", [1, 2, 1000])
def test_nautilus_changes_are_grouped_by_time_and_by_clearing(tmp_path, batch_rows):
    data = nautilus_changes(
        *CLEARED,
        (0, UPDATE, 1, "99", "5"),
        (0, ADD, 1, "98", "1"),
        (1, DELETE, 2, "101", "2"),
        (1, CLEAR, 0, "0", "0"),
        (1, ADD, 2, "102", "1"),
        (2, ADD, 1, "97", "1"),
    )
    assert ticks(tmp_path, {"a": data}, batch_rows) == [
        tick(NOON + later, "X.SIM", event_time=NOON - 5, **message)
        for later, message in (
            (0, book(1, [99, 1], [101, 2])),
            (0, book(0, [99, 5, 98, 1], [])),
            (1, book(0, [], [101, 0])),
            (1, book(1, [], [102, 1])),
            (2, book(0, [97, 1], [])),
        )
    ]


def test_a_nautilus_file_without_its_metadata_needs_a_symbol(tmp_path):
    files = {"a": nautilus(metadata={}, price=["2.5"], size=["4"], aggressor_side=[2])}
    with pytest.raises(sg.InputError, match=r"gives the symbol. Give symbol="):
        ticks(tmp_path, files)
    assert ticks(tmp_path, files, symbol="Z") == [
        tick(NOON, "Z", event_time=NOON - 5, price=2.5, size=4, side=-1)
    ]


BAD = {
    "binance delta": (binance_depth((0, 1, "b", "delta", 9, 1, 0)), "line 2: its update_type"),
    "binance side": (binance_depth(*SNAP, (0, 10, "", "snap", 9, 1, 0)), "line 4: its side"),
    "binance untyped": (binance_depth(SNAP[0]).replace("update_type", "x"), "named 'update_type'"),
    "binance number": (binance_depth((0, "2.09802E+12", "b", "snap", 9, 1, 0)), "spreadsheet"),
    "bybit depths": (bybit(WHOLE_BOOK) + bybit(WHOLE_BOOK, depth=50), "line 2: .* a second book"),
    "bybit cut": (bybit(WHOLE_BOOK, WHOLE_BOOK)[:-9], "line 2: it is not a whole record"),
    "bybit level": (bybit(WHOLE_BOOK, ("delta", 8, [["x", "1"]], [])), "line 2: 'x' is not"),
    "bybit number": (bybit(WHOLE_BOOK, ("delta", None, [], [])), "line 2: column 'data.u'"),
    "nautilus orders": (nautilus_changes(*CLEARED, order_id=5), "row 2: it changes one order"),
    "parquet names": (nautilus(open=["1"]).replace(b"open", b"\x80pen"), "damaged"),
    "nautilus bars": (nautilus(open=["1"], close=["1"]), "with open, close.* folders quote_tick"),
    "nautilus disorder": (
        nautilus_changes(*CLEARED, (2, ADD, 1, "9", "1"), (1, DELETE, 1, "9", "1")),
        "row 5: its time is before",
    ),
    "tardis disorder": (
        tardis(CHANGES, (0, "true,bid,9,1"), (2, "false,bid,9,2"), (1, "false,bid,9,0")),
        "line 4: its time is before",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_books_are_named(tmp_path, case):
    with pytest.raises(sg.InputError, match=BAD[case][1]):
        ticks(tmp_path, {"a": BAD[case][0]})
