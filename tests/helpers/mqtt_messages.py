"""MQTT messages, and their way through the journal."""

import json

import pyarrow as pa
from support import START, S, quote, steady, table

import streamguard as sg
from streamguard.store import journal
from streamguard.ticks import messages as wire
from streamguard.ticks.messages import Header, Message

NOW = START + 1000 * S


def as_json(value, arrival=NOW, state=wire.TIMELY):
    return Message(arrival, "ticks/a", json.dumps(value).encode(), state=state)


def as_arrow(ticks, opener=pa.ipc.new_stream):
    sink = pa.BufferOutputStream()
    with opener(sink, ticks.schema) as writer:
        writer.write_table(ticks)
    return Message(NOW, "ticks/a", sink.getvalue().to_pybytes())


def published(first, count, oldest=1, run="a", **more):
    ticks = table(steady(first, first + count, step=1)) if count else pa.table({})
    return Message(
        NOW, "ticks/a", wire.encode(ticks, Header("feed", run, first, count, oldest, **more))
    )


def journalled(path, groups):
    sg.Guard(path).close()
    log = journal.Journal(path, 0)
    for second in range(groups):
        log.append([as_json(quote(second, 100))])
    log.close()
    [file] = (path / "journal").iterdir()
    return file
