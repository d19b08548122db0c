"""Which column is which, and the options that say so."""

import pyarrow as pa
import pytest
import vendor_files as vendors
from support import START, S, cli, need_data
from table_files import FORMATS, cells, read_files, refused, saved

import streamguard as sg
from streamguard.ingest.dry_run import survey
from streamguard.ticks import codes

HOUR = 3600 * S


def rows_of(header, *lines, step=S):
    return f"time,symbol,{header}\n" + "".join(
        f"{START + n * step},X,{line}\n" for n, line in enumerate(lines)
    )


@pytest.mark.parametrize("name", FORMATS)
def test_beside_a_volume_an_amount_is_turnover(tmp_path, name):
    file = saved(tmp_path, rows_of("price,amount,volume,note", "2,10,5,a"), name)
    assert cells(read_files(file), "size") == [5]
    assert sorted(survey(file)[0].unread) == ["amount", "note"]


@pytest.mark.parametrize(
    ("header", "plain"),
    [
        ("price,qty,volume", "size"),
        ("price,size,amount", "size"),
        ("size,price,trade_price", "price"),
        ("ask,bid,best_bid", "bid"),
    ],
)
def test_other_clashes_are_asked_about(tmp_path, header, plain):
    other = saved(tmp_path, rows_of("bid,ask", "7,8").replace("X", "Y"), "b.csv")
    files = [saved(tmp_path, rows_of(header, "9,3,4")), other]
    answers = refused(files, f"may be the column '{plain}'")
    assert sorted(cells(read_files(files, **answer), plain)[0] for answer in answers) == [3, 4]


def test_in_a_push_the_plain_name_wins_and_other_clashes_are_refused():
    row = {"time": START, "symbol": "X", "price": 1, "volume": 9}
    assert cells(sg.TickReader().read(pa.Table.from_pylist([row | {"size": 2}])), "size") == [2]
    with pytest.raises(sg.InputError, match="both 'qty' and 'volume'"):
        sg.TickReader().read(pa.Table.from_pylist([row | {"qty": 2}]))
    with pytest.raises(sg.InputError, match=r"no column for columns=.*qty"):
        sg.TickReader(columns={"size": "qty"}).read_whole(pa.Table.from_pylist([row]))


@pytest.mark.parametrize("batch", [1, 7, 1000])
def test_a_running_total_is_asked_about_and_gives_its_differences(tmp_path, batch):
    sizes = [5, 1, 0, 7, 2, 2, 9, 1, 4, 3, 8, 6]
    lines = [
        f"{START + day * 24 * HOUR + n * S},{symbol},10,{scale * sum(sizes[: n + 1])}\n"
        for day in range(2)
        for n in range(len(sizes))
        for symbol, scale in (("A", 1), ("B", 100))
    ]
    file = saved(tmp_path, "time,symbol,price,volume\n" + "".join(lines), "a.parquet")
    total, each = refused(file, "only ever rise", batch=batch)
    found = cells(read_files(file, batch, **total), "symbol", "size")
    traded = [size for size in sizes if size]
    assert [size for symbol, size in found if symbol == "A"] == [None, *traded[1:], *traded]
    assert len(read_files(file, batch, **each)) == len(lines)


def test_sizes_that_fall_are_no_total(tmp_path):
    file = saved(tmp_path, rows_of("price,size", *(f"1,{n % 30 + 1}" for n in range(200))))
    assert len(read_files(file)) == 200
    refused(file, "total of 'X' falls at 2024-05-01T13:00:30Z", sizes="total")


@pytest.mark.parametrize("name", FORMATS)
def test_a_quote_with_a_last_price(tmp_path, name):
    for header in ("bid,ask,last,volume", "bid,ask,price,note"):
        file = saved(tmp_path, rows_of(header, "1,2,1.5,70"), name)
        [found] = survey(file)
        assert (found.quotes, found.trades) == (1, 0) and set(found.unread) == set(
            header.split(",")[2:]
        )
    file = saved(tmp_path, rows_of("bid,ask,bid_size,ask_size,price,size", "1,2,3,4,1.5,70"), name)
    quotes, trades = refused(file, "not clear whether a trade happened")
    assert cells(read_files(file, **quotes), "bid", "ask_size", "size") == [(1, 4, None)]
    assert cells(read_files(file, **trades), "bid", "price", "size") == [(None, 1.5, 70)]


@pytest.mark.parametrize("name", FORMATS)
def test_buyer_maker_gives_the_side(tmp_path, name):
    file = saved(tmp_path, rows_of("price,qty,isBuyerMaker", "1,1,True", "1,1,False", "1,1,"), name)
    assert cells(read_files(file), "side") == [-1, 1, None]


@pytest.mark.parametrize("batch", [1, 1000])
def test_empty_sides_are_asked_about_and_carried(tmp_path, batch):
    text = rows_of("bid,ask,bid_size,ask_size", "1,,5,", ",3,,6", "2,,7,", ",,,8", ",4,,9")
    text += f"{START + 9 * S},Y,,30,,1\n{START + 9 * HOUR},X,,5,,1\n"
    file = saved(tmp_path, text, "a.parquet")
    _, missing = refused(file, "6 of the 6 quotes have only one side", batch=batch)
    assert cells(read_files(file, batch, **missing), "bid")[:3] == [1, None, 2]
    found = read_files(file, batch, empty_side="unchanged")
    assert cells(found, "bid", "ask", "bid_size", "ask_size") == [
        (1, None, 5, None),
        (1, 3, 5, 6),
        (2, 3, 7, 6),
        (2, 3, 7, 8),
        (2, 4, 7, 9),
        (None, 30, None, 1),
        (None, 5, None, 1),
    ]


def test_zeros_are_not_carried_over_in_silence(tmp_path):
    file = saved(tmp_path, rows_of("bid,ask", *["1,0", "0,2"] * 3))
    refused(file, "0 withdraws its side", **refused(file, "only one side")[0])


def test_a_table_with_no_header(tmp_path):
    bare = saved(tmp_path, "1714568400,90.5,1.1\n1714568401,90.4,1\n")
    files, symbol = [bare, saved(tmp_path, rows_of("bid,ask", "1,2"), "b.csv")], {"symbol": "X"}
    header = refused(files, "no header", **symbol)[0]
    assert cells(read_files(files, **header, **symbol), "time", "price", "bid") == [
        (START, 90.5, None),
        (START + S, 90.4, None),
        (START, None, 1),
    ]
    refused(bare, "names 2 columns, but line 1 has 3", header=["time", "price"], **symbol)


def test_no_header_and_decimal_commas(tmp_path):
    file = saved(tmp_path, "1714568400;90,5;1,25\n")
    ticks = read_files(file, header="time,price,size", symbol="X")
    assert cells(ticks, "time", "price", "size") == [(START, 90.5, 1.25)]


def test_a_file_with_no_ticks_is_not_blamed_on_an_option(tmp_path):
    refused(saved(tmp_path, "time,bid,ask\n"), "no ticks", symbol="X")


def test_real_kraken_trades():
    ticks = read_files(need_data("kraken"), header="time,price,size", symbol="BCHEUR")
    assert (len(ticks), cells(ticks, "time", "size")[0]) == (148, (1672531436 * S, 1.1044842))


UNUSED = [
    {"symbol": "Y"},
    {"columns": {"size": "qty"}},
    {"without": "nothing"},
    {"date_order": "dmy"},
    {"timezone": "Asia/Tokyo"},
    {"date": "2024-05-01"},
    {"price_scale": 10},
    {"with_market": True},
    {"header": "time,symbol,bid,ask"},
    {"venues": "best"},
    {"levels": "changes"},
    {"sizes": "total"},
    {"midnight": True},
]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("options", [*UNUSED, {"time_unit": "s"}], ids=str)
def test_an_option_with_no_effect_is_an_error(tmp_path, name, options):
    file = saved(tmp_path, "time,symbol,bid,ask\n2024-05-01T13:00:00Z,X,1,2\n", name)
    assert refused(file, "has no effect", **options) in ([options], [])
    assert len(read_files(file)) == 1


@pytest.mark.parametrize(
    "options",
    [*UNUSED[1:7], {"time_unit": "us"}, {"bar_stamp": "end"}, {"venues": "apart"}],
    ids=str,
)
def test_an_option_that_a_vendors_format_does_not_take_is_an_error(tmp_path, options):
    files = vendors.write(tmp_path, {"a.csv": vendors.tardis(vendors.CHANGES, (0, "true,bid,9,1"))})
    refused(files, "has no effect", **options)
    assert cells(read_files(files, symbol="Y", with_market=True), "symbol")[0].endswith(":Y")


def test_binary_files_take_no_options_for_text(tmp_path):
    file = saved(tmp_path, rows_of("bid,ask", "1,2"), "a.parquet")
    for options in ({"encoding": "gbk"}, {"decimal": ","}):
        refused(file, "has no effect", **options)


def test_symbols_that_differ_only_in_case_are_refused(tmp_path):
    trades = saved(tmp_path, rows_of("price,size", "1,1").replace("X", "x"), "b.csv")
    files = [saved(tmp_path, rows_of("bid,ask", "1,2")), trades]
    refused(files, "'x' in .*b.csv and 'X' in .*a.csv differ only in case")
    saved(tmp_path, f"name,known_at,value\nx,{START},1\n", "b.csv")
    assert cells(read_files(files), "kind") == [None, codes.VALUE]


def test_the_summary_lists_what_was_not_read(path, tmp_path):
    header = "BidPrice1,AskPrice1,BidVolume1,AskVolume1,BidPrice2,AskPrice2,BidVolume2,AskVolume2"
    file = saved(tmp_path, rows_of(header + ",price,size,Turnover", "9,11,1,1,8,12,1,1,10,5,50"))
    lines = cli("ingest", path, file, "--dry-run", "--without", "price").stdout.splitlines()
    assert lines[1].endswith("ask_size='AskVolume1', and so on for 2 levels")
    assert lines[2] == "not read 'price', 'size', 'Turnover'"
