"""A real Dask scheduler and worker processes give what one process does."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from book_messages import random_messages
from dask_cluster import Cluster
from own_features import MIXED, funding
from support import SPEC, START, S, cli, eventually, query, random_ticks, samples

import streamguard as sg
from streamguard.core.arrow import as_arrow
from streamguard.core.workers import workers
from streamguard.sources.simulation import simulate

EVERYTHING = [
    "FROM samples ORDER BY t0, symbol",
    "FROM quotes ORDER BY symbol, seq",
    "FROM trades ORDER BY symbol, seq",
    "FROM gaps ORDER BY ALL",
    "FROM open_labels ORDER BY t0, symbol",
    "SELECT * EXCLUDE (snapshot) FROM folds",
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("dask"))
    yield started
    started.kill()


def assert_same(one, other):
    for text in EVERYTHING:
        assert sg.open(one).sql(text) == sg.open(other).sql(text), text
    assert len(samples(one)) > 100 and query(one, "FROM folds")


def saved(folder, *parts):
    for number, part in enumerate(parts):
        rows = as_arrow(part)
        times = [n for n in ("time", "known_at") if n in rows.column_names]
        pq.write_table(
            rows.cast(
                pa.schema(
                    f.with_type(pa.timestamp("ns")) if f.name in times else f for f in rows.schema
                )
            ),
            folder / f"{number}.parquet",
        )
    return [folder / f"{number}.parquet" for number in range(len(parts))]


def halves(rows):
    later = [tick for tick in rows if tick["time"] > START + 60 * S]
    return rows[: -len(later)], later


@pytest.mark.parametrize("kind", ["own features", "books", "numbered"])
def test_ingest_rebuild_and_verify(cluster, tmp_path, kind):
    ticks, spec = (
        random_ticks(1, 600, "ABCDE"),
        sg.Spec.from_dict(MIXED if kind == "own features" else SPEC),
    )
    if kind == "numbered":
        ticks = [tick | {"source": "s", "source_seq": n + n // 200} for n, tick in enumerate(ticks)]
    first, second, values = saved(
        tmp_path, *halves(random_messages(1) if kind == "books" else ticks), funding(1, 150)
    )
    for store, scheduler in ((tmp_path / "alone", None), (tmp_path / "shared", cluster.address)):
        sg.ingest(store, [first, values], spec, scheduler=scheduler)
        sg.ingest(store, second, scheduler=scheduler)
    assert_same(tmp_path / "alone", tmp_path / "shared")
    sg.rebuild(tmp_path / "shared", tmp_path / "rebuilt", scheduler=cluster.address)
    assert_same(tmp_path / "alone", tmp_path / "rebuilt")
    verdict = sg.verify(tmp_path / "rebuilt", replay=True, scheduler=cluster.address)
    assert verdict.checks == {"integrity": [], "rules": [], "replay": []}


def test_overlapping_trades_are_judged_as_in_one_process(cluster, tmp_path):
    ticks = random_ticks(1, 600, "ABCDE")
    trades = [tick for tick in ticks if "price" in tick]
    whole, equal, other = saved(tmp_path, ticks, trades[20:], [t | {"size": 0.5} for t in trades])
    spec = sg.Spec.from_dict(SPEC)
    sg.ingest(tmp_path / "alone", whole, spec)
    with pytest.raises(sg.InputError, match="not equal row for row"):
        sg.ingest(tmp_path / "shared", [whole, other], scheduler=cluster.address)
    for name, second, choice in (("equal", equal, None), ("skip", other, "skip")):
        reader = sg.TickReader(overlap=choice)
        sg.ingest(tmp_path / name, [whole, second], spec, scheduler=cluster.address, reader=reader)
        assert_same(tmp_path / "alone", tmp_path / name)


def test_corrections_are_made_as_in_one_process(cluster, tmp_path):
    ticks = random_ticks(1, 600, "ABCDE")
    quotes = [tick | {"bid_size": 9.0} for tick in ticks if tick["symbol"] == "B" and "bid" in tick]
    whole, fix = saved(tmp_path, ticks, quotes[20:50])
    sg.ingest(old := tmp_path / "old", whole, sg.Spec.from_dict(SPEC))
    cuts = {"drop": [("A", START + 40 * S, START + 44 * S)], "start": START + 3 * S}
    for name, options in (("cut", cuts), ("replaced", cuts | {"replace": fix})):
        alone = sg.rebuild(old, tmp_path / name, **options)
        shared = sg.rebuild(old, tmp_path / f"{name}2", scheduler=cluster.address, **options)
        assert_same(tmp_path / name, tmp_path / f"{name}2")
        assert (alone.dropped, alone.replaced) == (shared.dropped, shared.replaced) != (0, 0)
    with pytest.raises(sg.InputError, match="matches no tick"):
        sg.rebuild(old, tmp_path / "no", drop="Z:2024-05-01..2024-05-02", scheduler=cluster.address)


def test_a_workers_error_is_the_same_clear_message(cluster, path, tmp_path):
    (tmp_path / "bad.csv").write_text("time,symbol,bid,ask\n2024-05-01 13:00,X,cheap,1\n")
    errors = [
        cli("ingest", path, "bad.csv", *more, status=2, cwd=tmp_path).stderr
        for more in ([], ["--scheduler", cluster.address])
    ]
    assert all("bad.csv: line 2: column 'bid'" in error for error in errors)
    assert not path.exists()


def test_a_worker_killed_part_way_changes_nothing(cluster, tmp_path):
    files = saved(tmp_path, simulate([f"S{n}" for n in range(8)], START, 3_000_000, 200))
    sg.ingest(tmp_path / "alone", files)
    with ThreadPoolExecutor(1) as pool:
        shared = pool.submit(sg.ingest, tmp_path / "shared", files, scheduler=cluster.address)
        eventually(lambda: shared.done() or any(tmp_path.glob("shared/ticks/*")))
        busy = [worker for worker, tasks in cluster.client.processing().items() if tasks]
        os.kill(cluster.client.run(os.getpid, workers=busy[:1])[busy[0]], 9)
        assert shared.result().ticks == 3_000_000
    cluster.add_worker()
    for text in (
        EVERYTHING[0],
        "SELECT count(*), bit_xor(hash(symbol, seq, time, bid)) FROM quotes",
    ):
        assert sg.open(tmp_path / "alone").sql(text) == sg.open(tmp_path / "shared").sql(text)


def test_evaluate(cluster):
    table = sg.simulate_desk(names=3, days=4, edge_bps=10).table
    alone, shared = (
        sg.evaluate(table, cpcv=None, scheduler=s).to_dict() for s in (None, cluster.address)
    )
    assert alone == shared


# A collection starts at each allocation. One inside the sampling needs the lock that it holds.
SAMPLING = """
import _thread, faulthandler, gc, sys, threading
from streamguard.core.workers import on_worker

def sample():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    gc.callbacks.append(lambda *_: _thread.start_new_thread(int, ()))
    gc.set_threshold(1)
    faulthandler.dump_traceback_later({patience}, exit=True)
    kept = [(lambda: sys._current_frames())() for _ in range(20)]
    gc.callbacks.clear()
    assert gc.isenabled() and all(threading.get_ident() in frames for frames in kept)

{call}
"""


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only Python 3.11 has this deadlock")
def test_the_profiler_cannot_deadlock_a_worker(cluster):
    def outcome(call, patience):
        code = SAMPLING.format(call=call, patience=patience)
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert outcome("on_worker(sample, False)", 60).returncode == 0
    with workers(cluster.address) as pool:
        assert pool.run([lambda: sys._current_frames.__name__]) == ["without_collecting"]
    if sys.version_info < (3, 11, 9):  # Some later releases have a fix of their own.
        assert "Timeout" in outcome("sample()", 1).stderr
