"""Level-2 books, against a book kept in dictionaries."""

import json

import pyarrow as pa
import pytest
from book_messages import message, random_messages
from support import START, S, query, samples

import streamguard as sg
from streamguard.guard.inbox import Inbox
from streamguard.ticks.messages import Message, as_plain

SPEC = {
    "book_depth": 4,
    "label": {"horizon": "2s"},
    "features": {
        "lean": {"kind": "depth_imbalance", "levels": 3},
        "pull": {"kind": "depth_price_offset", "levels": 2},
    },
}


def stored(path, *batches):
    for batch in batches:
        with sg.Guard(path, sg.Spec.from_dict(SPEC)) as guard:
            guard.push(batch)
    return query(path, "FROM quotes ORDER BY symbol, seq")


def tops(quotes):
    return [((q["time"] - START) / S, q["bid"], q["ask"]) for q in quotes]


def test_a_sequence_break_is_a_gap_until_the_next_snapshot(path):
    found = stored(
        path,
        [
            message(1, [(99, 1)], [(101, 1)], True, last_update=10),
            message(2, [(98, 1), (99, 0)], [], last_update=10),
            message(3, [(100, 1)], [], last_update=11),
            message(4, [(100.5, 1)], [], last_update=13),
            message(5, [(100.6, 1)], [], last_update=14),
            message(6, [(90, 1)], [(91, 1)], True, last_update=20),
        ],
    )
    assert tops(found) == [(1, 99, 101), (3, 100, 101), (6, 90, 91)]
    assert [(g["start_time"], g["end_time"]) for g in query(path, "FROM gaps")] == [
        (START + 3 * S, START + 6 * S)
    ]


def test_a_new_snapshot_replaces_the_book(path):
    found = stored(
        path, [message(1, [(100, 1)], [(102, 1)], True)], [message(2, [(95, 1)], [(97, 1)], True)]
    )
    assert (found[-1]["bid_prices"], found[-1]["ask_prices"]) == ([95], [97])


def test_a_message_applies_whole(path):
    found = stored(
        path,
        [message(1, [(99, 1)], [(101, 1)], True), message(2, [(102, 1)], [(101, 0), (104, 1)])],
    )
    assert tops(found) == [(1, 99, 101), (2, 102, 104)]


def test_deltas_ahead_of_a_snapshot_count_from_its_arrival(path):
    early = [
        message(n, [(90 + n, 1)], [], first_update=10 * n, last_update=10 * n + 9)
        for n in (1, 2, 3)
    ]
    found = stored(
        path, early[:2], early[2:], [message(4, [(80, 1)], [(101, 1)], True, last_update=24)]
    )
    assert [(q["time"], q["bid_prices"], q["last_update"]) for q in found] == [
        (START + 4 * S, [93, 92, 80], 39)
    ]


def test_an_older_book_does_not_override_a_newer_quote(path):
    ticker = {"time": START + 2 * S, "symbol": "X", "bid": 100.0, "ask": 100.5, "last_update": 13}
    later = [
        message(3, [(99.5, 1)], [], last_update=11),
        message(4, [(100.2, 1)], [], first_update=12, last_update=14),
    ]
    found = stored(path, [message(1, [(99, 1)], [(101, 1)], True, last_update=10)], [ticker], later)
    assert tops(found) == [(1, 99, 101), (2, 100, 100.5), (3, 100, 100.5), (4, 100.2, 101)]
    assert [quote["bid_prices"][0] for quote in found] == [99, 100, 100, 100.2]


def naive_quotes(messages, symbol):
    book, last, quotes = None, None, []
    for each in (m for m in messages if m["symbol"] == symbol):
        if each["snapshot"]:
            book = {"bids": {}, "asks": {}}
        elif book is None or each["last_update"] != last + 1:
            book = None
            continue
        last, quote = each["last_update"], {"time": each["time"]}
        for side in book:
            book[side] = {p: size for p, size in (book[side] | dict(each[side])).items() if size}
            best = sorted(book[side], reverse=side == "bids")[:4]
            quote |= {
                f"{side[:3]}_prices": best,
                f"{side[:3]}_sizes": [book[side][p] for p in best],
            }
        quotes.append(quote)
    return quotes


@pytest.mark.parametrize("seed", range(3))
def test_books_and_depth_features_equal_a_naive_book(path, tmp_path, seed):
    messages = random_messages(seed)
    found = stored(path, messages[:5], messages[5:150], messages[150:])
    expected = {symbol: naive_quotes(messages, symbol) for symbol in "AB"}
    assert [{key: q[key] for key in expected["A"][0]} for q in found] == expected["A"] + expected[
        "B"
    ]
    assert len(samples(path)) > 100
    for row in samples(path):
        q = [
            q
            for q in expected[row["symbol"]]
            if q["time"] < row["t0"] and q["bid_sizes"] and q["ask_sizes"]
        ][-1]
        bids, asks = sum(q["bid_sizes"][:3]), sum(q["ask_sizes"][:3])
        assert row["lean"] == pytest.approx((bids - asks) / (bids + asks))
        bid_size, ask_size = (sum(q[f"{side}_sizes"][:2]) for side in ("bid", "ask"))
        bid, ask = (
            sum(p * s for p, s in zip(q[f"{side}_prices"][:2], q[f"{side}_sizes"], strict=False))
            for side in ("bid", "ask")
        )
        weighted = (bid / bid_size * ask_size + ask / ask_size * bid_size) / (bid_size + ask_size)
        assert row["pull"] == pytest.approx(
            (2 * weighted / (q["bid_prices"][0] + q["ask_prices"][0]) - 1) * 1e4, abs=1e-9
        )
    assert sg.verify(path, replay=True, stops=None).faults == []

    with sg.Guard(tmp_path / "live", sg.Spec.from_dict(SPEC)) as guard:
        Inbox(guard._ingress).accept(
            0, [Message(START + 999 * S, "ticks/a", json.dumps(m).encode()) for m in messages]
        )
    assert samples(tmp_path / "live") == samples(path)

    checked = sg.TickReader(time_unit="ns").read(pa.Table.from_pylist(messages))
    stored(tmp_path / "published", as_plain(checked.slice(0, 7)), as_plain(checked.slice(7)))
    assert samples(tmp_path / "published") == samples(path)

    stored(tmp_path / "first", messages[:200])
    sg.rebuild(tmp_path / "first", tmp_path / "rebuilt")
    stored(tmp_path / "rebuilt", messages[200:])
    assert samples(tmp_path / "rebuilt") == samples(path)


@pytest.mark.parametrize("level", [[100.0], [100.0, -1.0], [0.0, 1.0], [100.0, None]])
def test_a_bad_level_is_refused(path, level):
    with pytest.raises(sg.InputError, match="row 1: column 'bids'"):
        stored(path, [message(1, [], [(101, 1)], True) | {"bids": [level]}])
