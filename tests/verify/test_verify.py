"""`verify` passes what is honest, and names each planted fault."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SPEC, START, S, cli, make_store, random_ticks, steady

import streamguard as sg
from streamguard.engine import driver
from streamguard.guard import recorder
from streamguard.store.certificate import METADATA_KEY, hash_rows
from streamguard.store.writer import Writer

TICKS = steady(0, 100, bid_size=3.0, ask_size=1.0)
ROW = "X at 2024-05-01T13:00:09Z"  # the sixth


def changed(table, column, change, row=5):
    values = table[column].to_pylist()
    values[row] = change(values[row])
    position = table.column_names.index(column)
    return table.set_column(position, column, pa.array(values, table[column].type))


def without_row(table, row=5):
    return pa.concat_tables([table.slice(0, row), table.slice(row + 1)])


FORGERIES = {
    "changed label": (lambda t, _: changed(t, "label", lambda v: 1 - abs(v)), f"{ROW}: label is"),
    "changed feature": (lambda t, _: changed(t, "ofi", lambda v: v + 1e-9), f"{ROW}: ofi is"),
    "changed weight": (lambda t, _: changed(t, "weight", lambda v: 2 * v), f"{ROW}: weight should"),
    "dropped row": (lambda t, _: without_row(t), f"{ROW}: the row is missing"),
    "doubled row": (lambda t, _: pa.concat_tables([t[:6], t[5:]]), f"{ROW}: it is repeated"),
    "row from after the cutoff": (
        lambda t, later: pa.concat_tables([t, later.slice(len(t), 1)]),
        "X at 2024-05-01T13:00:56Z: it became known after the cutoff",
    ),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("store"), TICKS)


def forge(path, table, certificate):
    pq.write_table(table.replace_schema_metadata({METADATA_KEY: json.dumps(certificate)}), path)
    return path


def test_an_honest_set_passes_however_it_is_saved(store, tmp_path):
    train = store.fold(2).train
    verdict = sg.verify(
        store.path, forge(tmp_path / "set", train.table, train.certificate), replay=True
    )
    assert verdict.checks == {"integrity": [], "rules": [], "replay": []}


@pytest.mark.parametrize("rehashed", [False, True])
@pytest.mark.parametrize("name", FORGERIES)
def test_a_forged_set_fails(store, tmp_path, name, rehashed):
    forgery, message = FORGERIES[name]
    train = store.fold(2).train
    table = forgery(train.table, store.training_set().table)
    resealed = {"content_sha256": hash_rows(table), "rows": len(table)} if rehashed else {}
    verdict = sg.verify(store.path, forge(tmp_path / "set", table, train.certificate | resealed))
    assert any(message in fault for fault in verdict.checks["rules"]), verdict
    assert rehashed or "do not match the certificate" in verdict.checks["integrity"][0]


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"store_id": "0"}, "another store"),
        ({"snapshot": 9}, "does not have"),
        ({"cutoff": "2030-01-01"}, "after its snapshot's watermark"),
        ({"fold": 1}, "fold 1 does not have"),
        ({"embargo": "1h"}, "embargo should be"),
        ({"left_out": {}}, "left_out should be"),
        ({"cutoff": "soon"}, "damaged"),
    ],
)
def test_a_false_claim_fails(store, tmp_path, claim, message):
    train = store.fold(2).train
    verdict = sg.verify(store.path, forge(tmp_path / "set", train.table, train.certificate | claim))
    assert message in verdict.faults[0]


@pytest.mark.parametrize("table", ["ticks", "samples", "folds", "commits"])
def test_a_damaged_segment_is_named(path, table):
    make_store(path, TICKS)
    segment = max(path.glob(f"{table}/*.parquet"))
    contents = bytearray(segment.read_bytes())
    contents[len(contents) // 3] ^= 1
    segment.write_bytes(contents)
    assert f"{segment} is damaged" in cli("verify", path, status=1).stdout
    segment.unlink()
    assert sg.verify(path).faults[0].startswith(f"{segment} is missing")


@pytest.mark.parametrize(
    ("table", "fault", "check", "message"),
    [
        ("samples", without_row, "rules", f"{ROW}: the ticks give this sample"),
        ("samples", lambda t: changed(t, "label", lambda v: 1 - abs(v)), "rules", f"{ROW}: label"),
        ("samples", lambda t: changed(t, "ret", lambda v: v + 1e-7), "rules", f"{ROW}: ret should"),
        (
            "samples",
            lambda t: changed(t, "outcome", lambda v: "censored"),
            "rules",
            "without a gap",
        ),
        (
            "samples",
            lambda t: changed(t, "known_time", lambda v: START + 9 * S),
            "rules",
            "known_time",
        ),
        (
            "samples",
            lambda t: changed(t, "t1", lambda v: START + 13 * S),
            "rules",
            "reached before t1",
        ),
        (
            "samples",
            lambda t: changed(t, "volatility", lambda v: v * 1.001),
            "rules",
            f"{ROW}: volatility",
        ),
        ("samples", lambda t: changed(t, "ofi", lambda v: v + 1), "replay", f"{ROW}: ofi is"),
        (
            "ticks",
            lambda t: changed(t, "reason", lambda v: 4),
            "rules",
            "is valid, but was ignored",
        ),
        (
            "folds",
            lambda t: changed(t, "train_rows", lambda v: v + 1, 0),
            "rules",
            "fold 1: it should",
        ),
        (
            "folds",
            lambda t: changed(t, "test_start", lambda v: START, 0),
            "rules",
            "fold 1: its test",
        ),
        ("folds", lambda t: t[:-1], "rules", "no fold has the cutoff 2024-05-01 13:01:30"),
    ],
)
def test_a_faulty_writer_is_caught_although_its_hashes_match(
    path, monkeypatch, table, fault, check, message
):
    stage = Writer.stage
    with monkeypatch.context() as patch:
        patch.setattr(
            Writer,
            "stage",
            lambda w, name, rows: stage(w, name, fault(rows) if name == table else rows),
        )
        make_store(path, TICKS)
    verdict = sg.verify(path, replay=True)
    assert verdict.checks["integrity"] == []
    assert any(message in fault for fault in verdict.checks[check]), verdict


@pytest.mark.parametrize("sampling", [{"ticks": 3}, {"cusum_bps": 2}])
@pytest.mark.parametrize("row", [0, 5, -1])
def test_a_missing_event_sample_is_caught(path, monkeypatch, sampling, row):
    record = recorder.Recorder.take_samples
    monkeypatch.setattr(
        recorder.Recorder, "take_samples", lambda r, t: record(r, without_row(t, row % len(t)))
    )
    make_store(path, TICKS, SPEC | {"sampling": sampling})
    assert any("the store lacks it" in fault for fault in sg.verify(path).faults)


def test_an_engine_that_looks_one_tick_ahead_is_caught(path, monkeypatch):
    """It reads each quote's size from the next one, in the store and in the replay."""
    take = driver.Engine.take

    def peeking(engine, feed, symbol, start, stop):
        sizes = feed.bid_size.copy()
        sizes[start : max(stop - 1, start)] = feed.bid_size[start + 1 : stop]
        sizes.flags.writeable = False
        take(engine, feed._replace(bid_size=sizes), symbol, start, stop)

    monkeypatch.setattr(driver.Engine, "take", peeking)
    ticks = [tick for tick in random_ticks(2, symbols="X") if tick.get("bid_size", -1) >= 0]
    make_store(path, ticks, SPEC | {"features": {"micro": {"kind": "microprice_offset"}}})
    verdict = sg.verify(path, replay=True, stops=5)
    assert verdict.checks["integrity"] == []
    assert "micro is" in verdict.checks["rules"][0]
    assert any("micro is" in f and "stopped at t0" in f for f in verdict.checks["replay"])


def test_a_fault_is_found_among_many_symbols(path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    take = recorder.Recorder.take_samples
    monkeypatch.setattr(recorder.Recorder, "take_samples", lambda r, t: take(r, t[:-1]))
    make_store(path, [tick for symbol in "ABC" for tick in steady(0, 20, symbol)], SPEC)
    assert [fault[:27] for fault in sg.verify(path).faults] == ["C at 2024-05-01T13:00:15Z: "]
