"""Spare collectors, and that what comes of messages depends on the journal alone."""

import random

import pytest
from mqtt_messages import Collector, as_json, change, take
from support import START, S, query, quote, samples, steady

import streamguard as sg
from streamguard.store.head import read_head
from streamguard.ticks import messages as wire
from streamguard.ticks.messages import Message


def trade(second, symbol="X"):
    time = START + round(second * S)
    return {"time": time, "event_time": time, "symbol": symbol, "price": 100.0, "size": 1.0}


def feed(collector, start, stop):
    """A quote and a trade each half second."""
    seconds = [n / 2 for n in range(round(2 * start), round(2 * stop))]
    return [collector.send(s, *steady(s, s + 0.5), trade(s)) for s in seconds]


def merged(*feeds):
    return sorted((message for each in feeds for message in each), key=lambda m: m.arrival_time)


def counted(path, view="quotes"):
    """For each source, the first and last second of its ticks that count."""
    rows = query(
        path, f"SELECT source, min(time) a, max(time) b FROM {view} WHERE reason IS NULL GROUP BY 1"
    )
    return {row["source"]: ((row["a"] - START) / S, (row["b"] - START) / S) for row in rows}


def gaps(path):
    found = query(path, "FROM gaps ORDER BY start_time")
    return [((g["start_time"] - START) / S, (g["end_time"] - START) / S) for g in found]


@pytest.mark.parametrize("spare", ["b", "a"], ids=["own name", "same name"])
def test_a_spare_doubles_nothing(path, tmp_path, spare):
    first, second = Collector("a"), Collector(spare, "b")
    take(path, merged(feed(first, 0, 20), feed(second, 0.5 * (spare == "a"), 20)))
    take(tmp_path / "alone", feed(Collector("a"), 0, 20))
    assert sg.open(path).status()["symbols"]["X"]["ignored"] == {"standby": 80 - 4 * (spare == "a")}
    assert len(samples(path)) > 10 and sg.verify(path, replay=True).faults == []
    if spare == "b":
        assert samples(path) == samples(tmp_path / "alone")


def test_nothing_that_befalls_a_standby_costs_a_sample(path, tmp_path):
    before, after = Collector("b"), Collector("b", "c")
    troubled = [*feed(before, 0, 5), before.send(5, gap=["X"]), *feed(before, 6, 8)]
    before.next += 9
    troubled += [*feed(before, 8, 9), before.send(9, quote(9, 100, symbol="")), before.beat(9.1)]
    troubled += [before.send(9.2, quote(3000, 100)), before.send(9.3, closing=True)]
    troubled += feed(after, 12, 19)
    take(path, merged(feed(Collector("a"), 0, 20), troubled), [after.beat(21)])
    take(tmp_path / "alone", feed(Collector("a"), 0, 20))
    assert gaps(path) == [] and samples(path) == samples(tmp_path / "alone")
    assert sg.open(path).status()["symbols"]["X"]["heartbeat"] is None


@pytest.mark.parametrize("backlog", [False, True])
@pytest.mark.parametrize(
    ("ending", "from_second"), [(None, 12.5), ({"gap": ["X"]}, 10), ({"closing": True}, 10)]
)
def test_a_standby_takes_over_with_a_gap_and_keeps_its_place(path, ending, from_second, backlog):
    active = Collector("a")
    ended = feed(active, 0, 10) + ([active.send(9.7, **ending)] if ending else [])
    messages = merged(ended, feed(active, 15, 20), feed(Collector("b"), 0, 20))
    for message in messages if backlog else []:
        message.arrival_time, message.state = START + 100 * S, wire.DELAYED
    take(path, messages[:45])
    take(path, messages[45:])
    assert counted(path) == counted(path, "trades") == {"a": (0, 9.5), "b": (from_second, 19.5)}
    assert gaps(path) == [(9.5, from_second)]


def test_a_standby_that_lags_repeats_nothing_when_it_takes_over(path):
    active, spare = Collector("a"), Collector("b")
    lagging = [spare.send(s + 2, quote(s, 100), trade(s)) for s in range(15)]
    take(path, merged(feed(active, 0, 10), [active.send(9.7, closing=True)], lagging))
    assert counted(path) == counted(path, "trades") == {"a": (0, 9.5), "b": (10, 14)}
    assert gaps(path) == [(9.5, 10)]


def test_a_rebuild_that_runs_on_its_own_settles_on_one_collector(path, tmp_path):
    first, second = Collector("a"), Collector("b")
    take(path, merged(feed(first, 0, 5), feed(second, 0, 5)))
    sg.rebuild(path, tmp_path / "new")
    take(tmp_path / "new", merged(feed(first, 5, 10), feed(second, 5, 10)))
    assert counted(tmp_path / "new") == {"a": (0, 9.5)} and gaps(tmp_path / "new") == []


def test_of_two_that_send_both_the_one_with_the_quotes_gets_the_trades(path):
    first, second = Collector("a"), Collector("b")
    split = [first.send(0, quote(0, 100)), second.send(0.1, trade(0.1))]
    take(path, split + merged(feed(second, 1, 5), feed(first, 1, 5)))
    assert counted(path, "trades") == {"b": (0.1, 1), "a": (1.5, 4.5)}
    assert gaps(path)[-1] == (1, 1.5)


def test_heartbeats_keep_a_collector_active_and_so_does_the_guards_own_outage(path):
    active, spare = Collector("a"), Collector("b")
    beating = feed(active, 0, 2) + [active.beat(second) for second in range(2, 6)]
    take(path, merged(beating, feed(spare, 0, 5.5)))
    lost = Message(START + 20 * S, "", b"", state=wire.CONNECTION_LOST)
    take(path, [lost, *merged(feed(spare, 20, 25), feed(active, 22, 25))])
    assert counted(path) == {"a": (0, 24.5)}


def test_quotes_and_trades_may_have_a_collector_each_and_files_are_never_standby(path):
    quotes, trades, files = Collector("q"), Collector("t"), Collector("files", "f")
    messages = [
        m for s in range(5) for m in (quotes.send(s, quote(s, 100)), trades.send(s, trade(s)))
    ]
    take(path, [*messages, files.send(5, quote(5, 100), trade(5), from_files=True)])
    assert sg.open(path).status()["symbols"]["X"]["ignored"] == {} and gaps(path) == []


def test_a_hole_in_json_is_a_gap_only_where_its_source_is_active(path):
    def tick(second, source, number):
        return as_json(quote(second, 100, source=source, source_seq=number), START + second * S + 1)

    take(path, [tick(s, *each) for s in range(6) for each in (("a", s + (s > 3)), ("b", 2 * s))])
    assert gaps(path) == [(3, 4)] and counted(path) == {"a": (0, 5)}


def test_a_standbys_book_messages_stay_out_of_the_book_and_it_is_asked_once_active(path):
    active, spare = Collector("a"), Collector("b", "b")
    messages = [
        active.send(0, change(0, 1, snapshot=True)),
        spare.send(0.5, change(0.5, 2, bid=100)),
    ]
    inbox = take(path, [*messages, active.send(1, change(1, 2))])
    assert [row["bid"] for row in query(path, "FROM quotes WHERE reason IS NULL")] == [99.99] * 2
    assert [answer.snapshots for answer in inbox.answers().values()] == [[], []]
    inbox = take(path, [active.send(2, closing=True), spare.send(2.5, change(2.5, 9))])
    assert {run: answer.snapshots for run, answer in inbox.answers().items()} == {
        "a": [],
        "b": ["X"],
    }


def random_messages(seed):
    rng, messages, numbers = random.Random(seed), [], dict.fromkeys("jk", 0)
    collectors, asleep = {name: Collector(name, name) for name in "ab"}, {}
    for step in range(250):
        second, name, luck = step / 4, rng.choice("aaabbjjk"), rng.random()
        if asleep.get(name, -1) > second:
            continue
        asleep[name] = second + 6 * (rng.random() < 0.06)
        symbol = rng.choice("XYZ"[: 1 + step // 60])
        tick = rng.choice([quote(second, 100, symbol)] * 3 + [trade(second, symbol)])
        tick = tick | {"symbol": ""} if rng.random() < 0.03 else tick
        if name in numbers:
            numbers[name] = max(numbers[name] + rng.choice([1] * 12 + [0, 3, -2]), 0)
            beat = {"heartbeat": tick["time"], "source": name}
            value = beat if luck < 0.1 else tick | {"source": name, "source_seq": numbers[name]}
            messages += [as_json(value, tick["time"] + 1000)] * rng.choice([1, 1, 1, 2])
        elif luck < 0.03:
            collectors[name] = Collector(name, f"{step}")
        elif luck < 0.2:
            notes = rng.choice([{"gap": [symbol]}, {"closing": True}, None, None])
            own = collectors[name]
            messages.append(own.send(second, **notes) if notes else own.beat(second, symbol))
        else:
            messages.append(collectors[name].send(second, tick))
    return messages


@pytest.mark.parametrize("seed", (1, 2))
def test_neither_grouping_nor_a_restart_nor_the_wall_clock_changes_a_row(
    tmp_path, monkeypatch, seed
):
    def outcome(store):
        views = ("quotes", "trades", "gaps", "samples", "rejected_messages")
        rows = [
            query(store, f"SELECT COLUMNS(lambda c: c != 'snapshot') FROM {v} ORDER BY ALL")
            for v in views
        ]
        ledger = read_head(store).ledger()
        return rows, ledger.inbox, ledger.sources, ledger.clocks()

    messages = random_messages(seed)
    take(tmp_path / "together", messages)
    monkeypatch.setattr("streamguard.guard.ingress.time_ns", lambda: START - 1000 * S)
    take(tmp_path / "apart", *([message] for message in messages[:100]))
    take(tmp_path / "apart", *([message] for message in messages[100:]))
    assert outcome(tmp_path / "together") == outcome(tmp_path / "apart")
    assert query(tmp_path / "apart", "FROM quotes WHERE reason = 'standby'")
