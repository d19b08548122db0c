"""Whatever the project's own parsers are given, they answer with a result or a clear error."""

import json
import resource
import shutil
from contextlib import suppress

import psutil
import pyarrow as pa
import pytest
import vendor_files as vendors
from book_messages import message
from hypothesis import given, settings
from hypothesis import strategies as st
from mqtt_messages import NOW, as_arrow, as_json, journalled, published
from support import START, S, quote, steady, table

import streamguard as sg
from streamguard.core.limits import (
    MAX_BOOK_LEVELS,
    MAX_FEATURES,
    MAX_MESSAGE_TICKS,
    MAX_NAME_LENGTH,
)
from streamguard.core.times import Duration, format_duration, format_time, parse_time
from streamguard.engine.book_builder import BookBuilder
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import by_symbol
from streamguard.guard.inbox import Inbox
from streamguard.sources.tick_file import find_files
from streamguard.store import journal
from streamguard.ticks.messages import JsonTick, Message
from streamguard.ticks.time_parser import TimeParser

pytestmark = pytest.mark.timeout(120)


@pytest.fixture(autouse=True)
def memory_cap():
    """No input may make the process ask for 4 GB more than it has."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    memory = psutil.Process().memory_info()
    resource.setrlimit(
        resource.RLIMIT_DATA, (getattr(memory, "data", memory.vms) + (4 << 30), before[1])
    )
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


EDGES = [
    0,
    1,
    -1,
    START,
    2**62 - 1,
    2**63 - 1,
    -(2**63),
    1e308,
    1e-320,
    "",
    " ",
    "X",
    "\ud800",
    "1e999",
    "2024-05-01T13:00Z",
]
scalars = st.sampled_from([*EDGES, None, True]) | st.integers() | st.floats() | st.text(max_size=5)
anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3), max_leaves=6)
GOOD = [
    quote(1, 100, source="s", source_seq=1),
    {"time": START, "symbol": "X", "price": 1.0, "size": 1.0},
    message(1, [(99, 1)], [(101, 1)], True, last_update=5),
    message(2, [(99, 0)], [], last_update=6),
    {"name": "rate", "known_at": START, "value": 1.0},
    {"heartbeat": START, "symbols": ["X"]},
]
changes = st.dictionaries(
    st.sampled_from([*JsonTick.__struct_fields__, "other"]), anything, max_size=3
)
json_messages = st.builds(
    lambda good, change: as_json(good | change), st.sampled_from(GOOD), changes
)


@st.composite
def damaged(draw, originals):
    data = bytearray(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.sampled_from([0, 1, 1, 1, 4]))] = draw(
            st.binary(min_size=1, max_size=1)
        )
    return bytes(data)


PAYLOADS = [
    published(1, 3).payload,
    as_arrow(table(steady(0, 2))).payload,
    as_arrow(pa.Table.from_pylist(GOOD[2:4])).payload,
    json.dumps(GOOD).encode(),
]


@pytest.mark.parametrize(
    "messages",
    [json_messages, damaged(PAYLOADS).map(lambda data: Message(NOW, "t", data))],
    ids=["json", "bytes"],
)
def test_no_message_stops_the_stream(path, messages):
    features = {
        "rate": {"kind": "external", "max_age": "1h"},
        "lean": {"kind": "depth_imbalance", "levels": 2},
    }
    with sg.Guard(path, sg.Spec.from_dict({"features": features}), on_features=len) as guard:

        @settings(max_examples=250)
        @given(st.lists(messages, min_size=1, max_size=5))
        def take(group):
            Inbox(guard._ingress).accept(0, group)
            guard._ingress.serve()

        take()
        Inbox(guard._ingress).accept(0, [as_json(quote(5, 100, "LAST"))])
    assert sg.open(path).status()["symbols"]["LAST"]["quotes"] == 1
    assert sg.verify(path, replay=True).faults == []


CHANGES = [
    (0, "true,bid,99,1"),
    (0, "true,ask,101,2"),
    (1, "false,bid,99,0"),
    (2, "false,bid,98,3"),
]
DIFF = vendors.stream("depth", e="depthUpdate", U=11, u=12, b=[["99", "0"]], a=[["102", "1"]])
SALE = vendors.stream("trade", e="trade", t=7, p="2.5", q="4", m=True, E=vendors.MS)
FILES = {
    "binance-ws": {"a.txt": vendors.capture(vendors.SNAPSHOT, DIFF, vendors.TICKER, SALE)},
    "binance-archive": {"X-aggTrades-2024-05-01.csv": vendors.ARCHIVES["spot aggregates"][1] * 2},
    "tardis changes": {"a.csv": vendors.tardis(vendors.CHANGES, *CHANGES)},
    "tardis snapshots": {"a.csv": vendors.tardis(vendors.TWO_LEVELS, (0, "101,2,99,1,102,3,,"))},
    "lobster": vendors.lobster(vendors.MESSAGES, "1000100,9,1000000,5,1000200,1,999900,2\n" * 3, 2),
    "databento": {"a.dbn": vendors.dbn_file("mbp-10", *vendors.event(10))},
    "lean": {"20131104_x_Quote_Tick.csv": "1,0,0,139200,5,Q,1,0\n2,139100,7,0,0,Q,1,0\n"},
    "histdata": {"DAT_ASCII_EURUSD_T_202001.csv": "20200101 170000065,1.1212,1.1217,0\n" * 2},
    "csv": {"a.csv": "time,symbol,bid,ask\n" + "2024-05-01T13:00:00Z,X,1.5,1.6\n" * 2},
    "jsonl": {"a.jsonl": "".join(json.dumps(one) + "\n" for one in GOOD[2:4])},
    "levels in rows": {"a.csv": "time,symbol,side,price,size,action\n"
                       f"{START},X,b,9,1,snap\n{START},X,a,10,1,snap\n{START},X,b,9,0,set\n"},
    "levels in columns": {"a.csv": "date,time,sym,ex,bp1,bv1,bp2,bv2,ap1,av1,ap2,av2\n"
                          + "20240501,9:30:00.5,X,N,9,1,8,1,10,1,,\n" * 2},
    "adjustments": {"a.csv": "time,symbol,bid,ask,factor\n"
                    "2024.05.01D13:00:00,X,1,2,\n2024.05.01D14:00:00,X,,,0.5\n"},
}  # fmt: skip


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_ticks_that_the_engine_takes_or_an_error(tmp_path, name):
    spec = sg.Spec.from_dict({"features": {"lean": {"kind": "depth_imbalance", "levels": 2}}})

    def taken(files):
        shutil.rmtree(tmp_path)
        book_builder, engine, count = BookBuilder(spec), Engine(spec), 0
        for file in find_files(vendors.write(tmp_path, files), sg.TickReader()):
            for batch in file.batches(1000):
                ticks, spans = book_builder.assemble(*by_symbol(batch))
                engine.run(engine.feed(ticks), spans)
                count += len(batch)
        return count

    @settings(max_examples=150)
    @given(st.data())
    def read(data):
        chosen, original = data.draw(st.sampled_from(list(FILES[name].items())))
        original = original if isinstance(original, bytes) else original.encode()
        with suppress(sg.InputError):
            taken(FILES[name] | {chosen: data.draw(damaged([original]))})

    assert taken(FILES[name]) > 0
    read()


def test_a_damaged_journal_gives_only_what_was_written(path):
    file = journalled(path, 4)
    original, whole = file.read_bytes(), list(journal.read(path))

    @settings(max_examples=300)
    @given(damaged([original]))
    def read(data):
        file.write_bytes(data)
        found = [group for _, group in journal.read(path) if group[0].topic]
        assert all(group in dict(whole).values() for group in found)

    read()


@settings(max_examples=400)
@given(st.text("0123456789.smhdnuµ -", max_size=30) | scalars)
def test_durations(text):
    with suppress(sg.InputError):
        assert Duration(format_duration(Duration(text))) == Duration(text)


@settings(max_examples=400)
@given(
    damaged(
        [
            b"2024-05-01T13:00:00.123456789-04:00",
            b"13/05/24 1:02:03 PM",
            b"1714568400.25",
            b"May 1, 2024 13:00 UTC",
        ]
    )
)
def test_times(data):
    text = data.decode(errors="replace")
    with suppress(sg.InputError):
        assert parse_time(format_time(parse_time(text))) == parse_time(text)
    with suppress(sg.InputError):
        assert TimeParser().read(pa.array([text])).null_count == 0


@settings(max_examples=300)
@given(st.data())
def test_specs(data):
    tables = sg.Spec.default().to_dict() | {
        "hours": {"timezone": "UTC", "open": "09:00", "close": "17:00"}
    }
    inner = [
        tables,
        *(t for t in tables.values() if isinstance(t, dict)),
        tables["features"]["momentum"],
    ]
    chosen = data.draw(st.sampled_from(inner))
    chosen[data.draw(st.sampled_from(list(chosen)))] = data.draw(anything)
    with suppress(sg.InputError):
        spec = sg.Spec.from_dict(tables)
        assert sg.Spec.from_dict(spec.to_dict()).sha256 == spec.sha256


def levels(count):
    return [message(1, [(1 + n, 1) for n in range(count)], [(10**6, 1)], True)]


def features(count):
    return sg.Spec.from_dict({"features": {f"f{n}": {"kind": "spread"} for n in range(count)}})


@pytest.mark.parametrize(
    ("limit", "attempt"),
    [
        (MAX_NAME_LENGTH, lambda guard, n: guard.push([quote(1, 100, "x" * n)])),
        (MAX_BOOK_LEVELS, lambda guard, n: guard.push(levels(n))),
        (MAX_FEATURES, lambda guard, n: features(n)),
        (10_000, lambda guard, n: guard.heartbeat(START, [str(s) for s in range(n)])),
        (3650, lambda guard, n: Duration(f"{n}d")),
        (7_258_118_400, lambda guard, n: guard.push([quote(1, 100) | {"time": n * S}])),
    ],
)
def test_each_limit_from_both_sides(path, limit, attempt):
    with sg.Guard(path) as guard:
        attempt(guard, limit)
        with pytest.raises(sg.InputError):
            attempt(guard, limit + 1)


def test_the_limit_on_ticks_in_a_message(path):
    one = table([quote(1, 100)]).select(["time", "symbol", "bid", "ask"])
    messages = [as_arrow(one.take([0] * n)) for n in (MAX_MESSAGE_TICKS, MAX_MESSAGE_TICKS + 1)]
    with sg.Guard(path) as guard:
        Inbox(guard._ingress).accept(0, messages)
    status = sg.open(path).status()
    assert (status["ticks"], status["rejected_messages"]) == (MAX_MESSAGE_TICKS, 1)
