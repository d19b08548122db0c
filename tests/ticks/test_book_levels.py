"""Books with their levels in columns or in rows, and orders that are no trades."""

import pytest
from support import START, need_data, query
from table_files import FORMATS, cells, read_files, refused, saved

import streamguard as sg

BOOK = ([99, 1, 98, 2], [101, 3, 102, 4], 1)


def books(files, batch=1000, **options):
    return cells(read_files(files, batch, **options), "bids", "asks", "is_snapshot")


def rows_of(header, *lines):
    stamped = (f"{START + int(line[0])},{line[2:]}\n" for line in lines)
    return f"time,symbol,{header}\n" + "".join(stamped)


@pytest.mark.parametrize("name", FORMATS[:2])
@pytest.mark.parametrize(
    ("price", "size", "first"),
    [
        ("{side}_price_{n}", "{side}_volume_{n}", 1),
        ("{side}Price{n}", "{side}Volume{n}", 1),
        ("{side}_px_0{n}", "{side}_sz_0{n}", 0),
        ("{side}s[{n}].price", "{side}s[{n}].amount", 0),
        ("{side}{n}", "{side}{n}_size", 1),
        ("{side[0]}p{n}", "{side[0]}v{n}", 1),
    ],
)
def test_levels_in_columns_are_snapshots(tmp_path, name, price, size, first):
    names = [
        form.format(side=side, n=first + n)
        for side in ("bid", "ask")
        for n in range(2)
        for form in (price, size)
    ]
    lines = ["0 X,99,1,98,2,101,3,102,4,9", "1 X,99,1,0,0,101,3,,,9", "2 X,,,,,,,,,9"]
    file = saved(tmp_path, rows_of(",".join([*names, "close"]), *lines), name)
    assert books(file) == [BOOK, ([99, 1], [101, 3], 1), ([], [], 1)]


def test_a_first_level_with_no_number_and_a_book_of_one_level(tmp_path):
    header = "bid,bid_size,bid2,bid_size2,ask,ask_size,ask2,ask_size2"
    assert books(saved(tmp_path, rows_of(header, "0 X,99,1,98,2,101,3,102,4"))) == [BOOK]
    file = saved(tmp_path, rows_of("BidPrice1,BidVolume1,AskPrice1,AskVolume1", "0 X,99,1,101,3"))
    assert cells(read_files(file), "bid", "ask_size") == [(99, 3)]


def test_a_bad_level_is_named(tmp_path):
    header = "bp1,bv1,bp2,bv2,ap1,av1,ap2,av2"
    refused(saved(tmp_path, rows_of(header, "0 X,99,1,98,-2,101,3,102,4")), "line 2: a level needs")
    text = rows_of("side,price,size,action", "0 X,bid,99,1,snapshot", "1 X,bid,,1,update")
    refused(saved(tmp_path, text), "line 3: a level needs")
    refused(saved(tmp_path, text.replace("update", "snapshot")), "line 3: a level needs")
    refused(saved(tmp_path, rows_of(header, "0 X,,1,98,2,101,3,102,4")), "line 2: a level needs")


def test_the_real_wide_book(path):
    folder, options = need_data("wide-book"), {"symbol": "000001", "timezone": "Asia/Shanghai"}
    found = books(folder, **options)
    assert len(found) == 4742 and found[0][0][:4] == [11.87, 20144, 11.86, 34000]
    assert sum(cells(read_files(folder, bar_stamp="end", **options), "size")) == 53_723_019
    sg.ingest(path, folder, reader=sg.TickReader(**options))
    assert query(path, "SELECT ask, ask_size FROM quotes WHERE seq = 1") == [
        {"ask": 11.88, "ask_size": 23100}
    ]


@pytest.mark.parametrize(
    ("name", "batch"), [*((n, 1000) for n in FORMATS), ("a.parquet", 1), ("a.parquet", 3)]
)
@pytest.mark.parametrize(
    ("column", "whole", "change"),
    [("update_type", "snap", "set"), ("is_snapshot", "true", "false"), ("snapshot", 1, 0)],
)
def test_levels_in_rows_make_messages(tmp_path, name, batch, column, whole, change):
    lines = [
        f"0 {s},{level},{whole}"
        for level in ("b,99,1", "b,98,2", "a,101,3", "a,102,4")
        for s in "XY"
    ]
    lines += [f"1 X,b,99,0,{change}", f"1 X,a,100,5,{change}"]
    file = saved(tmp_path, rows_of(f"side,price,qty,{column}", *lines), name)
    assert books(file, batch) == [BOOK, BOOK, ([99, 0], [100, 5], 0)]


def test_sides_of_a_book_are_asked_about_and_other_files_stay_trades(tmp_path):
    lines = ["0 X,bid,99,1", "0 X,bid,98,2", "0 X,ask,101,3", "0 X,ask,102,4"]
    trades = saved(tmp_path, rows_of("side,price,size", "0 X,buy,101,1"), "b.csv")
    files = [saved(tmp_path, rows_of("side,price,size", *lines)), trades]
    snapshots, changes = refused(files, "If these rows are levels of a book")
    assert books(files, **snapshots) == [BOOK, (None, None, None)]
    assert books(files, **changes)[0] == (*BOOK[:2], 0)


@pytest.mark.parametrize(
    ("header", "lines"),
    [
        ("level,bid,bid_size,ask,ask_size", ["1,99,1,101,3", "2,98,2,102,4"]),
        ("level,side,price,size", ["1,buy,99,1", "1,sell,101,3", "2,buy,98,2", "2,sell,102,4"]),
    ],
)
def test_a_column_of_levels_makes_no_quotes_or_trades(tmp_path, header, lines):
    file = saved(tmp_path, rows_of(header, *(f"{t} X,{line}" for t in (0, 0, 1) for line in lines)))
    assert books(file, **refused(file, "each row is one level")[0]) == [BOOK] * 3


@pytest.mark.parametrize(
    ("header", "order", "trade"),
    [
        ("action,side", "A,buy", "T,sell"),
        ("action", "cancel", "trade"),
        ("update_type,side,order_id", "update,buy,7", "trade,sell,7"),
        ("type,order_id", "1,7", "4,7"),
        ("type", "BID", "TRADE"),
    ],
)
def test_orders_are_never_trades(tmp_path, header, order, trade):
    header = f"price,size,{header}"
    file = saved(tmp_path, rows_of(header, f"0 X,9,1,{order}", f"1 X,10,2,{trade}"))
    [advice] = refused(file, "no list of trades|may be no trade")
    saved(tmp_path, rows_of(header, f"1 X,10,2,{trade}"))
    assert cells(read_files(file, **advice), "price") == [10]


def test_orders_beside_their_book_give_the_book(tmp_path):
    header = "action,side,price,size,bp1,bv1,bp2,bv2,ap1,av1,ap2,av2"
    file = saved(tmp_path, rows_of(header, "0 X,A,buy,98,2,99,1,98,2,101,3,102,4"))
    assert books(file, **refused(file, "no list of trades")[0]) == [BOOK]


def test_real_levels_in_rows_as_anyones_table():
    [(bids, asks, is_snapshot)] = books(
        need_data("binance-depth", "btcusdt-depth-snap.csv"), format="csv"
    )
    assert (bids[:2], len(bids + asks), is_snapshot) == ([20377, 1.77], 200, 1)
