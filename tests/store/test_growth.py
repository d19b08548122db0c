"""What keeps costs flat as a store grows. scripts/benchmarks/growth.py times it."""

import os
import random
import subprocess
import sys

import pytest
from support import SPEC, make_store, query, random_ticks, rows, steady, table

import streamguard as sg
from streamguard.guard import recovery
from streamguard.store import checkpoint, cleanup, compaction, open_labels, segments, sql
from streamguard.store.head import read_head

LONG = SPEC | {"sampling": {"every": "250ms"}, "label": {"horizon": "30s", "max_gap": "5s"}}


@pytest.mark.parametrize("sampling", [{"every": "250ms"}, {"ticks": 1}])
def test_open_labels_are_saved_by_their_changes(path, monkeypatch, sampling):
    monkeypatch.setattr(open_labels, "FEW", 10)
    monkeypatch.setattr(compaction, "FAN_IN", 3)
    monkeypatch.setattr(cleanup, "GRACE_SECONDS", 0)
    ticks, rng, written, whole = random_ticks(4, 500), random.Random(1), 0, 0
    with sg.Guard(path, sg.Spec.from_dict(LONG | {"sampling": sampling})) as guard:
        guard.push(table(ticks[:150]))
        for start in range(150, 500, 25):
            guard.push(table(ticks[start : start + 25]))
            if rng.random() < 0.15:
                guard.report_gap("A")
            snapshot = guard.commit()
            in_engine = rows(guard._ingress._recorder.engine.open_labels())
            in_engine.sort(key=lambda row: (row["t0"], row["symbol"]))
            assert query(path, "FROM open_labels") == in_engine
            commit = read_head(path).commit
            written += sum(
                s.rows for s in commit.added if s.table == "open_labels" and not s.merges
            )
            whole += len(in_engine)
            if start == 400:
                assert sg.open(path).training_set().claims.unfinished["open_labels"] == len(
                    in_engine
                )
    assert 0 < written < whole / 2
    assert query(sg.open(path, snapshot - 1), "FROM open_labels") == []
    assert sg.verify(path).faults == []


def test_a_checkpoint_waits_until_it_saves_as_much_as_it_costs(path, monkeypatch):
    monkeypatch.setattr(recovery, "_CHECKPOINT_SECONDS", -1)
    saves, save = [], checkpoint.save
    monkeypatch.setattr(checkpoint, "save", lambda *given: (saves.append(given[1]), save(*given)))
    with sg.Guard(path, sg.Spec.from_dict(LONG)) as guard:
        for start in range(0, 2000, 200):
            guard.push(table(steady(start, start + 200)))
            guard.commit()
        allowed = recovery.CHECKPOINT_BYTES_PER_ROW * (4000 + 8000)
        assert 1 < len(saves) <= allowed / (path / "checkpoint.npz").stat().st_size + 1 < 10
    assert saves[-1].commit == read_head(path).commit, "a clean stop leaves nothing to replay"


def test_a_short_certificate_reads_no_sample(path):
    store = make_store(path, random_ticks(5, 400))
    whole = store.fold(2).certificate
    for segment in path.glob("samples/*"):
        segment.unlink()
    short = store.fold(2).short_certificate
    assert short | {key: whole[key] for key in ("content_sha256", "left_out")} == whole


def test_a_fold_checks_only_the_files_that_it_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_QUICK_HASH_BYTES", 0)
    monkeypatch.setattr(sql, "CHECKED_FOLD_BYTES", 0)
    path = tmp_path / "it's [a] *"
    spec = SPEC | {"walk_forward": {"every": "30s", "train": "30s"}}
    with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
        for start in (0, 150):
            guard.push(table(steady(start, start + 150)))
            guard.commit()
    store, calls = sg.open(path), ("fold_train({})", "fold_test({})")
    late = [query(store, f"FROM {call.format(8)}") for call in calls]
    first = min((path / "samples").iterdir())
    contents = bytearray(first.read_bytes())
    contents[len(contents) // 3] ^= 1
    first.write_bytes(contents)
    assert [query(store, f"FROM {call.format(8)}") for call in calls] == late
    for call in calls:
        for number in (2, "8 - 6"):
            with pytest.raises(sg.DamagedStore, match=first.name):
                store.sql(f"FROM {call.format(number)}")
    with pytest.raises(sg.DamagedStore, match=first.name):
        len(store.fold(2).test)


def test_kernels_run_with_no_folder_for_their_cache(tmp_path):
    """Permissions do not hold for root, so numba is left with one folder, which cannot be made."""
    (tmp_path / "file").touch()
    environment = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    code = "import streamguard as sg; print(sg.purge(range(10), range(2, 12), [2, 3], embargo=2))"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.stdout == "[8 9]\n" and done.stderr.count("NUMBA_CACHE_DIR") == 1, done.stderr
