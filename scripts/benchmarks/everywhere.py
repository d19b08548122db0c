"""Each job through each interface, small and large, beside the bare read or write of its data."""

import os
import shutil
import sys
from contextlib import ExitStack

import duckdb
import pyarrow.parquet as pq
from servers import Mosquitto, Running

import streamguard as sg
from benchmarks.ingest import COPY, write_ticks
from benchmarks.measure import COMMAND, process, report, seconds


def wall(work, repeats=2):
    return seconds(work, repeats)


def compare(name, ours, floor, of):
    report(f"  {name}", ours / floor, "x floor", detail=f"{ours:.3f} s; {of} {floor:.3f} s")


def published(folder, file):
    """To a running guard, which also serves each sample's features and announces each fold."""
    shutil.rmtree(folder / "live", ignore_errors=True)
    with ExitStack() as started:
        started.callback((broker := Mosquitto(folder).start()).kill)
        started.callback((guard := Running(folder / "live", broker.url)).kill)
        guard.ready()
        return process(*COMMAND, "publish", file, "--broker", broker.url)[0]


def one_size(folder, count):
    print(f"{count:,} quotes and trades")
    file, store, out = (
        write_ticks(folder / "ticks.parquet", count, 130, 0.25),
        folder / "store",
        folder / "out.parquet",
    )
    ticks = pq.read_table(file)

    def afresh(work, where=store):
        return lambda: (shutil.rmtree(where, ignore_errors=True), work())

    def push():
        with sg.Guard(store) as guard:
            guard.push(ticks)

    def command(*arguments):
        return lambda: process(*COMMAND, *arguments)

    def in_sql(query):
        with duckdb.connect(store / "catalog.duckdb", read_only=True) as connection:
            return wall(lambda: connection.sql(query).to_arrow_table())

    compare(
        "Python: push",
        wall(afresh(push)),
        wall(lambda: pq.write_table(ticks, out, compression="zstd")),
        "Parquet write",
    )
    copy = wall(lambda: process(sys.executable, "-c", COPY, file, out))
    compare("command: ingest", wall(afresh(command("ingest", store, file))), copy, "DuckDB copy")
    compare(
        "command: rebuild",
        wall(afresh(command("rebuild", store, folder / "new"), folder / "new"), 1),
        copy,
        "DuckDB copy",
    )
    compare("MQTT: publish, until committed", published(folder, file), copy, "DuckDB copy")
    compare(
        "command: verify --replay",
        wall(command("verify", store, "--replay"), 1),
        copy,
        "DuckDB copy",
    )
    opened, read = sg.open(store), in_sql("FROM samples ORDER BY t0, symbol")
    compare("SQL: training_set", in_sql("FROM training_set()"), read, "sorted read")
    split = "FROM purged_split('2020-09-13 12:30', '2020-09-13 12:32')"
    compare("SQL: purged_split", in_sql(split), read, "sorted read")
    compare("SQL: cpcv_split", in_sql("FROM cpcv_split(6, [2, 5])"), read, "sorted read")
    compare("Python: training_set", wall(lambda: opened.training_set().X), read, "sorted read")
    out.unlink()
    export = wall(command("export", store, "-o", out))
    compare(
        "command: export",
        export,
        wall(lambda: process(sys.executable, "-c", COPY, out, folder / "copy.parquet")),
        "DuckDB copy",
    )
    compare(
        "command: status",
        wall(command("status", store)),
        wall(lambda: process(sys.executable, "-c", "")),
        "Python's start",
    )
    out.unlink()


def main(folder):
    file = write_ticks(folder / "ticks.parquet", 1000, 130)
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "no kernels yet")
    first, second = (process(*COMMAND, "ingest", folder / name, file)[0] for name in "ab")
    del os.environ["NUMBA_CACHE_DIR"]
    report("the first ingest after installing", first, "s", detail=f"the second: {second:.2f} s")
    for count in (50_000, 500_000, 5_000_000):
        one_size(folder, count)
