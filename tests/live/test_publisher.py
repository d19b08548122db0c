"""Books, message sizes and clocks in the Publisher, and the collectors that the docs ship."""

import asyncio
import gzip
import json
import runpy
import subprocess
import sys
import time
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from mqtt_messages import change
from servers import InProcess, Mosquitto
from support import ROOT, SPEC, START, S, eventually, need_data, query, samples, steady, table
from websockets.asyncio.server import serve

import streamguard as sg
from streamguard.live.broker import Broker
from streamguard.live.publish_files import publish
from streamguard.live.tick_rows import book_row
from streamguard.sources.tick_file import find_files

DEPTH = SPEC | {"features": SPEC["features"] | {"lean": {"kind": "depth_imbalance", "levels": 5}}}


def collector(name):
    return SimpleNamespace(**runpy.run_path(ROOT / "docs" / "collectors" / f"{name}.py"))


def capture(market, lines=None):
    file = need_data("binance-ws", market, "btcusdt_20240808.gz")
    parts = (
        line.partition(" ")
        for line in gzip.decompress(file.read_bytes()).decode().splitlines()[:lines]
    )
    return file, [(int(stamp), text) for stamp, _, text in parts]


def test_the_futures_capture_gives_the_samples_of_ingest(path, tmp_path, broker, started):
    (file, lines), binance = capture("usdm"), collector("binance")
    sg.ingest(tmp_path / "files", [file], sg.Spec.from_dict(DEPTH))
    guard = started(InProcess(path, broker.url, DEPTH)).ready()
    with sg.Publisher(broker.url, "feed") as publisher:
        for stamp, text in lines:
            message = json.loads(text)
            binance.publish(publisher, {"s": "BTCUSDT"} | message.get("data", message), stamp)
    guard.stop()
    found = samples(path)
    assert found == samples(tmp_path / "files") and len(found) > 300
    assert all(row["lean"] is not None for row in found)


@pytest.mark.parametrize("market", ["usdm", "spot"])
async def test_the_binance_collector_follows_a_capture_played_on_loopback(
    path, tmp_path, broker, started, market
):
    _, lines = capture(market, 3000)
    [snapshot] = [text for _, text in lines if '"stream"' not in text]
    (tmp_path / "part.txt").write_text("".join(f"{stamp} {text}\n" for stamp, text in lines))
    sg.ingest(tmp_path / "files", [tmp_path / "part.txt"], sg.Spec.from_dict(DEPTH))
    guard, asked, played = started(InProcess(path, broker.url, DEPTH)).ready(), [], asyncio.Event()

    def answer(connection, request):
        asked.append(request.path)
        return connection.respond(200, snapshot) if request.path.startswith("/depth") else None

    async def play(socket):
        for _, text in lines:
            if text == snapshot:
                await asyncio.to_thread(guard.until, lambda: len(asked) == 2)
                await asyncio.to_thread(guard.until, lambda: not guard.service.ingress.broken_books)
            else:
                await socket.send(text)
        await (await socket.ping())
        await socket.close()
        played.set()

    async with serve(play, "127.0.0.1", 0, process_request=answer) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        urls = (f"ws://{address}/stream", f"http://{address}/depth")
        task = asyncio.create_task(
            collector("binance").collect(broker.url, "b", ["BTCUSDT"], *urls)
        )
        await asyncio.wait_for(played.wait(), 60)
        await asyncio.sleep(0.2)
        task.cancel()
        await asyncio.wait([task])
    guard.stop()
    assert asked[0].startswith("/stream?streams=btcusdt@bookTicker/btcusdt@trade/")
    assert asked[1] == "/depth?symbol=BTCUSDT&limit=1000"
    for rows in (
        "SELECT price, size, side, event_time FROM trades ORDER BY seq",
        "SELECT bid, ask, bid_prices, ask_sizes FROM quotes ORDER BY seq DESC LIMIT 1500",
    ):
        assert query(path, rows) == query(tmp_path / "files", rows) != []


async def test_the_ccxt_collector_with_a_stand_in_for_an_exchange(path, broker, started):
    def book(bid):
        return {"bids": [[bid, 1.0, 7]] * 1, "asks": [[101.0, 2.0, 3]], "timestamp": None}

    trades = [[{"price": 100.5, "amount": 2.0, "side": "buy", "timestamp": START // 10**6}]]
    books = [book(100.0), ConnectionError(), book(100.1)]

    async def watch(items):
        await asyncio.sleep(0 if items else 600)
        if isinstance(item := items.pop(0), Exception):
            raise item
        return item

    exchange = SimpleNamespace(
        watch_order_book=lambda _: watch(books), watch_trades=lambda _: watch(trades)
    )
    guard = started(InProcess(path, broker.url)).ready()
    async with sg.Publisher(broker.url, "feed") as publisher:
        collecting = collector("ccxt_pro").collect(publisher, exchange, ["A/B"], ConnectionError)
        task = asyncio.create_task(collecting)
        await asyncio.to_thread(guard.until_ticks, 3)
        task.cancel()
    guard.stop()
    assert [row["bid_prices"] for row in query(path, "FROM quotes ORDER BY seq")] == [
        [100],
        [100.1],
    ]
    assert query(path, "SELECT side, event_time FROM trades") == [{"side": 1, "event_time": START}]
    assert len(query(path, "FROM gaps")) == 1


def test_a_book_is_checked_and_copied_when_it_is_given():
    for side in (
        [["1.5", "2"]],
        np.array([[1.5, 2]]),
        [(Decimal("1.5"), 2, 9)],
        zip([1.5], [2], strict=True),
    ):
        assert book_row(side, []).bids == [(1.5, 2.0)]
    for side in (
        [[0, 1]],
        [[1, -1]],
        [[1, float("nan")]],
        [[1]],
        [1, 2],
        ["12"],
        None,
        [[1, None]],
    ):
        with pytest.raises(sg.InputError, match="each side of a book"):
            book_row([], side)


def test_a_lost_change_is_a_gap_marks_rows_fails_health_and_asks_for_a_snapshot(
    path, broker, started
):
    spec = {
        "sampling": {"every": "1s"},
        "label": {"horizon": "4s"},
        "features": {"s": {"kind": "spread"}},
    }
    guard, asked = started(InProcess(path, broker.url, spec)).ready(), []
    heard, health = broker.listen("streamguard/features/X"), guard.service.health
    with sg.Publisher(broker.url, "feed", heartbeat=0.1, on_snapshot_needed=asked.append) as feed:
        for second, update in ((0.5, 1), (1.5, 2), (2.5, 4)):
            feed.book(**change(second, update, snapshot=update == 1))
        feed.heartbeat(START + 3 * S)
        guard.until(
            lambda: asked and "X needs a snapshot" in health.problems.get("book_broken", "")
        )
        feed.book(**change(4.25, 9, snapshot=True))
        feed.book(**change(5.5, 10))
        guard.until(lambda: not health.problems and sum(map(len, heard)) == 5)
    guard.stop()
    marks = [(row["quote_age_seconds"], row["in_gap"]) for rows in heard for row in rows]
    assert marks == [(0.5, False), (0.5, True), (1.5, True), (2.5, True), (0.75, False)]
    assert asked == ["X"] and len(query(path, "FROM gaps")) == 1


def test_everything_fits_a_broker_that_takes_128_kb(path, tmp_path, started):
    settings = "allow_anonymous true\nmax_queued_messages 0\nmax_packet_size 128000\n"
    broker = started(Mosquitto(tmp_path, settings).start())
    guard = started(InProcess(path, broker.url)).ready()
    names = [f"{n:0120}" for n in range(1100)]
    pq.write_table(
        table([steady(0, 1, name)[0] for name in names] + steady(0, 3000)), tmp_path / "f"
    )
    assert (
        publish(find_files([tmp_path / "f"], sg.TickReader()), Broker.at(broker.url)).in_store
        == 7100
    )
    bids, asks = ([[100 + sign * n / 100, 1] for n in range(1, 101)] for sign in (-1, 1))
    with sg.Publisher(broker.url, "feed") as publisher:
        for name in names:
            publisher.book(name, bids, asks, True, time=START + 3000 * S)
        publisher.heartbeat(START + 3001 * S)
        guard.until(lambda: guard.service.ingress.ledger.symbols[names[-1]].heartbeat)
        publisher.gap()
        assert publisher.flush()
    guard.stop()
    assert sg.open(path).status()["ticks"] == 8200 and guard.service.reconnections == 0


def test_a_clock_that_steps_back_makes_a_gap(path, broker, started, monkeypatch):
    wall = [START]
    fake = SimpleNamespace(time_ns=lambda: wall[0], monotonic=time.monotonic, sleep=time.sleep)
    monkeypatch.setattr("streamguard.live.publisher.clock", fake)
    guard = started(InProcess(path, broker.url)).ready()
    with sg.Publisher(broker.url, "feed") as publisher:
        for step in range(200):
            wall[0] = START + step * S // 10 - 3 * S * (step > 100)
            publisher.quote("X", 100, 100.01)
    guard.stop()
    assert query(path, "SELECT min(start_time) a, max(end_time) b FROM gaps") == [
        {"a": START + 10 * S, "b": START + 10 * S + S // 10}
    ]


def test_adjustments_pass_through_send_and_publish(path, tmp_path, broker, started):
    guard = started(InProcess(path, broker.url)).ready()
    splits = [{"time": START + n * S, "symbol": "X", "factor": 1.0001} for n in (5, 50)]
    pq.write_table(table([*steady(0, 10), splits[0]]), tmp_path / "f")
    publish(find_files([tmp_path / "f"], sg.TickReader()), Broker.at(broker.url))
    with sg.Publisher(broker.url, "actions", heartbeat=0.05) as publisher:
        publisher.send(splits[1:])
        publisher.quote("Y", 1, 1)
        guard.until(
            lambda: (
                guard.service.ingress.ledger.clocks().get("Y", 0)
                > (guard.service.ingress.ledger.clock_of("Y") or 0)
            )
        )
    guard.stop()
    assert query(path, "SELECT time, symbol, factor FROM adjustments ORDER BY time") == splits
    assert sg.open(path).status()["symbols"]["X"]["heartbeat"] is None


def test_send_takes_a_reader(path, broker, started):
    guard = started(InProcess(path, broker.url)).ready()
    reader = sg.TickReader(symbol="X", columns={"time": "at"}, time_unit="ms")
    with sg.Publisher(broker.url, "feed") as publisher:
        publisher.send({"at": [START // 10**6], "bid": [1.0], "ask": [2.0]}, reader)
    guard.stop()
    assert query(path, "SELECT symbol, time FROM quotes") == [{"symbol": "X", "time": START}]


def test_no_call_that_must_not_block_imports_anything(broker):
    program = f"""
import sys, time, streamguard as sg
with sg.Publisher({broker.url!r}, "feed", patience=0) as feed:
    feed.outbox.wait_until(lambda: feed.outbox.connected, 30)
    before = set(sys.modules)
    feed.quote("X", 1, 2, last_update=1), feed.trade("X", 1, 2, "buy"), feed.book("X", [[1, 2]], [])
    feed.value("rate", 1, known_at="2024-05-01T00:00:00Z"), feed.gap(), feed.flush()
    feed.outbox.wait_for_broker()
    print(sorted(set(sys.modules) - before))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_real_spare_takes_over_from_a_collector_that_closes(path, broker, started):
    guard = started(InProcess(path, broker.url)).ready()
    with sg.Publisher(broker.url, "spare") as spare:
        with sg.Publisher(broker.url, "first") as first:
            for publisher in (first, spare):
                publisher.send(steady(0, 10))
                assert publisher.flush()
        collectors = guard.service.ingress.ledger.inbox.collectors
        eventually(lambda: collectors["spare"].active or collectors["first"].yielded)
        spare.send(steady(10, 20))
    guard.stop()
    assert sg.open(path).status()["symbols"]["X"]["ignored"] == {"standby": 20}
    assert [gap["end_time"] for gap in query(path, "FROM gaps")] == [START + 10 * S]
