"""Durable ingest through mosquitto, against a subscriber that only appends and fsyncs."""

import json
import signal
import subprocess
import sys
import threading
import time

import duckdb
import numpy as np
import pyarrow as pa
from servers import Mosquitto, Running
from support import write_spec

import streamguard as sg
from benchmarks.ingest import START, SYMBOLS
from benchmarks.measure import report
from streamguard.sources.simulation import simulate
from streamguard.store.head import read_head
from streamguard.ticks.messages import Header, encode

BARE = """
import asyncio, os, sys, aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

async def main(port, left, path):
    window = Properties(PacketTypes.CONNECT)
    window.ReceiveMaximum = 4096
    client = aiomqtt.Client("127.0.0.1", port, protocol=aiomqtt.ProtocolVersion.V5, properties=window)
    client._client.manual_ack_set(True)
    with open(path, "wb") as file:
        async with client:
            await client.subscribe("ticks/#", 1)
            print("listening", flush=True)
            written = []
            async for message in client.messages:
                file.write(message.payload)
                written.append(message.mid)
                if len(client.messages) == 0:
                    file.flush()
                    os.fsync(file.fileno())
                    for packet_id in written:
                        client._client.ack(packet_id, 1)
                    left, written = left - len(written), []
                    if left == 0:
                        return print("done", flush=True)

asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
"""


def arrow_batches(count):
    ticks = simulate(SYMBOLS, START, count, 20_000)
    ticks = ticks.set_column(1, "symbol", ticks["symbol"].cast(pa.string()))
    return [
        encode(ticks.slice(first, 1000), Header("feed", "a", first + 1, 1000, 1))
        for first in range(0, count, 1000)
    ]


def json_ticks(count):
    ticks = simulate(SYMBOLS, START, count, 20_000)
    rows = ticks.set_column(0, "time", ticks["time"].cast(pa.int64())).to_pylist()
    return [
        json.dumps(
            {k: v for k, v in row.items() if v is not None} | {"source": "feed", "source_seq": n}
        )
        for n, row in enumerate(rows)
    ]


def seconds_to_drain(broker, subscriber, payloads, wait):
    """The broker is filled while the subscriber is paused, so that the sender does not set the pace."""
    subscriber.send_signal(signal.SIGSTOP)
    client = broker.client()
    for start in range(0, len(payloads), 5000):
        sent = [
            client.publish("ticks/feed", payload, qos=1)
            for payload in payloads[start : start + 5000]
        ]
        sent[-1].wait_for_publish()
    client.disconnect()
    start = time.perf_counter()
    subscriber.send_signal(signal.SIGCONT)
    wait()
    return time.perf_counter() - start


def throughput(folder, name, payloads, ticks):
    broker = Mosquitto(folder).start()
    command = [sys.executable, "-c", BARE, str(broker.port), str(len(payloads)), folder / "bare"]
    guard = None
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as bare:
            bare.stdout.readline()
            floor = seconds_to_drain(broker, bare, payloads, bare.stdout.readline)
        guard = Running(folder / name, broker.url, "--commit-every", "1s").ready()
        seconds_to_drain(broker, guard.process, payloads, lambda: guard.until_ticks(ticks))
    finally:
        for server in filter(None, (guard, broker)):
            server.kill()
    # The pace between full commits, since the last one waits out its second with nothing to do.
    commits = "SELECT epoch_ns(committed_at) / 1e9, ticks FROM snapshots WHERE ticks > 0 ORDER BY snapshot"
    times, counts = (column.to_numpy() for column in sg.open(folder / name).sql(commits).columns)
    last = np.flatnonzero(counts < ticks)[-1]
    ours = (counts[last] - counts[0]) / (times[last] - times[0])
    detail = f"{ours:,.0f} ticks/s committed; bare {ticks / floor:,.0f}"
    report(name, 100 * ours * floor / ticks, "% of bare", at_least=70, detail=detail)


def latency(folder, seconds=12, per_second=50_000):
    store, fired, seen = folder / "latency", folder / "fired", []
    tables = sg.Spec.default().to_dict() | {"walk_forward": {"every": "2s", "embargo": "0s"}}
    tables["label"]["horizon"], tables["features"] = (
        "1s",
        {"m": {"kind": "momentum", "window": "1s"}},
    )
    record = f"{sys.executable} -S -c 'import time; print(time.time_ns())' >> {fired}"
    options = ["--spec", write_spec(folder / "spec.toml", tables), "--on-retrain", record]
    broker = Mosquitto(folder).start()
    guard = Running(store, broker.url, *options, "--commit-every", "1s").ready()
    ticks, step = simulate(SYMBOLS, START, seconds * per_second, 1).drop_columns("time"), 500

    def collect():
        with sg.Publisher(broker.url, "feed") as publisher:
            began = time.monotonic()
            for start in range(0, len(ticks), step):
                time.sleep(max(began + start / per_second - time.monotonic(), 0))
                publisher.send(ticks.slice(start, step))

    try:
        (collector := threading.Thread(target=collect)).start()
        while not seen or seen[-1][1] < len(ticks):
            with duckdb.connect(store / "catalog.duckdb", read_only=True) as reader:
                counts = "SELECT (SELECT count(*) FROM quotes) + (SELECT count(*) FROM trades)"
                [(visible,)] = reader.sql(counts).fetchall()
            seen.append((time.time_ns(), visible))
            time.sleep(0.05)
        collector.join()
        guard.until(lambda: len(fired.read_text().split()) == read_head(store).commit.folds)
    finally:
        guard.kill()
        broker.kill()
    opened, (polled_at, visible) = sg.open(store), np.array(seen).T
    stamps = "SELECT epoch_ns(time), source_seq FROM quotes"
    stamped_at, numbers = (column.to_numpy() for column in opened.sql(stamps).columns)
    delays = (polled_at[np.searchsorted(visible, numbers)] - stamped_at) / 1e9
    report(
        "at 50,000 ticks/s: 99% visible to SQL within", np.quantile(delays, 0.99), "s", at_most=2
    )
    commits = (
        "SELECT epoch_ns(committed_at) FROM folds JOIN snapshots USING (snapshot) ORDER BY fold"
    )
    delays = (np.loadtxt(fired, np.int64) - opened.sql(commits).column(0).to_numpy()) / 1e9
    report("  slowest trigger after its commit", delays.max(), "s", at_most=1)


def book_calls(folder, calls=20_000):
    """CPU time of the whole collector, which includes making and sending the messages."""
    broker = Mosquitto(folder).start()
    try:
        for name, form in (("floats", float), ("text", "{:.2f}".format)):
            bids, asks = (
                [[form(58_000 + sign * n / 10), form(n / 4)] for n in range(1, 21)]
                for sign in (-1, 1)
            )
            with sg.Publisher(broker.url, "feed", patience=0) as publisher:
                publisher.outbox.wait_until(lambda: publisher.outbox.connected, 10)
                caller, whole = time.thread_time(), time.process_time()
                for update in range(calls):
                    publisher.book("BTCUSDT", bids, asks, last_update=update)
                caller = time.thread_time() - caller
                publisher.flush()
                publisher.outbox.wait_for_broker()
                whole = time.process_time() - whole
            detail = f"{1e6 * caller / calls:.1f} in the caller's thread"
            report(
                f"publisher.book, 20 levels a side as {name}",
                1e6 * whole / calls,
                "µs",
                at_most=20,
                detail=detail,
            )
    finally:
        broker.kill()


def main(folder):
    book_calls(folder)
    throughput(folder, "Arrow batches of 1,000", arrow_batches(16_000_000), 16_000_000)
    throughput(folder, "JSON, one tick each", json_ticks(140_000), 140_000)
    latency(folder)
