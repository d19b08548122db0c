"""A kill at each step of a commit and of a compaction."""

import multiprocessing
import os
import shutil
from itertools import count

import duckdb
import pytest
from crashing import receive
from support import ROOT, SPEC, make_store, query, samples, steady, table

import streamguard as sg
from streamguard.store import cleanup, compaction


@pytest.mark.timeout(500)
def test_a_kill_at_any_step_loses_and_doubles_nothing(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/helpers"), prepend=os.pathsep)
    monkeypatch.setattr(cleanup, "GRACE_SECONDS", 0)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["crashing"])
    ticks = [tick | {"source": "s", "source_seq": n} for n, tick in enumerate(steady(0, 100))]
    unbroken = make_store(tmp_path / "unbroken", ticks)
    with monkeypatch.context() as patch, sg.Guard(path, sg.Spec.from_dict(SPEC)) as guard:
        patch.setattr(compaction, "plan", lambda *_: [])
        for start in range(0, 130, 10):
            guard.push(table(ticks[start : start + 10]))
            guard.commit()
    before = shutil.copytree(path, tmp_path / "before", symlinks=True)
    acknowledged, seen = tmp_path / "acknowledged", set()

    for step in count(1):
        shutil.rmtree(path)
        shutil.copytree(before, path, symlinks=True)
        acknowledged.unlink(missing_ok=True)
        child = processes.Process(target=receive, args=(path, ticks[130:160], acknowledged, step))
        child.start()
        child.join()
        assert child.exitcode in (0, -9)
        with duckdb.connect(path / "catalog.duckdb", read_only=True) as reader:
            [(visible,)] = reader.sql("SELECT count(bid) FROM quotes").fetchall()
        seen.add((acknowledged.exists(), visible))
        # The broker sends again only what was not acknowledged.
        store = make_store(path, ticks[160 if acknowledged.exists() else 130 :])
        assert [row["source_seq"] for row in query(store, "FROM quotes ORDER BY seq")] == list(
            range(200)
        )
        assert samples(store) == samples(unbroken)
        assert [fold.train_rows for fold in store.folds()] == [
            f.train_rows for f in unbroken.folds()
        ]
        if step % 8 == 0 or child.exitcode == 0:
            assert sg.verify(path, replay=True).faults == []
        assert len(list(path.glob("ticks/*"))) < 5, "nothing was compacted, or litter was left"
        if child.exitcode == 0:
            break
    assert seen == {(False, 130), (True, 130), (True, 160)}
