"""Counts that start again, spares that lag and bad messages: each is right, or is a gap."""

from contextlib import closing

import pytest
from mqtt_messages import Collector, as_json, change, take
from support import SPEC, START, S, query, quote

import streamguard as sg
from streamguard.guard.guard import open_ingress
from streamguard.guard.inbox import Inbox
from streamguard.live.health import DataHealth
from streamguard.ticks.messages import Message


@pytest.fixture(params=["together", "restarted"])
def play(request, path):
    """Takes parts as one group, or each after a restart and message by message."""

    def run(*parts):
        if request.param == "together":
            return take(path, [message for part in parts for message in part])
        return [take(path, *([message] for message in part)) for part in parts][-1]

    return run


def gaps(path):
    found = query(path, "FROM gaps ORDER BY start_time, symbol")
    return [
        (g["symbol"], (g["start_time"] - START) / S, (g["end_time"] - START) / S) for g in found
    ]


def book(script):
    """One message a second. `s7` is a snapshot, `7` a change, and `r7` that change once more."""
    parts, second, sent = [], 0, {}
    for part in script.split("|"):
        parts.append([])
        for word in part.split():
            tick = change(second, int(word.lstrip("sr")), snapshot=word[0] == "s")
            tick = sent[word[1:]] | {"time": tick["time"]} if word[0] == "r" else tick
            sent[word], second = tick, second + 1
            parts[-1].append(as_json(tick))
    return parts


@pytest.mark.parametrize(
    ("script", "quoted", "gap", "is_broken"),
    [
        ("s1 2 3 | r2 r3 4", [1, 2, 3, 4], None, False),
        ("s9 7 | r7 9 10", [9, 10], None, False),
        ("s1 2 3 | 1 2 3 4", [1, 2, 3], None, True),
        ("s50 51 | s51 1", [50, 51, 51], None, True),
        ("s50 51 1 | 2 3 s2 4", [50, 51, 3, 4], (1, 5), False),
        ("s50 s9999 52 53 | 54 55", [50, 9999], None, True),
        ("s50 51 53 | s1 2", [50, 51, 1, 2], (1, 3), False),
        ("s50 51 53 | s7 8", [50, 51, 7, 8], (1, 3), False),
        ("53 54 | s1 2", [1, 2], None, False),
        ("s50 53 1 | 2 s1 3", [50, 2, 3], (0, 4), False),
        ("s50 52 53 | r52 s51", [50, 53], (0, 4), False),
        ("s50 51 52 54 | s51", [50, 51, 52], None, True),
        ("s50 51 52 | s51 53", [50, 51, 52, 53], None, False),
    ],
)
def test_a_change_below_the_book_is_skipped_only_if_the_book_has_it(
    path, play, script, quoted, gap, is_broken
):
    inbox = play(*book(script))
    assert [row["last_update"] for row in query(path, "FROM quotes ORDER BY seq")] == quoted
    assert gaps(path) == ([("X", *gap)] if gap else [])
    assert inbox.ingress.broken_books == ({"X"} if is_broken else set())


def test_a_spare_with_its_own_count_is_asked_for_a_snapshot(play):
    active, spare = Collector("a"), Collector("b", "b")
    before = [active.send(0, change(0, 50, snapshot=True)), active.send(1, change(1, 51))]
    inbox = play([*before, active.send(1.5, closing=True)], [spare.send(2, change(2, 3))])
    assert inbox.answers()["b"].snapshots == ["X"]


def unstamped(second, number, bid, symbol="X"):
    tick = {"symbol": symbol, "bid": bid, "ask": 101, "source": symbol, "source_seq": number}
    return as_json(tick, START + second * S)


def test_without_times_the_content_tells_a_restart_from_a_repeat(path, play):
    sent = [(1, 100.1), (2, 100.2), (3, 100.3), (2, 100.2), (1, 100.4), (1, 100.4), (2, 100.2)]
    messages = [unstamped(second, *each) for second, each in enumerate(sent)]
    play(messages[:3], messages[3:])
    bids = [row["bid"] for row in query(path, "FROM quotes ORDER BY seq")]
    assert bids == [100.1, 100.2, 100.3, 100.4, 100.2] and gaps(path) == [("X", 2, 4)]


@pytest.mark.parametrize("bid", [100, "n/a"], ids=["repeats", "rejected"])
def test_a_symbol_whose_messages_come_to_nothing_is_dead(path, bid):
    with closing(open_ingress(path, sg.Spec.from_dict(SPEC), unattended=True)) as ingress:
        inbox, health = Inbox(ingress), DataHealth(ingress, "ticks/#", START)
        for n in range(9):
            inbox.accept(0, [unstamped(n, n, 100, "Y"), unstamped(n, 1, bid if n else 100)])
            ingress.drain()
            health.look(START + n * S)
    assert health.dead_symbols == ["X"] and "repeats" in health.problems["symbol_dead"]


@pytest.mark.parametrize("has_event_time", [True, False])
def test_a_spare_that_hears_trades_later_doubles_none(path, play, has_event_time):
    def send(collector, second, number):
        trade = {"time": START + round(second * S), "symbol": "X", "price": 100.0, "size": number}
        trade |= {"event_time": START + number * S // 2} if has_event_time else {}
        return collector.send(second, trade)

    active, spare = Collector("a"), Collector("b", "b")
    messages = [send(active, n / 2, n) for n in range(1, 5)] + [active.send(2.05, gap=["X"])]
    messages += [send(spare, n / 2 + 1.1, n) for n in range(1, 10)]
    messages += [as_json(quote(n / 2, 100), START + n * S // 2) for n in range(13)]
    messages.sort(key=lambda message: message.arrival_time)
    play(messages[:11], messages[11:])
    sizes = [row["size"] for row in query(path, "FROM trades WHERE reason IS NULL ORDER BY seq")]
    assert sizes == ([*range(1, 10)] if has_event_time else [1, 2, 3, 4, 8, 9])
    assert (gaps(path)[0][1], gaps(path)[-1][2]) == (2, 3.5 if has_event_time else 5)


@pytest.mark.parametrize("named", [{}, {"source": "feed"}])
@pytest.mark.parametrize(
    ("bad", "symbols"),
    [
        (as_json(quote(1, 100) | {"bid": "n/a"}), "X"),
        (as_json(quote(1, 100) | {"time": "noon"}), "X"),
        (Message(START + S, "ticks/a", b'{"sym'), "XY"),
        (Message(START + S, "ticks/other", b'{"sym'), ""),
        (as_json({"heartbeat": "never"}), ""),
    ],
)
def test_a_bad_message_is_a_gap_if_its_source_has_no_numbers(path, named, bad, symbols):
    before, after = ([as_json(quote(n, 100, s, **named)) for s in "XY"] for n in (0, 2))
    take(path, [*before, bad, *after])
    assert gaps(path) == [(symbol, 0, 2) for symbol in symbols]


def test_a_symbols_quotes_keep_to_one_venue(path, play):
    keys = [{"exchange": "N"}, {}, {"venue": "Q"}, {"Exchange": "Q"}, {"venue": "N"}]
    messages = [as_json(quote(n, 100) | key) for n, key in enumerate(keys)]
    play(messages[:2], messages[2:])
    assert [(q["time"] - START) // S for q in query(path, "FROM quotes ORDER BY seq")] == [0, 1, 4]
    assert ["own symbol" in r["reason"] for r in query(path, "FROM rejected_messages")] == [
        True
    ] * 2


@pytest.mark.parametrize("key", ["time", "recv_time", "timestamp", "date", "event_time"])
def test_an_adjustment_with_a_bare_date_is_set_aside(path, key):
    take(path, [as_json({key: "2024-05-02", "symbol": "X", "factor": 2})])
    assert len(query(path, "FROM rejected_messages")) == 1
