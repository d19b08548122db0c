import json
import os
import subprocess
import sys

import pytest
from support import ROOT, cli, make_store, steady


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    ticks = [*steady(0, 100, "=SUM(A1)"), *steady(100, 101, "=SUM(A1)", bid=200.0)]
    return make_store(tmp_path_factory.mktemp("store"), ticks).path


def test_status(store):
    status = json.loads(cli("status", store, "--json").stdout)
    assert status["symbols"]["=SUM(A1)"]["clock"] == "2024-05-01T13:01:39.5Z"
    assert (status["open_labels"], status["next_fold"]["clears_in"]) == (4, "28s")
    text = cli("status", store).stdout
    assert all(part in text for part in ("crossed 2", "in 28s", "effective sample size"))


def test_sql_keeps_nanoseconds_and_text_in_each_format(store):
    text = 'SELECT symbol, known_time, imbalance, -1 AS "-n" FROM samples ORDER BY t0 LIMIT 1'
    known, zone = "2024-05-01T13:00:08.000000001Z", os.environ | {"TZ": "Asia/Tokyo"}
    assert cli("sql", store, text, env=zone).stdout.split()[-4:] == [
        "=SUM(A1)",
        known,
        "NULL",
        "-1",
    ]
    as_csv = cli("sql", store, text, "--format", "csv").stdout
    assert as_csv == f"symbol,known_time,imbalance,'-n\n'=SUM(A1),{known},,-1\n"
    as_json = json.loads(cli("sql", store, text, "--format", "json").stdout)
    assert as_json == [{"symbol": "=SUM(A1)", "known_time": known, "imbalance": None, "-n": -1}]
    assert cli("sql", store, "FROM gaps", "--format", "json").stdout == "[]\n"
    assert "quotes" in cli("sql", store, "SHOW TABLES").stdout


@pytest.mark.parametrize("arguments", [["status"], ["sql", "FROM folds"]])
def test_reading_imports_no_numba(store, arguments):
    done = cli(
        arguments[0], store, *arguments[1:], env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "streamguard.store.head" in done.stderr and "numba" not in done.stderr
    assert "streamguard.views.charts" not in done.stderr


def test_export_then_verify(store, tmp_path):
    for choice in (["--fold", 2], ["--cutoff", "2024-05-01T13:01Z", "--decay", "linear"], []):
        cli("export", store, *choice, "-o", tmp_path / "set.parquet")
        assert json.loads(cli("verify", store, tmp_path / "set.parquet", "--json").stdout)["ok"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "nowhere"], "is not a store"),
        (["sql", "STORE", "FROM nothing"], "nothing does not exist"),
        (["export", "STORE", "--fold", "9", "-o", "x"], "the folds are 1 to 3"),
        (["export", "STORE", "--cutoff", "soon", "-o", "x"], "not a time"),
        (
            ["export", "STORE", "--cutoff", "2024-05-01", "-o", "x"],
            "is empty. 92 samples became known",
        ),
        (["export", "STORE", "-o", "no/folder/x"], "cannot write"),
        (["export", "STORE", "-o", "set.csv"], "an export is Parquet"),
        (["sql", "STORE", "SELECT t1 - t0 FROM samples"], "epoch_ns(t1) - epoch_ns(t0)"),
        (["verify", __file__], "the store's folder first"),
        (["verify", "STORE", "nothing.parquet"], "no such file"),
        (["ingest", "new", "nothing.csv"], "no such file"),
        (["run", "new", "--broker", "localhost"], "mqtt://HOST:PORT"),
        (["run", "new", "--broker", "mqtt://me:hunter2@127.0.0.1"], "STREAMGUARD_MQTT_PASSWORD"),
        (["publish", "x.csv", "--broker", "mqtt://127.0.0.1", "--speed", "0"], "--speed"),
    ],
)
def test_bad_usage_exits_with_2(store, tmp_path, arguments, message):
    done = cli(*(store if word == "STORE" else word for word in arguments), status=2, cwd=tmp_path)
    assert message in done.stderr and "hunter2" not in done.stderr
    assert (done.stdout, list(tmp_path.iterdir())) == ("", [])


def test_the_demo_runs_from_a_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    subprocess.run(
        [sys.executable, "-m", "zipfile", "-e", *tmp_path.glob("*.whl"), tmp_path], check=True
    )
    output = cli("demo", cwd=tmp_path).stdout  # `python -m` prefers the package in this folder.
    assert all(part in output for part in ("fold 6 cleared", "replay     ok", "Try next"))
    assert list(tmp_path.glob("streamguard/engine/__pycache__/step*.nbi"))


def test_ingest_says_what_it_did_not_use_and_what_the_spec_lacks(tmp_path):
    (tmp_path / "spec.toml").write_text('price = "trade"')
    (tmp_path / "a.csv").write_text("time,symbol,price,size\n2024-05-01 13:00:01,X,1,2\n")
    told = cli("ingest", "one", "a.csv", "--symbol", "Y", status=2, cwd=tmp_path)
    assert "--symbol Y has no effect" in told.stderr
    told = cli("ingest", "one", "a.csv", "--spec", "spec.toml", cwd=tmp_path)
    assert "names no [features]" in told.stdout
    assert "[features]" not in cli("ingest", "two", "a.csv", cwd=tmp_path).stdout


def test_a_symbol_is_printed_in_any_locale(tmp_path):
    (tmp_path / "a.csv").write_text("time,symbol,bid,ask\n2024-05-01 13:00:01,Ö,1,2\n", "utf-8")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "symbols  Ö" in cli("ingest", "store", "a.csv", cwd=tmp_path, env=ascii_only).stdout
