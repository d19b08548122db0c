"""No message stops the guard or its next start, whatever it raises or expands to."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from mqtt_messages import NOW, Collector, as_arrow, as_json, take
from support import ROOT, START, query, quote, steady, table

import streamguard as sg
from streamguard.guard import replay
from streamguard.guard.inbox import Inbox
from streamguard.guard.recorder import Recorder
from streamguard.store import journal
from streamguard.ticks import messages as wire
from streamguard.ticks.messages import Message

WORD, ROWS = "x" * 100_000, 5_000


def with_column(name, column):
    rows = len(column)
    ones = np.ones(rows)
    return pa.table(
        {
            "time": np.full(rows, START),
            "symbol": ["X"] * rows,
            "bid": ones,
            "ask": ones,
            name: column,
        }
    )


def repeated(word):
    return pa.DictionaryArray.from_arrays(np.zeros(ROWS, np.int8), word)


def shared_view():
    one = pa.array([WORD], pa.string_view())
    views = pa.py_buffer(one.buffers()[1].to_pybytes() * ROWS)
    return pa.Array.from_buffers(pa.string_view(), ROWS, [None, views, one.buffers()[2]])


def zeros(opener, compression):
    column = pa.chunked_array([np.zeros(400_000)] * 50)
    return as_arrow(pa.table({"bid": column}), opener, compression)


def long_text(opener):
    size = 140 << 20
    text = pa.StringArray.from_buffers(
        1, pa.py_buffer(np.array([0, size], np.int32)), pa.py_buffer(bytes(size))
    )
    return as_arrow(with_column("symbol", text), opener, "lz4")


BOMBS = {
    "compressed rows": lambda: zeros(pa.ipc.new_stream, "zstd"),
    "compressed file": lambda: zeros(pa.ipc.new_file, "lz4"),
    "compressed text": lambda: long_text(pa.ipc.new_stream),
    "rows of nulls": lambda: as_arrow(pa.table({"bid": pa.nulls(10**8)})),
    "levels of nulls": lambda: as_arrow(
        with_column("bids", pa.ListArray.from_arrays([0, 10**8], pa.nulls(10**8)))
    ),
    "one word for all": lambda: as_arrow(with_column("symbol", repeated([WORD]))),
    "one book for all": lambda: as_arrow(with_column("bids", repeated([[[1.0, 1.0]] * 9999]))),
    "one view for all": lambda: as_arrow(with_column("symbol", shared_view())),
    "one run for all": lambda: as_arrow(
        with_column("symbol", pa.RunEndEncodedArray.from_arrays([ROWS], [WORD]))
    ),
    "empty objects": lambda: Message(NOW, "t", b"[" + b"{}," * 600_000 + b"{}]"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_message_that_stands_for_gigabytes_is_refused_unread(name):
    message, before = BOMBS[name](), pa.default_memory_pool().total_bytes_allocated()
    with pytest.raises(sg.InputError, match=r"limit|of the type"):
        wire.decode(message)
    assert pa.default_memory_pool().total_bytes_allocated() - before < 5 << 20


def test_the_usual_writers_of_arrow_are_still_read(path):
    def part(number):
        return table(steady(5 * number, 5 * number + 5))

    frame = pd.DataFrame(part(3).to_pydict()).astype({"symbol": "category"})
    frame[[f"spare {n}" for n in range(60)]] = 1.0
    coded = pl.from_arrow(part(2)).with_columns(pl.col("symbol").cast(pl.Categorical))
    payloads = [
        pl.from_arrow(part(0)).write_ipc(None, compression="zstd").getvalue(),
        pl.from_arrow(part(1)).write_ipc_stream(None, compression="lz4").getvalue(),
        coded.write_ipc(None).getvalue(),
        as_arrow(pa.table(frame), pa.ipc.new_file, "zstd").payload,
    ]
    take(path, [Message(NOW, "t", payload) for payload in payloads])
    assert query(path, "SELECT reason FROM rejected_messages") == []
    assert sg.open(path).status()["ticks"] == 40


def test_a_null_in_a_dictionary_and_a_flood_of_holes_are_set_aside(path):
    null = as_arrow(with_column("symbol", pa.DictionaryArray.from_arrays([0, 1], ["X", None])))
    holes = [quote(1, 100, f"S{n}", source="s", source_seq=2 * n) for n in range(800)]
    take(path, [null, as_json(holes), as_json(quote(2, 100))])
    assert len(query(path, "FROM rejected_messages")) == 2 and sg.open(path).status()["ticks"] == 1


@pytest.mark.parametrize("where", ["decoding", "reading", "the engine"])
@pytest.mark.parametrize("restarted", [False, True])
def test_any_exception_costs_only_the_message_that_raised_it(path, monkeypatch, where, restarted):
    owner, name = {
        "decoding": (wire, "decode"),
        "reading": (sg.TickReader, "read"),
        "the engine": (Recorder, "record"),
    }[where]
    sound = getattr(owner, name)

    def faulty(*arguments):
        if "POISON" in str(arguments):
            raise ZeroDivisionError("planted")
        return sound(*arguments)

    monkeypatch.setattr(owner, name, faulty)
    feed = Collector("a")
    groups = [[feed.send(0, quote(0, 100))], [feed.send(1, quote(1, 100))]]
    groups[1] += [feed.send(2, quote(2, 100, "POISON")), feed.send(3, quote(3, 100))]
    with sg.Guard(path) as guard:
        inbox, log = Inbox(guard._ingress), journal.Journal(path, 0)
        for group in groups:
            number = log.append(group)
            inbox = inbox if restarted else replay.take(inbox, number, group)
        log.close()
    sg.Guard(path).close()
    assert [row["source_seq"] for row in query(path, "FROM quotes ORDER BY seq")] == [1, 2, 4]
    assert [gap["lost"] for gap in query(path, "FROM gaps")] == [1]
    [row] = query(path, "FROM rejected_messages")
    assert "planted" in row["reason"]


def test_mutated_messages_under_a_memory_cap(tmp_path):
    script = ROOT / "scripts" / "endurance" / "fuzz.py"
    environment = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests' / 'helpers'}"}
    done = subprocess.run(
        [sys.executable, script, "400"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "survived" in done.stdout, done.stderr
