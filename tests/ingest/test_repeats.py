"""No trade counts twice, and none is lost, where files overlap each other or a store."""

import gzip
import random

import numpy as np
import pandas as pd
import pytest
from mqtt_messages import as_json
from support import START, S, cli, need_data, query, steady
from table_files import as_parquet
from vendor_files import MS, write

import streamguard as sg
from streamguard.guard.inbox import Inbox
from streamguard.sources import merge
from streamguard.sources.pairing import paired


def venue(seed, count=200):
    """Three trades a second at one instant. Two venues' are alike more often than not."""
    rng = random.Random(seed)
    return [
        {"time": START + n // 3 * S + S // 4, "symbol": "X", "price": 100.0 + n // 40}
        | {"size": rng.choice([100.0, 100.0, 100.0, 200.0, rng.randrange(1, 50) * 100.0])}
        for n in range(count)
    ]


def moved(ticks, by):
    return [tick | {"time": tick["time"] + by} for tick in ticks]


def files(folder, *parts):
    return [as_parquet(folder / f"{n}.parquet", part) for n, part in enumerate(parts)]


def stored(store):
    return sorted(tuple(row.values()) for row in query(store, "SELECT price, size FROM trades"))


def expected(*parts):
    return sorted((tick["price"], tick["size"]) for part in parts for tick in part)


def lossy(ticks, seed):
    rng = random.Random(seed)
    return [tick for tick in ticks if rng.random() < 0.85]


ONE, OTHER = venue(1), venue(2)
LONG = [tick | {"size": tick["size"] + n * (n % 7 == 0)} for n, tick in enumerate(venue(3, 900))]
COPIES = {
    "grown": (ONE[:100], ONE),
    "overlapping": (ONE[:110], ONE[95:]),
    "rounded": (ONE, moved(ONE, -S // 4)),
    "another collector's": (ONE[:150], moved(ONE[50:], 137_000)),
    "an extract": (ONE, [tick for tick in ONE if tick["size"] > 200]),
    "each with losses": (lossy(LONG, 1), lossy(LONG, 2)),
    "a restamped extract": (LONG, moved(LONG[::3], 5_000_000)),
    "rounded prices": (LONG, [tick | {"price": tick["price"] + 0.01} for tick in LONG]),
    "unsorted": (ONE[100:] + ONE[:100], ONE),
}


def test_a_packed_copy_of_a_file_is_skipped(path, tmp_path):
    text = f"time,symbol,price,size\n{START},X,1,5\n"
    write(tmp_path, {"b.csv": text, "a.csv.gz": gzip.compress(text.encode())})
    plain, packed = tmp_path / "b.csv", tmp_path / "a.csv.gz"
    result = sg.ingest(path, [plain, packed])
    assert (result.ticks, result.skipped) == (1, [str(packed)])
    assert sg.ingest(path, [packed, plain]).files == []


@pytest.mark.parametrize("name", COPIES)
def test_files_that_repeat_each_other_are_refused_unless_told_to_add(path, tmp_path, name):
    both = files(tmp_path, *COPIES[name])
    with pytest.raises(sg.InputError, match=r"0.parquet and .*1.parquet both hold the trades"):
        sg.ingest(path, both)
    assert not path.exists()
    sg.ingest(path, both, reader=sg.TickReader(overlap="add"))
    assert stored(path) == expected(*COPIES[name])


@pytest.mark.parametrize("parts", [(ONE, OTHER), (ONE[:100], ONE[100:])], ids=["venues", "cut"])
def test_different_trades_are_all_kept(path, tmp_path, parts):
    sg.ingest(path, files(tmp_path, *parts))
    assert stored(path) == expected(*parts)


def test_real_venues_are_not_taken_for_copies(path, tmp_path):
    day = need_data("lean-equity", "bac", "20131007_trade.zip")
    trades = pd.read_csv(day, header=None, names=["time", "price", "size", "venue", "a", "b"])
    for name, own in trades.assign(time=trades.time // 1000, symbol="BAC").groupby("venue"):
        own.to_csv(tmp_path / f"{name}.csv")
    reader = sg.TickReader(date="2013-10-07", time_unit="s")
    assert sg.ingest(path, tmp_path / "*.csv", reader=reader).ticks == len(trades)


@pytest.mark.parametrize(("second", "count"), [("cut", 4), ("aggregated", 3)])
def test_a_vendors_file_yields_its_first_instant_only_to_the_same_volume(
    path, tmp_path, second, count
):
    first = f"1,2.5,4,10,{MS - 1},true\n2,2.5,4,10,{MS},true\n3,2.5,1,2.5,{MS},true\n"
    name, text = {
        "cut": ("X-trades-2024-05-02.csv", f"4,2.5,4,10,{MS},true\n"),
        "aggregated": ("X-aggTrades-2024-05-01.csv", f"9,2.5,5,2,3,{MS},true\n"),
    }[second]
    write(tmp_path, {"X-trades-2024-05-01.csv": first, name: text})
    output = cli("ingest", path, tmp_path / "X-trades-2024-05-01.csv", tmp_path / name).stdout
    assert len(stored(path)) == count
    assert ("left out 1 trade" in output) == (second == "aggregated")


def start_store(path, tmp_path, trades, live):
    ticks = sorted(steady(0, trades[-1]["time"] / S - START / S) + trades, key=lambda t: t["time"])
    if not live:
        return sg.ingest(path, as_parquet(tmp_path / "first.parquet", ticks))
    with sg.Guard(path) as guard:
        Inbox(guard).accept(0, [as_json(ticks)])


@pytest.mark.parametrize("live", [False, True])
def test_a_rebuild_adds_just_the_trades_that_the_store_lacks(path, tmp_path, live):
    start_store(path, tmp_path, ONE[:50] + ONE[52:100], live)  # Both cuts are within an instant.
    sg.rebuild(path, tmp_path / "new", files(tmp_path, ONE))
    assert stored(tmp_path / "new") == expected(ONE)


def test_a_rebuild_takes_the_rest_of_an_instants_quotes(path, tmp_path):
    quotes = [tick | {"time": START + n // 2 * S} for n, tick in enumerate(steady(0, 3))]
    first, whole = files(tmp_path, quotes[:3], quotes)
    sg.ingest(path, first)
    sg.rebuild(path, tmp_path / "new", whole)
    found = query(tmp_path / "new", "SELECT bid FROM quotes ORDER BY seq")
    assert [row["bid"] for row in found] == [tick["bid"] for tick in quotes]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("given", [ONE, ONE[60:150]], ids=["all", "the outage"])
def test_a_file_on_another_clock_fills_an_outage_of_trades(path, tmp_path, live, given):
    start_store(path, tmp_path, moved(ONE[:60] + ONE[150:], 40_000_000), live)
    sg.rebuild(path, tmp_path / "new", files(tmp_path, given))
    assert stored(tmp_path / "new") == expected(ONE)


@pytest.mark.parametrize("late", [0, 3_000_000, -1_250_000_000])
def test_told_to_skip_repeats_each_trade_counts_once(path, tmp_path, late):
    both = files(tmp_path, ONE[:70] + ONE[90:160], moved(ONE[30:], late))
    assert sg.ingest(path, both, reader=sg.TickReader(overlap="skip")).repeats == 110
    assert stored(path) == expected(ONE)


@pytest.mark.parametrize("live", [False, True])
def test_a_rebuild_asks_about_trades_that_are_not_the_stored_ones(path, tmp_path, live):
    start_store(path, tmp_path, ONE, live)
    file = files(tmp_path, OTHER)
    with pytest.raises(sg.InputError, match="--overlap add"):
        sg.rebuild(path, tmp_path / "new", file)
    for choice, parts in (("add", (ONE, OTHER)), ("skip", (ONE,))):
        sg.rebuild(path, tmp_path / choice, file, reader=sg.TickReader(overlap=choice))
        assert stored(tmp_path / choice) == expected(*parts)


@pytest.mark.parametrize("rows", [64, 101])
def test_a_twin_is_found_across_the_cut_between_batches(path, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(merge, "BATCH_ROWS", rows)
    monkeypatch.setattr(merge, "_FEWEST_ROWS", rows // 8)
    monkeypatch.setattr(merge, "_HELD_ROWS", rows)
    both = files(tmp_path, moved(LONG[:300] + LONG[330:], 40_000_000), LONG)
    sg.ingest(path, both, reader=sg.TickReader(overlap="skip"))
    sg.ingest(tmp_path / "old", both[0])
    sg.rebuild(tmp_path / "old", tmp_path / "new", both[1], reader=sg.TickReader(overlap="skip"))
    assert stored(path) == stored(tmp_path / "new") == expected(LONG)


def naive_pairs(own, other, reaches):
    """The closest reach first; within it, each tick in turn takes the earliest free partner."""
    paired, free = [False] * len(own), sorted(other)
    for reach in reaches:
        for row, (mark, time) in sorted(enumerate(own), key=lambda tick: tick[1]):
            partners = [o for o in free if o[0] == mark and abs(o[1] - time) <= reach]
            if partners and not paired[row]:
                paired[row] = True
                free.remove(partners[0])
    return paired


@pytest.mark.parametrize(("reaches", "agrees"), [((1, 10, 100), True), ((100,), False)])
def test_pairing_equals_a_naive_one_and_not_one_that_ignores_closeness(reaches, agrees):
    rng, results = np.random.default_rng(0), []
    for _ in range(100):
        own, other = (rng.integers([[3], [400]], size=(2, rng.integers(20))) for _ in range(2))
        naive = naive_pairs(own.T.tolist(), other.T.tolist(), reaches)
        results.append(paired(*own, *other, 100).tolist() == naive)
    assert all(results) == agrees
