"""Kills the guard and the broker at random under load, then checks that nothing was lost.

Meanwhile two collectors send the same ticks and are replaced in turn, and bad messages come.
"""

import random
import subprocess
import sys
import tempfile
import threading
import time
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
from mqtt_messages import as_arrow
from servers import Mosquitto, Running
from support import SPEC, START, assert_close, query, write_spec

import streamguard as sg
from streamguard.sources.simulation import simulate

TICKS_PER_SECOND, STEP = 5_000, 100
# Stock DuckDB, which knows from the latest commit how many rows it should find.
READER = """
import duckdb, os, sys, time
polls = 0
while not os.path.exists(sys.argv[2]):
    with duckdb.connect(sys.argv[1], read_only=True) as reader:
        [(found, expected)] = reader.sql('''
            SELECT [(SELECT count(bid) FROM quotes) + (SELECT count(price) FROM trades),
                    (SELECT count(t0) FROM samples), (SELECT count(*) FROM folds)],
                   (SELECT [ticks, samples, folds] FROM snapshots ORDER BY snapshot DESC LIMIT 1)
        ''').fetchall()
    assert found == expected, f"half a snapshot: {found} against {expected}"
    polls += 1
    time.sleep(0.5)
print(f"a reader polled {polls:,} times, and saw no error and no half snapshot")
"""

BAD = [
    as_arrow(
        pa.table(
            {
                "time": [START],
                "symbol": pa.DictionaryArray.from_arrays([1], ["A", None]),
                "bid": [1],
                "ask": [2],
            }
        )
    ).payload,
    as_arrow(
        pa.table({"bid": pa.chunked_array([np.zeros(10**6)] * 100)}), compression="zstd"
    ).payload,
    b'{"symbol": "A", "bid": ',
]


def switch(publisher, rng):
    """End a collector once the guard has its ticks: by closing, or as silently as a kill would."""
    assert publisher.flush()
    if rng.random() < 0.5:
        publisher.outbox.probe = lambda *_: None
    assert publisher.close() == 0


def check(store, folder, ticks, sent, tables):
    """Returns how many ticks no collector's copy counted for, and how many takeovers there were."""
    both = "SELECT symbol, seq, source, source_seq, reason, epoch_ns(event_time) - $start AS number FROM "
    stored = f"({both} quotes UNION ALL {both} trades)".replace("$start", str(START))
    counts = query(
        store,
        f"SELECT source, count(*) AS n, count(DISTINCT number) AS once FROM {stored} GROUP BY 1",
    )
    assert {row["source"]: (row["n"], row["once"]) for row in counts} == {
        name: (n, n) for name, n in sent.items()
    }
    counted = store.sql(
        f"SELECT number, source FROM {stored} WHERE reason IS DISTINCT FROM 'standby' ORDER BY number"
    )
    numbers = counted["number"].to_numpy()
    assert (np.diff(numbers) > 0).all(), "a tick has counted twice"
    # Each tick that did not count lies in a gap, and each gap is where the collector changed.
    gaps = query(store, "FROM gaps")
    times, symbols = ticks["time"].cast("int64").to_numpy(), np.array(ticks["symbol"].to_pylist())
    missed = np.setdiff1d(np.arange(numbers[-1] + 1), numbers)
    covered = np.zeros(len(missed), bool)
    changes = store.sql(
        "SELECT symbol, time FROM quotes WHERE reason IS DISTINCT FROM 'standby' QUALIFY source != lag(source) OVER (PARTITION BY symbol ORDER BY seq)"
    )
    for gap in gaps:
        covered |= (
            (symbols[missed] == gap["symbol"])
            & (gap["start_time"] <= times[missed])
            & (times[missed] <= gap["end_time"])
        )
    assert covered.all(), "a tick is missing outside the gaps"
    assert len(changes) <= len(gaps) <= 3 * len(changes), "a gap has no takeover, or the reverse"

    with sg.Guard(folder / "unbroken", sg.Spec.from_dict(tables)) as unbroken:
        unbroken.push(ticks.slice(0, numbers[-1] + 1))
    # Away from the gaps, the samples are those of a run with one collector and no kill.
    far = " AND ".join(
        ["true"]
        + [
            f"epoch_ns(t0) NOT BETWEEN {g['start_time'] - 10**10} AND {g['end_time'] + 10**10}"
            for g in gaps
        ]
    )
    rows = f"FROM samples WHERE {far} ORDER BY t0, symbol"
    found = query(store, rows)
    assert_close(found, query(folder / "unbroken", rows))
    return len(missed), len(changes) // len(set(symbols)), len(found)


def main(folder, kills):
    rng, store, delivered = random.Random(0), folder / "store", folder / "delivered"
    tables = SPEC | {"walk_forward": {"every": "10m", "train": "30m"}}
    options = ["--on-retrain", f"echo $STREAMGUARD_FOLD >> {delivered}"]
    broker = Mosquitto(
        folder,
        f"allow_anonymous true\npersistence true\npersistence_location {folder}/\nautosave_interval 2\n",
    ).start()
    guard = Running(
        store, broker.url, "--spec", write_spec(folder / "spec.toml", tables), *options
    ).ready()
    reader = subprocess.Popen(
        [sys.executable, "-c", READER, store / "catalog.duckdb", folder / "end"]
    )
    ticks, sent, enough = (
        simulate(list("ABCDE"), START, TICKS_PER_SECOND * 4 * kills, 50),
        [0],
        threading.Event(),
    )

    numbers = pa.array(START + np.arange(len(ticks)), pa.timestamp("ns", "UTC"))
    ticks, by_source, must_switch = (
        ticks.append_column("event_time", numbers),
        {},
        threading.Event(),
    )

    def collect():
        names = (f"feed-{number}" for number in count())
        pair = {
            name: sg.Publisher(broker.url, name, patience=120)
            for name in (next(names), next(names))
        }
        while sent[0] < len(ticks) and not enough.wait(STEP / TICKS_PER_SECOND):
            for name, publisher in pair.items():
                publisher.send(ticks.slice(sent[0], STEP))
                by_source[name] = by_source.get(name, 0) + STEP
            sent[0] += STEP
            if must_switch.is_set():
                must_switch.clear()
                switch(pair.pop(rng.choice(list(pair))), rng)
                name = next(names)
                pair[name] = sg.Publisher(broker.url, name, patience=120)
        for publisher in pair.values():
            assert publisher.flush()
        for publisher in pair.values():
            publisher.close()

    (collector := threading.Thread(target=collect)).start()
    try:
        for _ in range(kills):
            time.sleep(rng.uniform(0, 1))
            broker.send(rng.choice(BAD), topic="ticks/bad")
            if rng.random() < 0.4:
                must_switch.set()
            if rng.random() < 0.3:
                broker.kill()
                broker.start()
            else:
                assert guard.process.poll() is None, guard.log
                guard.kill()
                guard = Running(store, broker.url, *options)
                if rng.random() < 0.7:  # Otherwise the next kill may fall during recovery.
                    guard.ready()
        enough.set()
        collector.join()
        opened = sg.open(store)
        guard.until_ticks(sum(by_source.values())).until(
            lambda: str(opened.status()["folds"]) in delivered.read_text().split()
        ).stop()
    finally:
        enough.set()
        guard.kill()
        broker.kill()
        (folder / "end").touch()
        reader.wait()
    assert reader.returncode == 0

    missed, takeovers, compared = check(opened, folder, ticks, by_source, tables)
    status, folds = opened.status(), [int(fold) for fold in delivered.read_text().split()]
    assert 0 < status["rejected_messages"] <= kills
    assert list(dict.fromkeys(folds)) == list(range(1, status["folds"] + 1))
    assert sg.verify(store, replay=True).faults == []
    print(
        f"{kills} kills, {len(by_source)} collectors, {takeovers} takeovers and {status['rejected_messages']} bad messages: "
        f"{status['ticks']:,} ticks stored once each, none counted twice, {missed:,} of {sent[0]:,} within the takeovers' gaps, "
        f"the {compared:,} samples of an unbroken run away from those, "
        f"{status['folds']} folds delivered ({len(folds) - status['folds']} repeated), and verify --replay passed"
    )


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 200)
