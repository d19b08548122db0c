"""Quotes of several venues under one symbol."""

import random
import statistics
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import START, S, need_data, query
from table_files import FORMATS, cells, read_files, refused, saved

import streamguard as sg
from streamguard.ingest.dry_run import survey
from streamguard.ticks import venues

QUOTE = ("bid", "ask", "bid_size", "ask_size")
HOUR = 3600 * S
TWO = f"""time,symbol,exchange,bid,ask,bid_size,ask_size
{START},X,N,10.00,10.04,1,2
{START + 1},X,Q,10.01,10.04,3,4
{START + 2},X,Q,0,10.05,0,6
"""


def venue_quotes(seed, count=200):
    rng, now, ticks = random.Random(seed), START, []
    for _ in range(count):
        now += rng.choice([HOUR, HOUR // 2, 9 * HOUR] if rng.random() < 0.05 else [0, 1, S])
        tick = {"time": now, "symbol": rng.choice("AB"), "venue": rng.choice("NPQZ")}
        tick |= {"bid": rng.choice([0.0, 9.0, 10.0, 11.0]), "ask": rng.choice([0.0, 11.0, 12.0])}
        ticks.append(tick | {name: float(rng.randrange(1, 9)) for name in QUOTE[2:]})
    return ticks


def naive_best(ticks):
    for count, tick in enumerate(ticks, 1):
        own = {t["venue"]: t for t in ticks[:count] if t["symbol"] == tick["symbol"]}.values()
        standing, best = [t for t in own if tick["time"] - t["time"] <= HOUR], {}
        for side, extreme in (("bid", max), ("ask", min)):
            best[side] = extreme((t[side] for t in standing if t[side]), default=None)
            sizes = [t[f"{side}_size"] for t in standing if t[side] == best[side]]
            best[f"{side}_size"] = sum(sizes) or None
        yield tick["time"], tick["symbol"], *map(best.get, QUOTE)


def as_files(folder, parts):
    for number, part in enumerate(parts):
        pq.write_table(pa.Table.from_pylist(part), folder / f"{number}.parquet")
    return folder


def best_of(files, batch=1000, **options):
    return cells(read_files(files, batch, venues="best", **options), "time", "symbol", *QUOTE)


@pytest.mark.parametrize("name", FORMATS)
def test_several_venues_are_refused_and_each_advice_gives_its_book(tmp_path, name):
    file = saved(tmp_path, TWO, name)
    best, apart, as_given = refused(file, "(line 3|line 2|row 2): .* several venues, .*'N' and 'Q'")
    assert cells(read_files(file, **best), *QUOTE) == [
        (10.00, 10.04, 1, 2),
        (10.01, 10.04, 3, 6),
        (10.00, 10.04, 1, 2),
    ]
    assert cells(read_files(file, **apart), "symbol") == ["N:X", "Q:X", "Q:X"]
    assert cells(read_files(file, **as_given), "bid") == [10.00, 10.01, 0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("batch", [3, 1000])
def test_the_best_quotes_equal_a_reference_that_sees_only_the_past(tmp_path, seed, batch):
    ticks = venue_quotes(seed)
    assert best_of(as_files(tmp_path, [ticks]), batch) == list(naive_best(ticks))


def test_the_reference_catches_a_venue_that_stands_overnight(tmp_path, monkeypatch):
    monkeypatch.setattr(venues, "QUOTE_LIFETIME", 24 * HOUR)
    ticks = venue_quotes(0)
    assert best_of(as_files(tmp_path, [ticks])) != list(naive_best(ticks))


@pytest.mark.parametrize("split", ["venue", "time", "unsorted"])
def test_the_best_quotes_run_across_the_files_of_a_command(tmp_path, split):
    ticks = [tick | {"time": tick["time"] + n} for n, tick in enumerate(venue_quotes(4))]
    by_venue = [[tick for tick in ticks if tick["venue"] == name] for name in "NPQZ"]
    parts = {
        "venue": by_venue,
        "time": [ticks[90:], ticks[:90]],
        "unsorted": [list(chain(*by_venue))],
    }
    files = as_files(tmp_path, parts[split])
    if split == "venue":
        refused(files, "from the venue 'P' in .*1.parquet, and from 'N' in")
    advice = refused(files, "steps back", venues="best")[-1] if split == "unsorted" else {}
    assert best_of(files, 7, **advice) == list(naive_best(ticks))


def test_files_that_start_on_other_days_and_still_overlap_ask_for_sorting(tmp_path):
    ticks = [tick | {"time": START + n * HOUR // 9} for n, tick in enumerate(venue_quotes(4))]
    late = [tick for tick in ticks if tick["venue"] == "N" and tick["time"] > START + 13 * HOUR]
    files = as_files(tmp_path, [late, [tick for tick in ticks if tick not in late]])
    [sort] = refused(files, "in time order", venues="best")
    assert best_of(files, **sort) == list(naive_best(ticks))


def test_a_small_step_back_between_batches_asks_for_sorting(tmp_path):
    ticks = venue_quotes(1, 6)
    ticks = [tick | {"time": START + n, "symbol": "A"} for n, tick in enumerate(ticks)]
    files = as_files(tmp_path, [ticks[3:] + ticks[:3]])
    [sort] = refused(files, "in time order", batch=3, venues="best")
    assert best_of(files, 3, **sort) == best_of(files) == list(naive_best(ticks))


def test_a_store_has_every_joined_file_and_the_trades_of_all_venues(path, tmp_path):
    for venue, line in (("N", f"{START},X,10.00,10.03"), ("Q", f"{START + 1},X,10.01,10.04")):
        saved(tmp_path, f"time,symbol,bid,ask\n{line}\n", f"exchange={venue}/a.csv")
    trades = f"time,symbol,ex,price,size\n{START},X,D,10,5\n{START},X,N,10,6\n"
    files = [saved(tmp_path, trades), *sorted(tmp_path.glob("exchange=*"))]
    refused(files, "from the venue 'Q'")
    assert cells(read_files(files, venues="apart"), "symbol") == ["D:X", "N:X", "N:X", "Q:X"]
    reader = sg.TickReader(venues="best")
    assert [found.files for found in sg.ingest(path, files, reader=reader).found] == [1, 2]
    assert query(path, "SELECT bid, ask FROM quotes ORDER BY seq")[1] == {
        "bid": 10.01,
        "ask": 10.03,
    }
    assert [row["size"] for row in query(path, "FROM trades ORDER BY seq")] == [5, 6]
    assert len(sg.ingest(path, files, reader=reader).skipped) == 3


def test_venues_apart_need_a_venue_for_the_trades_too(tmp_path):
    trades = saved(tmp_path, f"time,symbol,price,size\n{START},X,10,5\n", "b.csv")
    refused([saved(tmp_path, TWO), trades], "b.csv: the column 'venue' is missing", venues="apart")


def test_a_reader_follows_venues_from_table_to_table():
    ticks, reader, plain = venue_quotes(2, 30), sg.TickReader(venues="best"), sg.TickReader()
    tables = [pa.Table.from_pylist([tick]) for tick in ticks]
    found = [cells(reader.read(one), "time", "symbol", *QUOTE)[0] for one in tables]
    assert found == list(naive_best(ticks))
    with pytest.raises(sg.InputError, match="several venues"):
        list(map(plain.read, tables))


def test_the_limit_on_venues_from_both_sides():
    ticks = [venue_quotes(0, 1)[0] | {"venue": str(n)} for n in range(venues.MAX_VENUES + 1)]
    assert len(sg.TickReader(venues="best").read(pa.Table.from_pylist(ticks[1:]))) == 200
    with pytest.raises(sg.InputError, match="over 200 venues"):
        sg.TickReader(venues="best").read(pa.Table.from_pylist(ticks))


def test_wrds_quotes_keep_classes_of_shares_apart(tmp_path):
    text = """DATE,TIME_M,EX,BID,BIDSIZ,ASK,ASKSIZ,QU_COND,SYM_ROOT,SYM_SUFFIX
20240501,9:00:00.000000001,N,600000,1,600100,2,R,BRK,A
20240501,9:00:00.000000002,N,400,3,401,4,R,BRK,B
20240501,10:00:00.000000000,T,400,5,402,6,R,BRK,B
20240501,9:00:00.000000000,T,37,7,38,8,R,BAC,
"""
    assert best_of(saved(tmp_path, text), timezone="America/New_York") == [
        (START, "BAC", 37, 38, 7, 8),
        (START + 1, "BRK.A", 600000, 600100, 1, 2),
        (START + 2, "BRK.B", 400, 401, 3, 4),
        (START + HOUR, "BRK.B", 400, 401, 8, 4),
    ]


def test_real_taq_quotes():
    folder, zone = need_data("taq"), {"timezone": "America/New_York"}
    refused(folder, "several venues")
    quotes = [(bid, ask) for _, _, bid, ask, _, _ in best_of(folder, **zone) if bid and ask]
    spreads = [2e4 * (ask - bid) / (ask + bid) for bid, ask in quotes]
    assert (quotes[-1], round(statistics.median(spreads), 1)) == ((178.41, 178.43), 2.8)
    [found] = survey(folder, reader=sg.TickReader(venues="best", **zone))
    assert (found.quotes, found.crossed) == (10_000, 6) and "Quote_Condition" in found.unread
    assert len(set(cells(read_files(folder, venues="apart"), "symbol"))) == 13
