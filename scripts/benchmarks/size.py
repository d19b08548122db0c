"""A desk's history: 40 symbols, three years of trading hours, a quote a second."""

import sys
import time

import numpy as np
import pyarrow.parquet as pq

import streamguard as sg
from benchmarks.ingest import SYMBOLS, ingest
from benchmarks.measure import COMMAND, process, report
from streamguard.core.arrow import TIME, to_arrow, to_numpy
from streamguard.core.times import parse_time
from streamguard.sources.simulation import simulate
from streamguard.spec.hours import list_sessions

ONLY_BY_NAME = True
SPEC = """
hours.calendar = "XNYS"
sampling.every = "1m"
label.horizon = "30m"
features.imbalance = { kind = "imbalance" }
features.momentum = { kind = "momentum", window = "5m" }
features.volatility = { kind = "volatility", window = "20d" }
walk_forward = { every = "1d", train = "1d", embargo = "30m" }
"""
DAYS, FEW_DAYS, TICKS_PER_DAY = 756, 63, 40 * 23_400
STREAM = "import sys, streamguard as sg; sum(map(len, sg.open(sys.argv[1]).training_batches()))"


def write_days(folder, spec):
    """A file for each day. Ten simulated days take turns, since making 756 would take longest."""
    opens = to_numpy(list_sessions(spec.hours)["opens"])
    days = [simulate(SYMBOLS, 0, TICKS_PER_DAY, 40.1, seed, 0) for seed in range(10)]
    for number, start in enumerate(opens[opens > parse_time("2021-01-01")][:DAYS]):
        day = days[number % len(days)]
        day = day.set_column(0, "time", to_arrow(to_numpy(day["time"]) + start, TIME))
        part = folder / ("first" if number < FEW_DAYS else "rest")
        part.mkdir(parents=True, exist_ok=True)
        options = {
            "use_dictionary": day.column_names[1:],
            "column_encoding": {"time": "DELTA_BINARY_PACKED"},
        }
        pq.write_table(day, part / f"{number:03}.parquet", store_schema=False, **options)


def fetch_seconds(store):
    times = []
    for number in np.linspace(2, sg.open(store).status()["folds"], 9).astype(int).tolist():
        start = time.perf_counter()
        assert len(sg.open(store).fold(number).train.X)
        times.append(time.perf_counter() - start)
    return np.median(times)


def main(folder):
    spec = folder / "spec.toml"
    spec.write_text(SPEC)
    write_days(folder / "days", sg.Spec.load(spec))
    ingest(folder / "few", folder / "days" / "first", "--spec", spec)
    seconds, peak = ingest(folder / "all", folder / "days", "--spec", spec)
    status = sg.open(folder / "all").status()
    detail = f"{status['ticks']:,} ticks and {status['samples']:,} samples in {seconds:.0f} s"
    report("ingest: peak memory", peak, "MB", at_most=2000, detail=detail)
    on_disk = sum(path.stat().st_size for path in (folder / "all").rglob("*.parquet"))
    report("disk for a symbol-day", on_disk / DAYS / len(SYMBOLS) / 1e3, "kB")
    report(
        "engine memory for a symbol",
        (folder / "all" / "checkpoint.npz").stat().st_size / len(SYMBOLS) / 1e3,
        "kB",
    )
    few, many = fetch_seconds(folder / "few"), fetch_seconds(folder / "all")
    report(
        "a fold, from three years against three months",
        many / few,
        "x the time",
        at_most=2,
        detail=f"{many:.3f} s",
    )
    expanding = folder / "expanding.toml"
    expanding.write_text(SPEC.replace('train = "1d", ', ""))
    seconds, peak = process(
        *COMMAND, "rebuild", folder / "all", folder / "again", "--spec", expanding
    )
    report("rebuild: peak memory", peak, "MB", at_most=2000, detail=f"{seconds:.0f} s")
    seconds, peak = process(sys.executable, "-c", STREAM, folder / "again")
    report(
        "streaming all samples as one set: peak memory",
        peak,
        "MB",
        at_most=2000,
        detail=f"{seconds:.0f} s",
    )
