"""Each file of a small store is in turn deleted, cut and bit-flipped.

Each time, what is read is right or an error, the store takes more ticks, and the advice of any
error leads to a store that verifies.
"""

import logging
import re
import shlex
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from book_messages import message
from mqtt_messages import as_json
from support import SPEC, START, S, query, quote, steady, table
from typer.testing import CliRunner

import streamguard as sg
from streamguard.cli.main import app
from streamguard.store import cleanup
from streamguard.store.journal import Journal

READS = ("quotes", "samples", "folds", "gaps", "adjustments", "open_labels", "training_set()")


def make(store):
    features = {"own": "mid / ago(mid, '2s')", "other": "of('B', mid)"}
    hours = {"timezone": "UTC", "open": "12:00", "close": "20:00"}
    spec = sg.Spec.from_dict(SPEC | {"features": features, "hours": hours})
    with sg.Guard(store, spec) as guard:
        guard.push([{"time": START + 20 * S, "symbol": "B", "factor": 1.0001}])
        guard.push([message(t, [(100, 1)], [(100.1, 1)], True, "C") for t in range(80)])
        guard.push(table(steady(0, 45, "A") + steady(0, 40, "B")))
        guard.commit()
        guard.push(table(steady(45, 80, "A") + steady(48, 70, "B")))
    sg.open(store).retrains("model")
    sg.Guard(store).close()  # It deletes what no snapshot needs.
    journal = Journal(store, 0)
    for second in (80, 81):
        journal.append([as_json(quote(second, 100, "A"))])
    journal.close()


def damage(file, way):
    contents = bytearray(file.read_bytes())
    file.unlink()
    if way != "deleted":
        contents[len(contents) // 2] ^= 4
        file.write_bytes(contents if way == "flipped" else contents[: len(contents) // 2])


def read(store, name):
    return query(store, f"FROM {name} ORDER BY ALL")


def outcome(store, expected):
    advice = []
    for name in READS:
        try:
            assert read(store, name) == expected[name], f"{name} is wrong, and passed as good"
        except sg.DamagedStore as error:
            advice.append(str(error))
    with sg.Guard(store) as guard:
        guard.push(table(steady(82, 90, "A") + steady(70, 90, "B")))
    if not (faults := sg.verify(store, replay=True).faults):
        return "right, once a writer has opened it" if advice else "right"
    words = shlex.split(re.search(r"streamguard ((?:rebuild|repair) .*)", faults[0])[1])
    new = store.with_name("new")
    done = CliRunner().invoke(app, [str(new) if word == "NEW_STORE" else word for word in words])
    assert done.exit_code == 0, done.exception
    assert sg.verify(new if "NEW_STORE" in words else store, replay=True).faults == []
    return f"cured by {words[0]}"


def main(folder):
    make(whole := folder / "whole")
    expected = {name: read(whole, name) for name in READS}
    files = [path for path in sorted(whole.rglob("*")) if path.is_file()]
    outcomes = Counter()
    for file in files:
        for way in ("deleted", "cut", "flipped")[: 3 if file.stat().st_size else 1]:
            store = shutil.copytree(whole, folder / "case" / "store", symlinks=True)
            damage(store / file.relative_to(whole), way)
            try:
                outcomes[outcome(store, expected)] += 1
            except Exception as error:
                outcomes["FAILED"] += 1
                print(f"{file.relative_to(whole)}, {way}: {error!r}"[:400], flush=True)
            shutil.rmtree(store.parent)
    print(f"{len(files)} files: {dict(outcomes)}")
    return outcomes["FAILED"]


if __name__ == "__main__":
    cleanup.GRACE_SECONDS = 0
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(1 if main(Path(scratch)) else 0)
