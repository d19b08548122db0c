"""What several test files share."""

import math
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pytest

import streamguard as sg

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("STREAMGUARD_TEST_DATA", ROOT.parent / "shared" / "data"))
S = 10**9
START = 1_714_568_400 * S  # 2024-05-01T13:00:00Z
COMMAND = [sys.executable, "-m", "streamguard"]
ALL_FEATURES = {
    "imbalance": {"kind": "imbalance"},
    "spread": {"kind": "spread"},
    "micro": {"kind": "microprice_offset"},
    "momentum": {"kind": "momentum", "window": "2s"},
    "volatility": {"kind": "volatility", "window": "3500ms"},
    "micro_momentum": {"kind": "microprice_momentum", "window": "1s"},
    "ofi": {"kind": "order_flow_imbalance", "window": "1250ms"},
    "flow": {"kind": "trade_flow", "window": "3s"},
    "vwap": {"kind": "vwap_offset", "window": "2s"},
    "count": {"kind": "tick_count", "window": "750ms"},
    "since_gap": {"kind": "time_since_gap", "window": "3s"},
}
SPEC = {
    "sampling": {"every": "1s"},
    "label": {"horizon": "4s", "take_profit_bps": 3.0, "stop_loss_bps": 2.0, "max_gap": "5s"},
    "features": ALL_FEATURES,
    "walk_forward": {"every": "30s"},
}


def need_data(*parts):
    path = DATA.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"real ticks are not at {path}; STREAMGUARD_TEST_DATA says where they are")
    return path


def need_program(name, package):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/usr/local/sbin")
    if path is None:
        complain = pytest.fail if os.environ.get("CI") else pytest.skip
        complain(f"needs {name}: `apt-get install {package}`, or `brew install {package}`")
    return path


def quote(seconds, mid, symbol="X", **more):
    time = START + round(seconds * S)
    return {"time": time, "symbol": symbol, "bid": mid - 0.005, "ask": mid + 0.005} | more


def steady(start, stop, symbol="X", step=0.5, **more):
    """Quotes whose mid wanders without repeating soon."""
    times = [start + n * step for n in range(round((stop - start) / step))]
    return [quote(t, round(100 + 0.04 * math.sin(t * 1.3), 2), symbol, **more) for t in times]


def random_ticks(seed, count=300, symbols="AB", messy=False):
    """Ticks with ties, bad quotes, trades and silences; `messy` adds disorder and losses."""
    rng = random.Random(seed)
    now, cents, ticks = START + rng.randrange(4) * S // 4, dict.fromkeys(symbols, 10_000), []
    for _ in range(count):
        steps = [0, 0, 1, S // 4 - now % (S // 4), S // 2, rng.randrange(S)]
        now += rng.choice([5 * S, 7 * S]) if rng.random() < 0.01 else rng.choice(steps)
        symbol = rng.choice(symbols)
        tick = {"time": now, "symbol": symbol}
        if messy and rng.random() < 0.1:
            tick["time"] -= rng.choice([S // 4, S // 2, S, 2 * S])
        if messy and rng.random() < 0.01:
            tick["loss"] = True
        elif rng.random() < 0.25:
            tick["time"] += rng.choice([0, 0, 3 * S]) if messy else 0
            price = (cents[symbol] + rng.randrange(-1, 3)) / 100 if rng.random() < 0.95 else -1.0
            tick |= {
                "price": price,
                "size": float(rng.randrange(4)),
                "side": rng.choice([None, 1, -1]),
            }
        else:
            cents[symbol] += rng.choice([-2, -1, 0, 0, 1, 2])
            spread = rng.choice([0, 1, 1, 2]) if rng.random() < 0.95 else -1
            tick |= {"bid": cents[symbol] / 100, "ask": (cents[symbol] + spread) / 100}
            if rng.random() < 0.9:
                tick |= {"bid_size": float(rng.randrange(4)), "ask_size": float(rng.randrange(4))}
            if rng.random() < 0.02:
                tick |= rng.choice([{"ask": math.inf}, {"bid": 0.0}, {"bid_size": -1.0}])
        ticks.append(tick)
    return ticks


def dirty_ticks(seed, count=300, symbols="AB", messy=False):
    """Random ticks with spikes, stubs, lasting jumps, and splits with and without their factors."""
    rng, ticks = random.Random(seed), []
    level, spiking = dict.fromkeys(symbols, 1.0), dict.fromkeys(symbols, (0, 1.0))
    for tick in random_ticks(seed, count, symbols, messy):
        symbol, draw = tick["symbol"], rng.random()
        if draw < 0.02:
            level[symbol] *= rng.choice([1.004, 1.02, 0.97])
        elif draw < 0.035:
            level[symbol] *= (factor := rng.choice([0.25, 3.0, 0.99]))
            if given := rng.choice([factor, factor, 1.0, None]):
                ticks.append({"time": tick["time"], "symbol": symbol, "factor": given})
        elif draw < 0.08:
            spiking[symbol] = rng.choice([1, 1, 2, 4]), rng.choice([10, 1.01, 0.99, 1.005, -1])
        left, spike = spiking[symbol]
        spiking[symbol] = max(left - 1, 0), spike
        scale = level[symbol] * (spike if left else 1)
        tick |= {name: tick[name] * scale for name in ("bid", "ask", "price") if name in tick}
        if "bid" in tick and rng.random() < 0.02:
            tick |= rng.choice([{"bid": 0.01, "ask": 199999.99}, {"ask": tick["ask"] * 1.05}])
        ticks.append(tick)
    return ticks


def table(ticks):
    numbers = ["bid", "ask", "bid_size", "ask_size", "price", "size"]
    names = dict.fromkeys(["time", "symbol", *numbers, *(name for t in ticks for name in t)])
    types = dict.fromkeys(numbers, pa.float64())
    return pa.table({n: pa.array([tick.get(n) for tick in ticks], types.get(n)) for n in names})


def push_as_they_come(guard, ticks):
    """Push in order of arrival. One push is sorted, so each step back starts another."""
    run = []
    for tick in ticks:
        if run and (tick.get("loss") or tick["time"] - ("factor" in tick) < run[-1]["time"]):
            guard.push(table(run))
            run = []
        if tick.get("loss"):
            guard.report_gap(tick["symbol"])
        else:
            run.append(tick)
    if run:
        guard.push(table(run))


def make_store(path, ticks, spec=SPEC):
    with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
        push_as_they_come(guard, ticks)
    return sg.open(path)


def rows(result):
    """An Arrow table as dicts, with times as integers."""
    fields = [
        f.with_type(pa.int64()) if pa.types.is_timestamp(f.type) else f for f in result.schema
    ]
    return result.cast(pa.schema(fields)).to_pylist()


def query(store, text):
    return rows((store if isinstance(store, sg.Store) else sg.open(store)).sql(text))


def samples(store):
    return query(store, "FROM samples ORDER BY t0, symbol")


def assert_close(found, expected):
    assert [(r["symbol"], r["t0"]) for r in found] == [(r["symbol"], r["t0"]) for r in expected]
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for name, value in other.items():
            exact = value is None or name in ("t0", "t1", "known_time") or isinstance(value, str)
            wanted = value if exact else pytest.approx(value, rel=1e-9, abs=1e-11)
            assert one[name] == wanted, (name, other)


def write_spec(path, spec):
    def text(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{k}" = {text(v)}' for k, v in value.items()) + "}"
        return repr(value)

    path.write_text("".join(f"{key} = {text(value)}\n" for key, value in spec.items()))
    return path


def cli(*arguments, status=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not come true"
        time.sleep(0.03)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
