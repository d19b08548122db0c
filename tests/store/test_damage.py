"""Each kind of file is cut, bit-flipped and lost. The result is right, or the advice cures it."""

import re
import shlex
import shutil

import duckdb
import msgspec
import pyarrow.parquet as pq
import pytest
from book_messages import message
from support import (
    ROOT,
    SPEC,
    START,
    S,
    assert_close,
    cli,
    make_store,
    query,
    samples,
    steady,
    table,
)
from typer.testing import CliRunner

import streamguard as sg
from streamguard.cli.main import app
from streamguard.store import cleanup, compaction, retrains
from streamguard.store.head import read_head
from streamguard.store.salvage import salvaged_head

SMALL = SPEC | {"features": {"momentum": {"kind": "momentum", "window": "2s"}}}
WAYS = ("cut", "flipped", "lost")


def damage(file, way):
    contents = bytearray(file.read_bytes())
    contents[len(contents) // 3] ^= 4
    if way == "lost":
        file.unlink()
    else:
        file.write_bytes(contents if way == "flipped" else file.read_bytes()[: len(contents) // 2])


def in_commits(path, *batches, spec=SMALL):
    with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
        for batch in batches:
            guard.push(batch)
            guard.commit()
    return path


def both(start, stop):
    return table(steady(start, stop, "A") + steady(start, stop, "B"))


def follow(advice, new):
    """Run the command that a message ends with, and return the store that it leaves."""
    words = shlex.split(re.search(r"streamguard ((?:rebuild|repair) .*)", advice)[1])
    done = CliRunner().invoke(app, [str(new) if word == "NEW_STORE" else word for word in words])
    assert done.exit_code == 0, done.exception
    return new if "NEW_STORE" in words else words[1]


def copy_of(original, path):
    shutil.copytree(original, path, symlinks=True)
    return path


def nth(path, table, position):
    return path / read_head(path).segments_of(table)[position].path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole")
    return in_commits(path, both(0, 40), both(40, 80), both(80, 120))


@pytest.fixture(scope="module")
def continued(whole, tmp_path_factory):
    """The samples after more ticks, had there been no damage."""
    return samples(in_commits(copy_of(whole, tmp_path_factory.mktemp("on") / "s"), both(120, 160)))


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A store with rows in every table, and its samples after more ticks."""
    path = tmp_path_factory.mktemp("varied") / "store"
    features = {"other": {"kind": "momentum", "window": "2s", "symbol": "B"}}
    hours = {"timezone": "UTC", "open": "12:00", "close": "20:00"}
    batches = [
        [{"time": START + 20 * S, "symbol": "B", "factor": 1.0001}],
        table([*steady(0, 70, "A"), *steady(0, 40, "B"), *steady(48, 60, "B")]),
        [message(t, [(100, 1)], [(100.1, 1)], True, "C") for t in range(60)],
    ]
    spec = SMALL | {"features": features, "hours": hours, "symbols": ["A", "B", "C"]}
    in_commits(path, *batches, spec=spec)
    return path, samples(go_on(copy_of(path, path.with_name("on"))))


def go_on(path):
    with sg.Guard(path) as guard:
        guard.push(table(steady(70, 80, "A") + steady(60, 80, "B")))
    return path


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["ticks", "samples", "folds", "commits", "open_labels"])
def test_no_view_reads_a_damaged_segment(whole, path, name, way):
    view = {"ticks": "quotes", "commits": "snapshots"}.get(name, name)
    damage(file := nth(copy_of(whole, path), name, -1), way)
    with pytest.raises(sg.DamagedStore, match=f"{file.name} is .* --salvage"):
        sg.open(path).sql(f"FROM {view}")
    with duckdb.connect(path / "catalog.duckdb", read_only=True) as client:
        client.execute(f"SET VARIABLE streamguard_root = '{path}'")
        with pytest.raises(duckdb.Error, match=file.name):
            client.sql(f"SELECT count(*) FROM {view}").fetchall()
        assert client.sql("FROM gaps").fetchall() == [], "other tables still read"


def test_no_macro_or_command_reads_a_flipped_sample(whole, path):
    damage(file := nth(copy_of(whole, path), "samples", 1), "flipped")
    store = sg.open(path)
    calls = ["training_set()", "fold_train(2)", "fold_test(1)", "folds", "cpcv_split(3, [1])"]
    for call in [*calls, "purged_split('2024-05-01 13:01', NULL)"]:
        with pytest.raises(sg.DamagedStore, match=file.name):
            store.sql(f"FROM {call}")
    with pytest.raises(sg.DamagedStore, match=file.name):
        len(store.fold(1).test)
    assert "--salvage" in cli("sql", path, "SELECT sum(ret) FROM samples", status=1).stderr


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *zip(
            ("samples", "folds", "commits", "gaps", "open_labels", "units"),
            WAYS[::-1] * 2,
            strict=True,
        ),
        *zip(("waiting", "sessions", "books"), WAYS, strict=True),
    ],
)
def test_the_guard_goes_on_and_salvage_loses_no_tick(varied, path, tmp_path, name, way):
    original, expected = varied
    damage(file := nth(copy_of(original, path), name, 0), way)
    [fault] = sg.verify(path).faults
    assert file.name in fault
    assert samples(cured := follow(fault, tmp_path / "new")) == samples(original)
    assert name != "samples" or sg.verify(cured).faults == []
    go_on(path)
    if name != "samples":
        assert samples(path) == expected
    assert read_head(path).commit.samples == len(expected)


@pytest.mark.parametrize("way", WAYS)
def test_a_damaged_checkpoint_costs_only_time(whole, continued, path, way):
    damage(copy_of(whole, path) / "checkpoint.npz", way)
    assert samples(in_commits(path, both(120, 160))) == continued


@pytest.mark.parametrize(("position", "way"), list(enumerate(WAYS)))
def test_salvage_makes_a_gap_of_unreadable_ticks(whole, continued, path, tmp_path, position, way):
    damage(nth(copy_of(whole, path), "ticks", position), way)
    [fault] = sg.verify(path).faults
    with pytest.raises(sg.DamagedStore, match="--salvage"):
        sg.rebuild(path, tmp_path / "new")
    cured = follow(fault, tmp_path / "new")
    in_commits(cured, both(120, 125))  # A gap is listed once a quote ends it.
    assert sg.verify(cured, replay=True).faults == []
    gaps = query(cured, "FROM gaps ORDER BY symbol")
    expected = [(symbol, "loss", 80) for symbol in "AB" if position]  # None precedes a first quote.
    assert [(gap["symbol"], gap["cause"], gap["lost"]) for gap in gaps] == expected
    start, end = START + 40 * position * S, START + (40 * position + 39) * S
    assert all(gap["start_time"] <= start and end <= gap["end_time"] for gap in gaps)
    labelled = [row for row in samples(cured) if row["outcome"] != "censored"]
    assert labelled and not any(start - 4 * S <= row["t0"] <= end for row in labelled)
    # With its checkpoint, the old store needs none of its ticks.
    assert samples(in_commits(path, both(120, 160))) == continued


@pytest.mark.parametrize(
    ("sampling", "positions"),
    [
        ({"every": "1s"}, [0]),
        ({"every": "1s"}, [2]),
        ({"ticks": 1}, [2]),
        ({"ticks": 1}, [0, 1, 2]),
    ],
)
def test_a_restart_across_unreadable_ticks_repeats_no_sample(path, tmp_path, sampling, positions):
    spec = SMALL | {"sampling": sampling}
    batches = [table(steady(start, start + 20)) for start in range(0, 80, 20)]
    expected = {
        row["t0"]: row for row in samples(in_commits(tmp_path / "all", *batches, spec=spec))
    }
    before = samples(in_commits(path, *batches[:3], spec=spec))
    for position in positions:
        damage(nth(path, "ticks", position), "cut")
    (path / "checkpoint.npz").unlink()
    after = samples(in_commits(path, table(steady(30, 30.5)), batches[3], spec=spec))
    assert after[: len(before)] == before and len({row["t0"] for row in after}) == len(after)
    assert sg.open(path).status()["symbols"]["X"]["ignored"] == {"late": 1}
    fresh = [row for row in after if row["t0"] > START + 68 * S]
    assert len(fresh) > 5
    assert_close(fresh, [expected[row["t0"]] for row in fresh])


def test_a_window_into_a_damaged_segment_gives_null(path, tmp_path):
    spec = SMALL | {"features": {"other": {"kind": "momentum", "window": "2s", "symbol": "B"}}}
    others = [table(steady(t, t + 30, "B")) for t in range(0, 150, 30)]
    own = table(steady(0, 150, "A"))

    def feature(store):
        with sg.Guard(store) as guard:
            guard.push(own, refold=True)
        found = query(store, "FROM samples WHERE symbol = 'A' ORDER BY t0")
        return {(row["t0"] - START) // S: row["other"] for row in found}

    expected = feature(copy_of(in_commits(path, *others, spec=spec), tmp_path / "whole"))
    damage(nth(path, "ticks", 1), "flipped")
    # A window reaches back 2 s, and then a minute for the quotes that stand at its start.
    found = feature(path)
    nulls = [t for t in found if found[t] != expected[t]]
    assert nulls == list(range(31, nulls[-1] + 1)) and 66 <= nulls[-1] < 125
    assert {found[t] for t in nulls} == {None}
    assert None not in [expected[t] for t in range(30, 68)]
    with pytest.raises(sg.DamagedStore, match="--salvage"):
        sg.evaluate(path)


def test_a_lost_list_of_files_stops_no_new_file_and_doubles_no_old_one(path, tmp_path):
    for start in (0, 20):
        pq.write_table(table(steady(start, start + 20)), tmp_path / f"{start}.parquet")
        sg.ingest(path, [tmp_path / f"{start}.parquet"], sg.Spec.from_dict(SMALL))
        nth(path, "files", -1).unlink()
    with pytest.raises(sg.InputError, match="older than what the store has"):
        sg.ingest(path, [tmp_path / "20.parquet"])
    assert len(query(path, "FROM quotes")) == 80


def test_compaction_goes_around_a_damaged_segment(path, monkeypatch):
    monkeypatch.setattr(compaction, "FAN_IN", 3)
    with sg.Guard(path, sg.Spec.from_dict(SMALL)) as guard:
        for start in range(0, 80, 10):
            guard.push(table(steady(start, start + 10)))
            guard.commit()
            if start == 0:
                damage(file := nth(path, "ticks", 0), "cut")
            guard._ingress.writer.finish_compaction()
    ticks = read_head(path).segments_of("ticks")
    assert path / ticks[0].path == file and ticks[1].merges and len(ticks) <= 5
    assert sum(segment.rows for segment in ticks) == 160 and file.name in sg.verify(path).faults[0]


def test_a_file_brings_back_what_was_lost(path, tmp_path):
    files = [tmp_path / f"{start}.parquet" for start in (0, 20, 40)]
    for file in files:
        pq.write_table(table(steady(int(file.stem), int(file.stem) + 20)), file)
        sg.ingest(path, [file], sg.Spec.from_dict(SMALL))
    nth(path, "ticks", 1).unlink()
    sg.rebuild(path, tmp_path / "at once", files[1:], salvage=True)
    sg.rebuild(path, tmp_path / "new", salvage=True)
    assert sg.rebuild(tmp_path / "new", tmp_path / "later", files).files == [str(files[1])]
    for name in ("at once", "later"):
        assert len(query(tmp_path / name, "FROM quotes")) == 120


def test_salvage_keeps_adjustments_and_consumers(path, tmp_path):
    split = [{"time": START + 70 * S, "symbol": "X", "factor": 1.001}]
    store = sg.open(in_commits(path, split, table(steady(0, 100))))
    for name in ("kept", "damaged"):
        next(iter(store.retrains(name))).done()
    for file in (nth(path, "ticks", 0), nth(path, "folds", 0)):
        file.unlink()
    damage(retrains.progress_path(path, "damaged"), "cut")
    sg.rebuild(path, new := tmp_path / "new", salvage=True)
    assert samples(new) == samples(path) and len(query(new, "FROM adjustments")) == 1
    assert next(sg.open(new).retrains("kept").polls()) is None


@pytest.mark.parametrize("way", WAYS)
def test_a_lost_head_comes_back_from_the_commits(whole, continued, path, way, caplog):
    head = (copy_of(whole, path) / "head.json").read_bytes()
    damage(path / "head.json", way)
    assert samples(path) == samples(whole)
    with pytest.raises(sg.InputError, match="already a store"):
        sg.rebuild(whole, path)
    assert msgspec.json.encode(read_head(path)) == head
    [fault] = sg.verify(path).faults
    assert fault in caplog.text and sg.verify(follow(fault, None)).faults == []
    assert samples(in_commits(path, both(120, 160))) == continued


def test_no_flipped_bit_changes_what_a_head_says(whole, path):
    file = copy_of(whole, path) / "head.json"
    contents, true = file.read_bytes(), read_head(path)
    for at in [*range(14), *range(14, len(contents), 17)]:
        file.write_bytes(contents[:at] + bytes([contents[at] ^ 1 << at % 3]) + contents[at + 1 :])
        assert read_head(path).sealed() == true, at


def test_an_older_commit_never_stands_in_for_the_head(whole, path):
    nth(copy_of(whole, path), "commits", -1).unlink()
    (path / "head.json").unlink()
    with pytest.raises(sg.DamagedStore, match="no copy"):
        sg.Guard(path)
    assert len(list(path.glob("ticks/*"))) == 3


def test_format_1_is_salvaged_without_its_head(path, tmp_path):
    original = ROOT / "tests/stores/format-1/store"
    (copy_of(original, path) / "head.json").unlink()
    with pytest.raises(sg.DamagedStore, match="--salvage --spec SPEC"):
        sg.open(path)
    with pytest.raises(sg.InputError, match="Give spec="):
        sg.rebuild(path, tmp_path / "new", salvage=True)
    sg.rebuild(path, tmp_path / "new", spec=sg.open(original).spec, salvage=True)
    assert samples(tmp_path / "new") == samples(original) and sg.verify(tmp_path / "new").ok


def test_the_chain_gives_merged_segments_their_place(path, monkeypatch):
    monkeypatch.setattr(compaction, "FAN_IN", 2)
    monkeypatch.setattr(cleanup, "GRACE_SECONDS", 0)
    true = read_head(in_commits(path, *(table(steady(t, t + 5)) for t in range(0, 35, 5))))
    monkeypatch.setattr("streamguard.store.head._copy_in_commits", lambda root: None)
    (path / "head.json").unlink()
    assert salvaged_head(path, true.spec).segments_of("ticks") == true.segments_of("ticks")
    assert true.segments_of("ticks")[0].merges


@pytest.mark.parametrize("way", WAYS)
def test_repair_writes_a_new_catalog(whole, path, way):
    damage((copy_of(whole, path) / "catalog.duckdb").resolve(), way)
    assert samples(path) == samples(whole)
    follow(f"streamguard repair {path}", None)
    with duckdb.connect(path / "catalog.duckdb", read_only=True) as client:
        assert client.sql("SELECT count(*) FROM quotes").fetchall() == [(480,)]


def test_a_flipped_digit_makes_no_consumer_skip_folds(path):
    polls = make_store(path, steady(0, 100), SMALL).retrains("desk", start=1).polls()
    [file] = path.glob("consumers/*.json")
    file.write_text(file.read_text().replace('"done":0', '"done":2'))
    with pytest.raises(sg.DamagedStore, match="Delete it"):
        next(polls)
    file.unlink()
    assert next(iter(sg.open(path).retrains("desk"))).number == 3


def test_the_original_file_brings_lost_trades_back(path, tmp_path):
    trades = [
        {"time": q["time"] + 1, "symbol": "A", "price": 100.0, "size": 2.0} for q in steady(0, 90)
    ]
    ticks = table(sorted(steady(0, 90, "A") + trades, key=lambda tick: tick["time"]))
    pq.write_table(ticks, file := tmp_path / "day.parquet")
    expected = samples(in_commits(path, ticks[:120], ticks[120:240], ticks[240:], spec=SPEC))
    damage(nth(path, "ticks", 1), "lost")
    for reader in (None, sg.TickReader(overlap="skip")):
        with pytest.raises(sg.InputError, match="under replace="):
            sg.rebuild(path, tmp_path / "new", file, salvage=True, reader=reader)
    sg.rebuild(path, tmp_path / "new", replace=file, salvage=True)
    assert samples(tmp_path / "new") == expected
