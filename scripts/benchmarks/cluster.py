"""One and two single-threaded Dask workers on loopback, against the default threads."""

import os
import shutil
import time

import psutil
import pyarrow.parquet as pq
from dask_cluster import Cluster

import streamguard as sg
from benchmarks.ingest import START, SYMBOLS
from benchmarks.measure import report
from streamguard.sources.simulation import simulate

ONLY_BY_NAME = True


def timed(folder, scheduler):
    for name in ("store", "new"):
        shutil.rmtree(folder / name, ignore_errors=True)
    jobs = {
        "ingest": lambda: sg.ingest(folder / "store", folder / "days", scheduler=scheduler),
        "rebuild": lambda: sg.rebuild(folder / "store", folder / "new", scheduler=scheduler),
        "verify --replay": lambda: sg.verify(folder / "store", replay=True, scheduler=scheduler),
    }
    seconds = {}
    for name, job in jobs.items():
        start = time.perf_counter()
        assert job()
        seconds[name] = time.perf_counter() - start
    return seconds


def main(folder):
    (folder / "days").mkdir()
    for day in range(8):
        ticks = simulate(SYMBOLS, START + day * 86_400 * 10**9, 1_000_000, 800, day)
        pq.write_table(ticks, folder / "days" / f"{day}.parquet")
    local, cluster = timed(folder, None), Cluster(folder)
    try:
        # Each worker is held to a core of its own, so that it stands for a machine.
        for core, worker in enumerate(cluster.processes[1:]):
            for thread in psutil.Process(worker.pid).threads():
                os.sched_setaffinity(thread.id, {core})
        sg.ingest(folder / "warm", folder / "days", scheduler=cluster.address)
        two = timed(folder, cluster.address)
        cluster.processes[-1].kill()
        time.sleep(1)
        one = timed(folder, cluster.address)
    finally:
        cluster.kill()
    for name in local:
        detail = f"one {one[name]:.1f} s, two {two[name]:.1f} s, no cluster {local[name]:.1f} s"
        report(
            f"{name} of 8M ticks: two workers against one",
            one[name] / two[name],
            "x faster",
            detail=detail,
        )
