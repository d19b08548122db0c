"""MQTT messages, and their way through the journal."""

import json

import pyarrow as pa
from support import SPEC, START, S, quote, steady, table

import streamguard as sg
from streamguard.guard.inbox import Inbox
from streamguard.store import journal
from streamguard.ticks import messages as wire
from streamguard.ticks.messages import Header, Message

NOW = START + 1000 * S


def as_json(value, arrival=NOW, state=wire.TIMELY):
    return Message(arrival, "ticks/a", json.dumps(value).encode(), state=state)


def as_arrow(ticks, opener=pa.ipc.new_stream, compression=None):
    sink = pa.BufferOutputStream()
    with opener(
        sink, ticks.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(ticks)
    return Message(NOW, "ticks/a", sink.getvalue().to_pybytes())


def published(first, count, oldest=1, run="a", **more):
    ticks = table(steady(first, first + count, step=1)) if count else pa.table({})
    return Message(
        NOW, "ticks/a", wire.encode(ticks, Header("feed", run, first, count, oldest, **more))
    )


def take(path, *groups, spec=SPEC):
    with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
        inbox = Inbox(guard._ingress)
        for group in groups:
            inbox.accept(0, group)
    return inbox


class Collector:
    """Makes a Publisher's messages, each sent at a given second."""

    def __init__(self, source, run="a"):
        self.source, self.run, self.next = source, run, 1

    def send(self, second, *ticks, **notes):
        count, time = len(ticks) or int("gap" in notes), START + round(second * S)
        header = Header(self.source, self.run, self.next, count, self.next, 0, time, **notes)
        self.next += count
        payload = wire.encode(table(ticks) if ticks else pa.table({}), header)
        return Message(time + 1000, f"ticks/{self.source}", payload)

    def beat(self, second, symbols=("X",)):
        return self.send(second, heartbeat=START + round(second * S), symbols=list(symbols))


def change(second, update=None, symbol="X", snapshot=False, bid=99.99):
    """A book message."""
    levels = {"bids": [[bid, 1.0 + second]], "asks": [[100.01, 2.0]], "snapshot": snapshot}
    return {"time": START + round(second * S), "symbol": symbol, "last_update": update} | levels


def journalled(path, groups):
    sg.Guard(path, sg.Spec.from_dict(SPEC)).close()
    log = journal.Journal(path, 0)
    for second in range(groups):
        log.append([as_json(quote(second, 100))])
    log.close()
    [file] = (path / "journal").iterdir()
    return file
