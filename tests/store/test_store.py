"""Training sets, the catalog, snapshots and compaction."""

import json
import shutil
import subprocess
import sys

import duckdb
import naive
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    SPEC,
    START,
    S,
    make_store,
    query,
    quote,
    random_ticks,
    rows,
    samples,
    steady,
    table,
)

import streamguard as sg
from streamguard.store import cleanup
from streamguard.store.compaction import FAN_IN


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("store"), random_ticks(7, 600))


@pytest.fixture
def client(store):
    """Stock DuckDB, far from UTC."""
    with duckdb.connect(store.path / "catalog.duckdb", read_only=True) as connection:
        connection.execute("SET TimeZone = 'America/New_York'")
        yield lambda text: rows(connection.sql(text).to_arrow_table())


def in_another_process(path, text):
    code = "import duckdb, sys; print(duckdb.connect(sys.argv[1], read_only=True).sql(sys.argv[2]).fetchall()[0][0])"  # noqa: E501
    return subprocess.check_output(
        [sys.executable, "-c", code, path / "catalog.duckdb", text], text=True
    )


@pytest.mark.parametrize("scheme", ["uniqueness", "attribution", "equal"])
@pytest.mark.parametrize(
    ("python", "in_sql", "reference"),
    [
        ({}, "", {}),
        (
            {"decay": "linear", "oldest": 0.25},
            ", decay := 'linear', oldest := 0.25",
            {"oldest": 0.25},
        ),
        (
            {"decay": "exponential", "half_life": "20s"},
            ", decay := 'exponential', half_life := INTERVAL 20 SECOND",
            {"half_life": 20 * S},
        ),
    ],
)
def test_python_and_sql_give_the_same_weights(
    store, client, tmp_path, scheme, python, in_sql, reference
):
    train = store.training_set("2024-05-01T13:01:30Z", weight=scheme, **python)
    assert rows(train.table) == client(
        f"FROM training_set('2024-05-01 13:01:30', weight := '{scheme}'{in_sql})"
    )
    expected = naive.training_rows(samples(store), START + 90 * S)
    assert rows(train.table.drop_columns("weight")) == expected
    assert train.weight == pytest.approx(naive.weights(expected, scheme, **reference), rel=1e-12)
    left_out = train.certificate["left_out"]
    assert len(train) + sum(left_out.values()) == len(samples(store))


def test_the_spec_chooses_the_default_weights(path, tmp_path):
    spec = SPEC | {"weights": {"scheme": "attribution", "decay": "exponential", "half_life": "9s"}}
    store = make_store(path, steady(0, 50), spec)
    train = store.training_set()
    assert rows(train.table) == query(store, "FROM training_set()")
    assert train.weight == pytest.approx(
        naive.weights(rows(train.table), "attribution", half_life=9 * S)
    )
    train.export(tmp_path / "set.parquet")
    assert sg.verify(path, tmp_path / "set.parquet").faults == []


def test_weights_are_equal_when_no_price_moved(path):
    train = make_store(path, [quote(t, 100) for t in range(20)]).training_set(weight="attribution")
    assert train.weight.tolist() == [1.0] * 11


@pytest.mark.parametrize(
    "cutoff",
    [
        "'2024-05-01T13:01Z'",
        "'2024-05-01 13:01'",
        "'2024-05-01 13:01:00 UTC'",
        "'2024-05-01 09:01:00-04:00'",
        "'2024-05-01 15:01:00 Europe/Berlin'",
        "TIMESTAMP '2024-05-01 13:01:00'",
        "TIMESTAMPTZ '2024-05-01 15:01:00+02'",
    ],
)
def test_a_cutoff_means_the_same_in_every_zone(store, client, cutoff):
    assert client(f"FROM training_set({cutoff})") == rows(store.training_set(START + 60 * S).table)


def test_a_cutoff_keeps_its_nanoseconds(store, client):
    known = naive.training_rows(samples(store), START + 60 * S)[-1]["known_time"]
    counts = [
        len(client(f"FROM training_set('{np.datetime64(t, 'ns')}')")) for t in (known - 1, known)
    ]
    assert counts == [len(naive.training_rows(samples(store), t)) for t in (known - 1, known)]
    assert counts[0] < counts[1]


def test_what_is_not_known_yet_is_refused(store, client):
    with pytest.raises(sg.InputError, match="after the watermark"):
        store.training_set("2025-01-01")
    for text, message in [
        ("training_set('2025-01-01')", "after the watermark"),
        ("fold_train(99)", "fold 99 has not cleared"),
        ("fold_test(0)", "fold 0 has not cleared"),
        ("training_set(weight := 'heavy')", "weight must be"),
        ("training_set((SELECT cutoff FROM folds WHERE fold = 99))", "the cutoff is null"),
        ("training_set(half_life := INTERVAL 1 HOUR)", "half_life goes with"),
        ("fold_train(1, oldest := 0.1)", "oldest goes with"),
    ]:
        with pytest.raises(duckdb.Error, match=message):
            client(f"FROM {text}")


def test_an_empty_set_says_why(store, tmp_path):
    with pytest.warns(UserWarning, match="became known only after it"):
        train = store.training_set(START)
    assert train.X.shape == (0, len(SPEC["features"]))
    with pytest.raises(sg.InputError, match="is empty"):
        train.export(tmp_path / "set.parquet")


def test_status_names_the_setting_that_would_keep_censored_samples(path):
    [note] = make_store(path, steady(0, 2000, step=100), {}).status()["notes"]
    assert "100% of the samples are censored" in note and 'max_gap = "2m"' in note


@pytest.mark.parametrize(
    ("start", "end", "embargo"), [(30, 50, 5), (0, 20, 0), (61, 62, 11), (900, 901, 1)]
)
def test_purged_split_equals_brute_force(client, start, end, embargo):
    first, last = (np.datetime64(START + t * S, "ns") for t in (start, end))
    found = client(f"FROM purged_split('{first}', '{last}', INTERVAL {embargo} SECOND)")
    tests = [row["t0"] for row in found if START + start * S <= row["t0"] < START + end * S]
    assert len(found) == len(client("FROM samples WHERE outcome <> 'censored'"))
    for row in found:
        t0, role = row["t0"], "train"
        if any(test + 4 * S < t0 <= test + (4 + embargo) * S for test in tests):
            role = "embargoed"
        if any(t0 <= test + 4 * S and t0 + 4 * S >= test for test in tests):
            role = "purged"
        assert row["role"] == ("test" if t0 in tests else role)


def test_purged_split_never_trains_on_all_for_want_of_a_bound(client):
    start = "'2024-05-01 13:01'"
    assert client(f"FROM purged_split({start}, NULL)") == client(
        f"FROM purged_split({start}, '2100-01-01')"
    )
    for bounds in (f"{start}, '2024-05-01 13:00'", f"NULL, {start}"):
        with pytest.raises(duckdb.Error, match="later than test_end"):
            client(f"FROM purged_split({bounds})")


@pytest.mark.parametrize(
    "call",
    [
        "training_set({known_time})",
        "training_set({t0})",
        "fold_train({fold})",
        "fold_test({fold})",
        "purged_split({t0}, {t1})",
        "cpcv_split({concurrency}, [{fold}])",
    ],
)
@pytest.mark.parametrize("alias", ["", "f.", "s."])
def test_a_callers_column_is_never_taken_for_one_of_ours(client, call, alias):
    """The arguments come from a table whose names are those that the macros use inside."""
    named = "SELECT fold, cutoff AS known_time, cutoff AS t0, test_end AS t1, 4 AS concurrency"
    table = f"({named} FROM folds WHERE fold <= 2)"
    columns = ("fold", "known_time", "t0", "t1", "concurrency")
    expected = []
    for texts in client(f"SELECT COLUMNS(*)::VARCHAR FROM {table} ORDER BY fold"):
        literals = {k: v if v.isdigit() else f"'{v}'" for k, v in texts.items()}
        expected += client(f"SELECT {texts['fold']} AS own, * FROM {call.format(**literals)}")
    caller, lateral = alias[:1] or "x", call.format(**{name: alias + name for name in columns})
    found = client(
        f"SELECT {caller}.fold AS own, r.* FROM {table} AS {caller}, {lateral} AS r "
        "ORDER BY own, r.t0, r.symbol"
    )
    assert found == expected != []


def test_attached_macros_ignore_the_callers_tables(store):
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE samples AS SELECT 1; CREATE TABLE folds AS SELECT 1")
        connection.execute(f"ATTACH '{store.path}/catalog.duckdb' AS guard (READ_ONLY)")
        found = connection.sql("FROM guard.fold_train(1)").to_arrow_table()
    assert rows(found) == rows(store.fold(1).train.table)


def test_a_reader_sees_whole_commits_while_the_guard_writes(path):
    with sg.Guard(path) as guard:
        assert in_another_process(path, "SELECT count(*) FROM training_set()") == "0\n"
        guard.push(table(steady(0, 3, step=1)))
        first = guard.commit()
        guard.push([quote(4, 100)])
        guard._ingress.drain()
        assert in_another_process(path, "SELECT count(*) FROM quotes") == "3\n"
    assert len(query(path, "FROM quotes")) == 4
    assert len(query(sg.open(path, snapshot=first), "FROM quotes")) == 3


def test_users_text_stays_text(tmp_path):
    names = ["it's", 'a"b', "$horizon {{utc: x}}; --", "cutoff", "n", "decay", "fault", "select"]
    spec = SPEC | {"features": {name: {"kind": "spread"} for name in names}}
    path = tmp_path / "o'brien [1] *=x $y" / "symbol=1"
    store = make_store(path, steady(0, 50, "'; DROP--") + steady(0, 50, "../=1+1"), spec)
    assert store.fold(1).train.table.column_names[-len(names) - 1 : -1] == names
    assert in_another_process(path, "SELECT min(symbol) FROM fold_test(1)") == "'; DROP--\n"
    store.fold(1).train.export(tmp_path / "it's [x].parquet")
    assert sg.verify(path, tmp_path / "it's [x].parquet", replay=True).faults == []


def test_a_moved_store_opens_and_verifies(path, tmp_path):
    expected = samples(make_store(path, steady(0, 50)))
    moved = shutil.copytree(path, tmp_path / "moved")  # This copies the catalog, not the link.
    shutil.rmtree(path)
    assert samples(moved) == expected and sg.verify(moved, replay=True).ok
    with duckdb.connect(moved / "catalog.duckdb", read_only=True) as connection:
        connection.execute(f"SET VARIABLE streamguard_root = '{moved}'")
        assert connection.sql("SELECT count(*) FROM samples").fetchall() == [(len(expected),)]
    sg.Guard(moved).close()
    assert in_another_process(moved, "SELECT count(*) FROM samples") == f"{len(expected)}\n"


def test_a_newer_format_is_refused(path):
    sg.Guard(path).close()
    head = json.loads((path / "head.json").read_text())
    (path / "head.json").write_text(json.dumps(head | {"format": 99}))
    with pytest.raises(sg.InputError, match="Upgrade streamguard"):
        sg.open(path)


def test_compaction_keeps_readers_snapshots_and_certificates(path, tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup, "GRACE_SECONDS", 0)
    code = (
        "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True)\n"
        "while input(): print(c.sql('SELECT count(bid) FROM quotes').fetchall()[0][0], flush=True)"
    )
    ticks = random_ticks(3, 30 * FAN_IN * 3)
    with sg.Guard(path, sg.Spec.from_dict(SPEC)) as guard:
        for number, start in enumerate(range(0, len(ticks), 30)):
            guard.push(table(ticks[start : start + 30]))
            snapshot = guard.commit()
            if number == 8:
                early, early_samples = snapshot, samples(path)
                sg.open(path).training_set().export(tmp_path / "early.parquet")
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                reader = subprocess.Popen(
                    [sys.executable, "-c", code, path / "catalog.duckdb"], **pipes
                )
                print("go", file=reader.stdin, flush=True)
                first_answer = reader.stdout.readline()
    assert reader.communicate("go\n\n", timeout=30)[0] == first_answer != ""
    sg.Guard(path).close()
    assert len(list(path.glob("ticks/*"))) < 2 * FAN_IN
    assert samples(sg.open(path, snapshot=early)) == early_samples
    assert samples(path) == samples(make_store(tmp_path / "whole", ticks))
    assert sg.verify(path, tmp_path / "early.parquet", replay=True).faults == []
    assert sg.verify(path, replay=True).faults == []


def test_export_neither_certifies_damage_nor_overwrites_other_files(path, tmp_path):
    store, mine = make_store(path, steady(0, 50)), tmp_path / "ticks.csv"
    mine.write_text("time,symbol")
    with pytest.raises(sg.InputError, match="not an earlier export"):
        store.training_set().export(mine)
    assert mine.read_text() == "time,symbol"
    for _ in range(2):
        store.export(edited := tmp_path / "edited.parquet")
    rows = pq.read_table(edited).replace_schema_metadata(pq.read_metadata(edited).metadata)
    pq.write_table(rows.append_column("mine", rows["ret"]), edited)
    with pytest.raises(sg.InputError, match="not an earlier export"):
        store.export(edited)
    [segment] = path.glob("samples/*")
    segment.write_bytes(b"PAR1\0\0" + segment.read_bytes()[6:])
    with pytest.raises(sg.DamagedStore, match=segment.name):
        store.training_set()


def test_a_stray_time_is_pointed_out_and_can_be_left_out(path, tmp_path):
    trade = {"time": START, "symbol": "X", "price": 100.0, "size": 1.0}
    notes = make_store(path, [*steady(0, 50), trade, quote(10**7, 100, "Y")]).status()["notes"]
    assert "1 trades came over max_lateness" in notes[0] and "start= or end=" in notes[1]
    sg.rebuild(path, tmp_path / "new", end="2024-05-02")
    assert sg.open(tmp_path / "new").status()["watermark"] == "2024-05-01T13:00:49.5Z"


def test_a_streamed_set_is_the_same_set(store, tmp_path):
    train, batches = store.fold(2).train, list(store.training_batches(fold=2, rows=7))
    assert len(batches) > 2 and pa.concat_tables(batches) == train.table
    assert (
        store.export(tmp_path / "set.parquet", fold=2)
        == train.certificate
        == store.fold(2).certificate
    )
    assert pq.read_table(tmp_path / "set.parquet") == train.table
