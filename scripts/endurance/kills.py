"""Kills the guard and the broker at random under load, then checks that nothing was lost."""

import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from servers import Mosquitto, Running
from support import SPEC, START, write_spec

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

    def collect():
        with sg.Publisher(broker.url, "feed", patience=120) as publisher:
            while sent[0] < len(ticks) and not enough.wait(STEP / TICKS_PER_SECOND):
                publisher.send(ticks.slice(sent[0], STEP))
                sent[0] += STEP

    (collector := threading.Thread(target=collect)).start()
    try:
        for _ in range(kills):
            time.sleep(rng.uniform(0, 1))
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
        guard.until_ticks(sent[0]).until(
            lambda: str(opened.status()["folds"]) in delivered.read_text().split()
        ).stop()
    finally:
        enough.set()
        guard.kill()
        broker.kill()
        (folder / "end").touch()
        reader.wait()
    assert reader.returncode == 0

    with sg.Guard(folder / "unbroken", sg.Spec.from_dict(tables)) as unbroken:
        unbroken.push(ticks.slice(0, sent[0]))
    for rows in (
        "samples ORDER BY t0, symbol",
        "(SELECT symbol, seq, time, bid FROM quotes) ORDER BY ALL",
    ):
        assert opened.sql(f"FROM {rows}") == sg.open(folder / "unbroken").sql(f"FROM {rows}")
    status, folds = opened.status(), [int(fold) for fold in delivered.read_text().split()]
    assert status["ticks"] == sent[0]
    assert list(dict.fromkeys(folds)) == list(range(1, status["folds"] + 1))
    assert sg.verify(store, replay=True).faults == []
    print(
        f"{kills} kills: {sent[0]:,} ticks once each, the {status['samples']:,} samples of an unbroken run, "
        f"{status['folds']} folds delivered ({len(folds) - status['folds']} repeated), and verify --replay passed"
    )


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 200)
