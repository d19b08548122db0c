"""No trade counts twice, and none is lost, where files overlap each other or a store."""

import gzip
import random
from itertools import combinations

import pytest
from mqtt_messages import as_json
from support import START, S, query, steady
from table_files import as_parquet
from vendor_files import write

import streamguard as sg
from streamguard.guard.inbox import Inbox
from streamguard.sources import merge, overlap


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


ONE, OTHER = venue(1), venue(2)
ADD, SKIP = sg.TickReader(overlap="add"), sg.TickReader(overlap="skip")
EQUAL = {
    "grown": (ONE[:100], ONE),
    "cut within instants": (ONE[:110], ONE[95:]),
    "inside": (ONE[50:100], ONE),
    "one instant in both": (ONE[:102], ONE[99:]),
    "cut in two": (ONE[:100], ONE[100:]),
    "unsorted": (ONE[99:] + ONE[:99], ONE),
    "in a pause": (ONE[:60] + ONE[150:], ONE[60:150]),
    "three": (ONE[:101], ONE[40:160], ONE[100:]),
}
UNEQUAL = {
    "two venues": (ONE, OTHER),
    "restamped": (ONE, moved(ONE[50:150], 137_000)),
    "an extract": (ONE, [tick for tick in ONE if tick["size"] > 200]),
    "one trade lost": (ONE, ONE[:70] + ONE[71:]),
    "other prices": (ONE, [tick | {"price": tick["price"] + 1e-9} for tick in ONE]),
    "two instants": (ONE[:6], [tick | {"size": 7.0} for tick in ONE[:6]]),
}


def test_a_packed_copy_of_a_file_is_skipped(path, tmp_path):
    text = f"time,symbol,price,size\n{START},X,1,5\n"
    write(tmp_path, {"b.csv": text, "a.csv.gz": gzip.compress(text.encode())})
    plain, packed = tmp_path / "b.csv", tmp_path / "a.csv.gz"
    result = sg.ingest(path, [plain, packed])
    assert (result.ticks, result.skipped) == (1, [str(packed)])
    assert sg.ingest(path, [packed, plain]).files == []


@pytest.mark.parametrize("name", EQUAL)
def test_equal_trades_count_once_and_keep_their_order(path, tmp_path, name):
    result = sg.ingest(path, files(tmp_path, *EQUAL[name]))
    found = query(path, "SELECT size FROM trades ORDER BY seq")
    assert [row["size"] for row in found] == [tick["size"] for tick in ONE]
    assert result.repeats == sum(map(len, EQUAL[name])) - len(ONE)


@pytest.mark.parametrize("name", UNEQUAL)
def test_any_other_overlap_is_refused_until_the_user_says(path, tmp_path, name):
    both = files(tmp_path, *UNEQUAL[name])
    with pytest.raises(sg.InputError, match=r'0.parquet and .*1.parquet both .*overlap="add"'):
        sg.ingest(path, both)
    assert not path.exists()
    sg.ingest(path, both, reader=ADD)
    assert stored(path) == expected(*UNEQUAL[name])
    sg.ingest(tmp_path / "skip", both, reader=SKIP)
    assert stored(tmp_path / "skip") == expected(UNEQUAL[name][0])


def test_numbered_trades_are_left_to_their_numbers_only_within_a_source(path, tmp_path):
    own = [tick | {"source": "a", "source_seq": n} for n, tick in enumerate(ONE)]
    sg.ingest(path, files(tmp_path, ONE[20:80], own))
    sg.ingest(tmp_path / "halves", files(tmp_path, own[:120], own[100:]))
    assert stored(path) == stored(tmp_path / "halves") == expected(ONE)
    assert query(path, "FROM gaps") == []
    with pytest.raises(sg.InputError, match="not equal row for row"):
        sg.ingest(
            tmp_path / "b", files(tmp_path, own, [t | {"source": "b"} for t in moved(own, 5)])
        )


def test_files_that_do_not_overlap_are_not_sorted_on_disk(path, tmp_path, monkeypatch):
    monkeypatch.delattr(merge.Run, "write")
    other_symbol = [tick | {"symbol": "Y"} for tick in OTHER]
    sg.ingest(path, files(tmp_path, ONE[99:], other_symbol, ONE[:99]))
    assert stored(path) == expected(ONE, OTHER)


def start_store(path, tmp_path, trades, live):
    ticks = sorted(steady(0, trades[-1]["time"] / S - START / S) + trades, key=lambda t: t["time"])
    if not live:
        return sg.ingest(path, as_parquet(tmp_path / "first.parquet", ticks))
    with sg.Guard(path) as guard:
        Inbox(guard._ingress).accept(0, [as_json(ticks)])


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("name", ["grown", "inside", "in a pause", "three"])
def test_a_rebuild_adds_just_the_trades_that_the_store_lacks(path, tmp_path, live, name):
    first, *rest = EQUAL[name]
    start_store(path, tmp_path, first, live)
    result = sg.rebuild(path, tmp_path / "new", files(tmp_path, *rest))
    assert stored(tmp_path / "new") == expected(ONE)
    assert result.overlapped == sum(map(len, EQUAL[name])) - len(ONE)


def test_a_rebuild_takes_the_rest_of_an_instants_quotes(path, tmp_path):
    quotes = [tick | {"time": START + n // 2 * S} for n, tick in enumerate(steady(0, 3))]
    first, whole = files(tmp_path, quotes[:3], quotes)
    sg.ingest(path, first)
    sg.rebuild(path, tmp_path / "new", whole)
    found = query(tmp_path / "new", "SELECT bid FROM quotes ORDER BY seq")
    assert [row["bid"] for row in found] == [tick["bid"] for tick in quotes]


@pytest.mark.parametrize("live", [False, True])
def test_a_rebuild_asks_about_trades_that_are_not_the_stored_ones(path, tmp_path, live):
    start_store(path, tmp_path, ONE, live)
    file = files(tmp_path, OTHER)
    with pytest.raises(sg.InputError, match=r"the store and .*0.parquet both"):
        sg.rebuild(path, tmp_path / "new", file)
    for choice, parts in (("add", (ONE, OTHER)), ("skip", (ONE,))):
        sg.rebuild(path, tmp_path / choice, file, reader=sg.TickReader(overlap=choice))
        assert stored(tmp_path / choice) == expected(*parts)


def naive(parts, skips):
    """The trades that count, or None for a refusal. No part is cut within an instant."""
    left_out = set()
    for (_, one), (number, other) in combinations(enumerate(parts), 2):
        for symbol in "XY":
            a, b = ([t for t in part if t["symbol"] == symbol] for part in (one, other))
            if not (a and b):
                continue
            start, end = max(a[0]["time"], b[0]["time"]), min(a[-1]["time"], b[-1]["time"])
            ours, theirs = ([t for t in own if start <= t["time"] <= end] for own in (a, b))
            touch = a[-1]["time"] == b[0]["time"] or b[-1]["time"] == a[0]["time"]
            if ours != theirs and (touch or not ours or not theirs):
                continue
            if ours != theirs and not skips:
                return None
            left_out |= {(number, symbol, tick["time"]) for tick in theirs}
    return expected(
        *(
            [t for t in part if (n, t["symbol"], t["time"]) not in left_out]
            for n, part in enumerate(parts)
        )
    )


@pytest.mark.parametrize("fault", [False, True])
def test_random_overlaps_equal_a_naive_reference_at_any_batch_size(tmp_path, monkeypatch, fault):
    if fault:
        monkeypatch.setattr(overlap._Stretch, "equals", lambda *_, **__: True)
    agreed = []
    for seed in range(4 if fault else 20):
        rng = random.Random(seed)
        for name, rows in (("BATCH_ROWS", 16), ("_FEWEST_ROWS", 1), ("_HELD_ROWS", 4)):
            monkeypatch.setattr(merge, name, rows * rng.choice([1, 3, 100]))
        parts = []
        for _ in range(3):
            start, size = rng.randrange(30), rng.choice([1.0, 1.0, 2.0])
            parts.append(
                [
                    {"time": START + n * S, "symbol": symbol, "price": 9.0 + n, "size": size}
                    for n in range(start, start + rng.randrange(1, 20))
                    for symbol in ("X", "XXY", "YY")[n % 3]
                ]
            )
        if any(a == b for a, b in combinations(parts, 2)):
            continue
        store, skips = tmp_path / f"store{seed}", seed % 2 == 1
        try:
            sg.ingest(store, files(tmp_path, *parts), reader=SKIP if skips else None)
        except sg.InputError:
            agreed.append(naive(parts, skips) is None)
        else:
            agreed.append(naive(parts, skips) == stored(store))
    assert all(agreed) != fault
