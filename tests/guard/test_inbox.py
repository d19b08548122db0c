"""What the guard makes of messages, without a broker in between."""

import random
import shutil

import pyarrow as pa
import pytest
from mqtt_messages import NOW, as_arrow, as_json, journalled, published, take
from support import START, S, make_store, query, quote, random_ticks, samples, steady, table

import streamguard as sg
from streamguard.store import journal
from streamguard.ticks import messages as wire
from streamguard.ticks.messages import Answer, Header, Message


def test_every_form_of_message_gives_the_same_samples(path, tmp_path):
    ticks = [tick for tick in random_ticks(3, 400) if tick.get("ask") != float("inf")]
    rng, messages = random.Random(0), []

    def other_spelling(tick):
        renamed = {
            "timestamp" if key == "time" else key.upper(): str(v)
            for key, v in tick.items()
            if v is not None
        }
        return renamed | {"venue": "ignored"}

    for start in range(0, len(ticks), 4):
        part = ticks[start : start + 4]
        messages += rng.choice(
            [
                [as_json(tick) for tick in part],
                [as_json(part)],
                [as_json([other_spelling(tick) for tick in part])],
                [as_arrow(table(part))],
                [as_arrow(table(part), pa.ipc.new_file)],
            ]
        )
    take(path, messages[:77], messages[77:])
    assert query(path, "FROM rejected_messages") == []
    assert samples(path) == samples(make_store(tmp_path / "pushed", ticks))


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (Message(NOW, "t", b"\xff\xfe{"), "not ticks in JSON"),
        (Message(NOW, "t", b""), "not ticks in JSON"),
        (Message(NOW, "t", b'{"a":' * 10**5), "not ticks in JSON"),
        (Message(NOW, "t", b"x", state=wire.OVERSIZED), "over the limit"),
        (as_json({"name": "rate", "value": 1, "known_at": "2024-05-01"}), "time of day"),
        (as_json({"symbol": "X"}), "needs bid and ask"),
        (as_json(quote(1, 100) | {"symbol": None}), "'symbol': it is empty"),
        (as_json(quote(1, 100) | {"time": "noon"}), "not a time"),
        (as_json(quote(1, 100) | {"time": 10**30}), "time"),
        (as_json(quote(1, 100) | {"time": -(2**63)}), "between 1900 and 2200"),
        (as_json(quote(1, 100) | {"time": NOW // 10**6}), "its time is in ms"),
        (as_json(quote(1, 100, price=1.0)), "rows of their own"),
        (as_json({"heartbeat": "never"}), "not a time"),
        (as_json({"heartbeat": START, "symbols": ["a\0"]}), "not a symbol"),
        (as_arrow(pa.table({"time": [1], "symbol": [["X"]], "bid": [1], "ask": [1]})), "not text"),
        (Message(NOW, "t", as_arrow(table(steady(0, 9))).payload[:-50]), "not a whole Arrow batch"),
    ],
)
def test_a_bad_message_is_set_aside_and_its_neighbours_are_kept(path, bad, reason):
    take(path, [as_json(quote(0, 100)), bad, as_json(quote(2, 100))])
    [row] = query(path, "FROM rejected_messages")
    assert reason in row["reason"] and row["payload"] == bad.payload[: wire.KEPT_BYTES]
    assert (sg.open(path).status()["ticks"], sg.open(path).status()["rejected_messages"]) == (2, 1)


def test_unstamped_ticks_take_their_arrival_unless_they_were_held_up(path):
    tick = {"symbol": "X", "bid": 1, "ask": 2}
    states = [wire.TIMELY] * 20 + [wire.DELAYED, wire.TIMELY]
    take(path, [as_json(tick, START + n * S, state) for n, state in enumerate(states)])
    found = query(path, "SELECT time, reason FROM quotes ORDER BY seq")
    assert found[-2:] == [
        {"time": START + 20 * S, "reason": "backlog"},
        {"time": START + 21 * S, "reason": None},
    ]
    assert [gap["cause"] for gap in query(path, "FROM gaps")] == ["loss"]
    certificate = sg.open(path).training_set().certificate
    assert certificate["unstamped_sources"] == certificate["unnumbered_sources"] == ["ticks/a"]
    assert sg.verify(path, replay=True).faults == []


def test_a_lost_connection_is_a_gap_only_for_ticks_without_numbers(path):
    def both(second):
        return [
            as_json(quote(second, 100, "X")),
            as_json(quote(second, 100, "Y", source="s", source_seq=second)),
        ]

    take(path, [*both(1), Message(NOW, "", b"", state=wire.CONNECTION_LOST), *both(2)])
    assert [gap["symbol"] for gap in query(path, "FROM gaps")] == ["X"]


def test_a_heartbeat_counts_only_once_its_ticks_are_in(path):
    beat = {"heartbeat": START + 90 * S, "source": "s", "source_seq": 2}
    take(path, [as_json(quote(1, 100, source="s", source_seq=1)), as_json(beat)])
    assert sg.open(path).status()["watermark"] == "2024-05-01T13:00:01Z"
    take(path, [as_json(quote(2, 100, source="s", source_seq=2)), as_json(beat)])
    assert sg.open(path).status()["watermark"] == "2024-05-01T13:01:30Z"


def test_a_publisher_is_asked_for_what_it_still_holds(path):
    inbox = take(
        path, [published(1, 2), published(5, 2), published(7, 0, heartbeat=NOW, symbols=["X"])]
    )
    assert inbox.confirmations == {"a": Answer(2, resend_attempt=0)}
    assert sg.open(path).status()["symbols"]["X"]["heartbeat"] is None
    assert take(path, [published(1, 4), published(5, 2), published(5, 2)]).confirmations == {
        "a": Answer(6)
    }
    assert [row["source_seq"] for row in query(path, "FROM quotes ORDER BY seq")] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]
    assert query(path, "FROM gaps") == []


def test_what_a_publisher_no_longer_holds_is_a_gap_and_so_is_its_restart(path):
    restarted = wire.encode(table(steady(7, 8)), Header("feed", "b", 1, 2, 1))
    take(path, [published(1, 2), published(5, 2, oldest=5), Message(NOW, "t", restarted)])
    assert [(gap["cause"], gap["lost"]) for gap in query(path, "FROM gaps")] == [
        ("loss", 2),
        ("loss", 0),
    ]
    assert sg.open(path).status()["ticks"] == 6


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("first_files", "second_files", "symbol", "gaps"),
    [(False, False, "X", 1), (False, False, "Y", 0), (True, False, "X", 0), (False, True, "X", 0)],
)
def test_a_collector_that_comes_back_under_another_name_leaves_a_gap(
    path, together, first_files, second_files, symbol, gaps
):
    def batch(start, name, run, first, files):
        header = Header(f"feed-{run}", run, first, 20, first, from_files=files)
        return Message(NOW, "t", wire.encode(table(steady(start, start + 10, name)), header))

    messages = [batch(0, "X", "a", 1, first_files)]
    messages[0].arrival_time -= 3 * S
    messages += [batch(11 + 10 * n, symbol, "b", 1 + 20 * n, second_files) for n in (0, 1)]
    take(path, *([messages] if together else [[message] for message in messages]))
    found = [(gap["cause"], gap["end_time"]) for gap in query(path, "FROM gaps")]
    assert found == [("loss", START + 11 * S)] * gaps


def test_a_publisher_that_has_dropped_ticks_is_still_asked_for_the_rest(path):
    inbox = take(path, [published(1, 2), published(9, 0, oldest=7)])
    assert inbox.confirmations == {"a": Answer(2, resend_attempt=0)}


def test_an_adjustment_is_no_quote_or_trade_of_its_source(path):
    split = {"time": START + 2 * S, "symbol": "X", "factor": 0.5}
    lost = Message(NOW, "", b"", state=wire.CONNECTION_LOST)
    first, second = (quote(n, 200 / n, source="s", source_seq=n) for n in (1, 2))
    undated = [{"symbol": "X", "factor": 2}, split | {"time": "2024-05-02"}]
    take(path, [as_json(first), *map(as_json, [split, *undated]), lost, as_json(second)])
    assert query(path, "SELECT time, symbol, factor FROM adjustments") == [split]
    assert query(path, "FROM gaps") == [] and len(query(path, "FROM rejected_messages")) == 2
    assert list(sg.open(path).status()["sources"]) == ["s"]


def test_files_are_never_taken_past_a_hole(path):
    batches = [published(first, 2, oldest=first, from_files=True) for first in (1, 3, 5)]
    assert take(path, batches[::2]).confirmations == {"a": Answer(2)}
    assert take(path, batches).confirmations == {"a": Answer(6)}
    assert sg.open(path).status()["ticks"] == 6 and query(path, "FROM gaps") == []


@pytest.mark.parametrize(
    "tear", [lambda b: b[:-1], lambda b: b[:-50] + bytes(50), lambda b: b[: len(b) * 2 // 3 + 3]]
)
def test_a_torn_last_write_is_dropped(path, tear):
    file = journalled(path, 3)
    file.write_bytes(tear(file.read_bytes()))
    sg.Guard(path).close()
    assert sg.open(path).status()["ticks"] == 2


def test_a_flipped_bit_in_the_journal_costs_its_own_group_at_most_and_is_on_record(path, tmp_path):
    whole = journalled(path, 3).read_bytes()
    size = len(whole) // 3
    # In a length, a checksum and a body, of the second group and of the last.
    for position in (size + 1, size + 5, size + 20, 2 * size + 1, 2 * size + 20):
        copy = shutil.copytree(path, tmp_path / str(position), symlinks=True)
        [file] = journal.files(copy)
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        for _ in range(2):
            sg.Guard(copy).close()
        take(copy, [as_json(quote(3, 100))])
        lost = position % size > 3
        assert len(query(copy, "FROM quotes")) == 4 - lost
        assert len(query(copy, "FROM gaps")) == len(query(copy, "FROM rejected_messages")) == lost


def test_damage_to_a_committed_group_costs_nothing(path):
    file = journalled(path, 3)
    whole = file.read_bytes()
    sg.Guard(path).close()
    file.write_bytes(whole[:20] + b"?" + whole[21:])
    take(path, [as_json(quote(3, 100))])
    assert query(path, "FROM gaps") == query(path, "FROM rejected_messages") == []
    assert sg.open(path).status()["ticks"] == 4


def test_a_time_in_float_seconds_is_told_what_to_be():
    with pytest.raises(sg.InputError, match="ISO text or integer nanoseconds"):
        wire.decode(as_json({"time": 1714570200.25, "symbol": "X", "bid": 1, "ask": 2}))
