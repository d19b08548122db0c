"""Sends a guard mutated JSON and Arrow under a memory cap, then kills it and starts it again."""

import json
import random
import resource
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
from mqtt_messages import Collector, as_arrow, change
from servers import Mosquitto, Running
from support import SPEC, START, S, query, quote, steady, table, write_spec

import streamguard as sg

MEMORY_CAP = 2 << 30
ODD_VALUES = [
    None,
    "",
    "nan",
    "\0",
    -1,
    0,
    1e308,
    2**63 - 1,
    2**62 - 1,
    -(2**63),
    [],
    [[]],
    {},
    True,
]
ODD_BYTES = [
    b"\0",
    b"\x80",
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    bytes(8),
    (1 << 40).to_bytes(8, "little"),
]


def sound_ticks(rng, second):
    time, symbol = START + second * S, rng.choice("XYZ")
    return [
        quote(second, 100, symbol, source="json", source_seq=second),
        {"time": time, "symbol": symbol, "price": 100.0, "size": 1.0, "side": "buy"},
        change(second, second, symbol, snapshot=rng.random() < 0.3),
        {"name": "rate", "value": 1.5, "known_at": time, "time": time},
        {"time": time + 1, "symbol": symbol, "factor": 1.0},
        {"heartbeat": time, "symbols": [symbol]},
    ]


def mutated(rng, second, collector):
    ticks = sound_ticks(rng, second)
    if rng.random() < 0.35:
        for _ in range(rng.randrange(1, 3)):
            key = rng.choice(list(rng.choice(ticks)))
            rng.choice(ticks)[key] = rng.choice(ODD_VALUES)
        return json.dumps(rng.sample(ticks, rng.randrange(1, 5))).encode()
    plain = table(ticks[: rng.randrange(1, 5)] + steady(second, second + 1))
    plain = plain.set_column(1, "symbol", plain["symbol"].dictionary_encode())
    opener, compression = (
        rng.choice([pa.ipc.new_stream, pa.ipc.new_file]),
        rng.choice([None, "zstd", "lz4"]),
    )
    payload = bytearray(
        rng.choice(
            [
                json.dumps(ticks).encode(),
                collector.send(second, *ticks[1:3]).payload,
                *[as_arrow(plain, opener, compression).payload] * 3,
            ]
        )
    )
    for _ in range(rng.randrange(1, 4)):
        at, odd = rng.randrange(len(payload)), rng.choice([*ODD_BYTES, rng.randbytes(1)])
        at -= at % min(len(odd), 4)
        payload[at : at + len(odd)] = odd
    return bytes(payload)


def main(folder, count, seed):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    def through(guard, payloads, name):
        broker.send(*payloads, quote(0, 100, name))
        guard.until(lambda: name in sg.open(store).status()["symbols"])

    rng, store, collector = random.Random(seed), folder / "store", Collector("feed")
    features = SPEC["features"] | {"lean": {"kind": "depth_imbalance", "levels": 2}}
    spec = write_spec(folder / "spec.toml", SPEC | {"features": features})
    payloads = [mutated(rng, second, collector) for second in range(count)]
    broker = Mosquitto(folder).start()
    guard = Running(store, broker.url, "--spec", spec, preexec_fn=capped)
    try:
        guard.ready()
        for start in range(0, count // 2, 500):
            through(guard, payloads[start : min(start + 500, count // 2)], f"FIRST{start}")
        logs = guard.log
        guard.kill()
        # This guard never commits, so the next must take all of its journal.
        guard = Running(store, broker.url, "--commit-every", "1h", preexec_fn=capped).ready()
        for start in range(count // 2, count, 500):
            broker.send(*payloads[start : start + 500])
            with sg.Publisher(broker.url, "marker", patience=120) as marker:
                marker.quote("MARKER", 1, 1)
                assert marker.flush(), guard.log
        logs += guard.log
        guard.kill()
        guard = Running(store, broker.url, preexec_fn=capped).ready()
        through(guard, [], "LAST")
        peak = (
            Path(f"/proc/{guard.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        )
        guard.stop()
    finally:
        guard.kill()
        broker.kill()
    assert "taken again" not in logs + guard.log, logs + guard.log
    assert sg.verify(store, replay=True).faults == []
    print(
        f"the guard survived {count:,} mutated messages and two kills under a cap of {MEMORY_CAP >> 30} GiB. "
        f"It set aside {len(query(store, 'SELECT topic FROM rejected_messages')):,}, recovered in "
        f"{int(peak) >> 10} MB, and verify --replay passed"
    )


with tempfile.TemporaryDirectory() as scratch:
    given = [int(number) for number in sys.argv[1:]]
    main(Path(scratch), *given, *(20_000, 0)[len(given) :])
