"""Correcting a store: a rebuild equals a store that was given the right ticks from the start."""

import os
import shlex
import subprocess
import sys

import pytest
from book_messages import random_messages
from mqtt_messages import as_json
from support import (
    SPEC,
    START,
    S,
    cli,
    make_store,
    query,
    quote,
    random_ticks,
    samples,
    steady,
    table,
)
from table_files import as_parquet

import streamguard as sg
from streamguard.core.times import format_time
from streamguard.guard.admission import LIVE
from streamguard.guard.guard import open_ingress
from streamguard.guard.inbox import Inbox
from streamguard.ingest.rebuild import catch_up
from streamguard.sources import merge

TRADE_PRICES = SPEC | {"price": "trade", "features": {}}
TRADE_PRICES["label"] = {"horizon": "4s", "max_gap": "60s"}
HOURS = SPEC | {"hours": {"calendar": "XNYS"}}
OPEN = 1800 * S  # from START to that day's open


def at(seconds):
    return START + round(seconds * S)


def between(ticks, start, end):
    return [tick for tick in ticks if at(start) <= tick["time"] < at(end)]


def drop(symbol, start, end):
    return f"{symbol}:{format_time(at(start))}..{format_time(at(end))}"


def spoiled(ticks):
    return [t | {n: t[n] + 0.02 for n in ("bid", "ask", "price") if n in t} for t in ticks]


@pytest.fixture
def file(tmp_path):
    def saved(ticks):
        return as_parquet(tmp_path / f"{len(list(tmp_path.glob('*.parquet')))}.parquet", ticks)

    return saved


@pytest.fixture
def new(tmp_path):
    return tmp_path / "NEW_STORE"


def load(store, files, spec=SPEC):
    return sg.ingest(store, files, sg.Spec.from_dict(spec))


def live_store(path, ticks):
    ingress = open_ingress(path, sg.Spec.from_dict(SPEC))
    Inbox(ingress).accept(0, [as_json(ticks)])
    ingress.close()


def assert_made_of(store, ticks, spec=SPEC):
    right = make_store(store.with_name("right"), ticks, spec)
    assert samples(store) == samples(right) != []
    for text in (
        "FROM gaps ORDER BY ALL",
        "SELECT count(*) FROM quotes",
        "SELECT count(*) FROM trades",
    ):
        assert query(store, text) == query(right, text), text


def follow_advice(path, files):
    """Run, in this process, the rebuild that `ingest` advises. Returns whether it replaces."""
    with pytest.raises(sg.InputError, match="run: streamguard rebuild") as refusal:
        sg.ingest(path, files)
    old, new, *words = shlex.split(str(refusal.value).partition("run: streamguard rebuild")[2])
    replaces = words[0] == "--replace"
    sg.rebuild(old, path.with_name(new), **{"replace" if replaces else "files": words[replaces:]})
    return replaces


@pytest.mark.parametrize(
    ("spec", "shift", "rows"),
    [(SPEC, 0, 32), (TRADE_PRICES, 0, 64), (HOURS, OPEN - 40 * S, 64)],
)
def test_a_replacement_wins_over_its_symbols_kinds_and_span(
    path, new, file, monkeypatch, spec, shift, rows
):
    monkeypatch.setattr(merge, "BATCH_ROWS", rows)
    ticks = [tick | {"time": tick["time"] + shift} for tick in random_ticks(3, 600)]
    kind = "price" if spec is TRADE_PRICES else "bid"
    own = [n for n, t in enumerate(ticks) if t["symbol"] == "A" and kind in t]
    first, last = (ticks[own[len(own) * n // 4]]["time"] for n in (1, 3))
    wrong = {n for n in own if first <= ticks[n]["time"] <= last}
    load(path, file([spoiled([t])[0] if n in wrong else t for n, t in enumerate(ticks)]), spec)
    result = sg.rebuild(path, new, replace=file([ticks[n] for n in sorted(wrong)]))
    assert result.replaced == len(wrong)
    assert_made_of(new, ticks, spec)
    assert samples(path) != samples(new)


DAY = steady(20, 40)
TRADES = [{"time": t["time"], "symbol": "X", "price": t["bid"], "size": 5.0} for t in DAY]
BAD_DAYS = {
    "other prices": (spoiled(DAY), DAY),
    "a quote too many": ([*DAY[:9], quote(24.2, 100.1), *DAY[9:]], DAY),
    "the first quote": (spoiled(DAY[:1]) + DAY[1:], DAY),
    "the order of a tie": (
        [*DAY[:9], quote(24, 100.1), *DAY[9:]],
        [*DAY[:8], quote(24, 100.1), *DAY[8:]],
    ),
    "trades": (DAY + spoiled(TRADES), DAY + TRADES),
}


@pytest.mark.parametrize("name", BAD_DAYS)
def test_a_corrected_day_is_refused_plainly_and_the_advice_replaces_it(path, new, file, name):
    (bad, good), others = BAD_DAYS[name], [steady(0, 20), steady(40, 60)]
    files, fixed = [file(part) for part in (*others, bad)], file(good)
    load(path, files)
    with pytest.raises(sg.InputError, match="replace="):
        sg.rebuild(path, new, fixed)
    assert not new.exists() and follow_advice(path, fixed)
    assert_made_of(new, sorted(others[0] + good + others[1], key=lambda tick: tick["time"]))
    assert sg.ingest(new, [*files[:2], fixed]).files == []
    with pytest.raises(sg.InputError, match="is older"):
        sg.ingest(new, files[2])


@pytest.mark.parametrize("stored", [[], DAY[::2], DAY], ids=["missing", "thinned", "equal"])
def test_a_file_that_only_adds_needs_no_replace(path, new, file, stored):
    load(path, file(steady(0, 20) + stored + steady(40, 60)))
    assert not follow_advice(path, file(DAY))
    assert_made_of(new, steady(0, 60))


def test_told_to_skip_the_stored_quotes_stand(path, new, file):
    load(path, file(steady(0, 30)))
    reader = sg.TickReader(overlap="skip")
    assert sg.rebuild(path, new, file(spoiled(DAY)), reader=reader).overlapped == 20
    assert_made_of(new, steady(0, 30) + spoiled(steady(30, 40)))


def test_live_quotes_give_way_only_to_a_replacement(path, new, file, tmp_path):
    def restamped(ticks):
        return [tick | {"time": tick["time"] + 7} for tick in ticks]

    live_store(path, steady(0, 50) + steady(70, 90))
    sg.rebuild(path, tmp_path / "filled", file(restamped(steady(40, 80))))
    assert query(tmp_path / "filled", "FROM gaps") == [] != query(path, "FROM gaps")
    assert follow_advice(path, file(restamped(DAY)))
    assert_made_of(new, steady(0, 20.5) + restamped(DAY) + steady(40, 50) + steady(70, 90))


def test_a_file_that_was_read_wrongly_replaces_itself(path, new, file):
    day = file(steady(0, 30))
    load(path, day)
    assert sg.rebuild(path, new, replace=day).replaced == 60


def test_a_replacement_of_values_keeps_other_symbols_values(path, new, tmp_path):
    head, time = "name,symbol,known_at,value\n", format_time(START)
    (tmp_path / "a.csv").write_text(f"{head}rate,A,{time},1\nrate,B,{time},2\n")
    (tmp_path / "b.csv").write_text(f"{head}rate,A,{time},3\n")
    load(path, tmp_path / "a.csv")
    with pytest.raises(sg.InputError, match="different values of 'rate'"):
        sg.rebuild(path, new, tmp_path / "b.csv")
    sg.rebuild(path, new, replace=tmp_path / "b.csv")
    assert sorted(row["value"] for row in query(new, "FROM external_values")) == [2, 3]


def split(factor, seconds=30):
    return {"time": at(seconds), "symbol": "X", "factor": factor}


SPLIT = steady(0, 30) + [t | {"bid": t["bid"] / 4, "ask": t["ask"] / 4} for t in steady(30, 60)]


def test_an_adjustment_is_taken_in_behind_the_clock_once(path, new, file, tmp_path):
    load(path, file(SPLIT))
    assert not follow_advice(path, [file([split(0.25)] * 2), file([split(0.25)])])
    sg.rebuild(new, tmp_path / "again", file([split(0.25), split(1.0, 50)]))
    assert_made_of(new, [split(0.25), *SPLIT])
    assert query(path, "FROM gaps") and samples(tmp_path / "again") == samples(new)
    assert len(query(tmp_path / "again", "FROM adjustments")) == 2


def test_a_wrong_adjustment_is_replaced_or_added_to(path, new, file, tmp_path):
    load(path, [file(SPLIT), file([split(0.4)])])
    with pytest.raises(sg.InputError, match="different adjustments"):
        sg.rebuild(path, new, fixed := file([split(0.25)]))
    for choice, factors in (("add", [0.25, 0.4]), ("skip", [0.4])):
        sg.rebuild(path, tmp_path / choice, fixed, reader=sg.TickReader(overlap=choice))
        assert sorted(r["factor"] for r in query(tmp_path / choice, "FROM adjustments")) == factors
    assert follow_advice(path, fixed)
    assert_made_of(new, [split(0.25), *SPLIT])


def test_a_late_live_adjustment_counts_and_outlasts_a_drop(path, new, tmp_path):
    live_store(path, SPLIT)
    ingress = open_ingress(path)
    ingress.admit(sg.TickReader(time_unit="ns").read(table([split(0.25)])), LIVE)
    ingress.close()
    sg.rebuild(path, new)
    assert_made_of(new, [split(0.25), *SPLIT])
    sg.rebuild(new, tmp_path / "holed", drop=drop("X", 29, 31))
    assert len(query(tmp_path / "holed", "FROM adjustments")) == 1


@pytest.mark.parametrize(
    ("spec", "shift", "messy", "with_file"),
    [
        (SPEC, 0, True, False),
        (SPEC, 0, True, True),
        (TRADE_PRICES, 0, False, True),
        (HOURS, 1790, False, False),
    ],
)
def test_a_drop_is_a_gap_that_no_label_spans(path, new, file, spec, shift, messy, with_file):
    ticks = random_ticks(5, 700, ["A:B", "C"], messy)
    ticks = [tick | {"time": tick["time"] + shift * S} for tick in ticks]
    make_store(path, ticks, spec)
    holes = [(shift + 40, shift + 43), (shift + 90, shift + 93)]  # Each is under max_gap.
    other = steady(shift, shift + 30, "Z") if with_file else []
    result = sg.rebuild(
        path, new, [file(other)] if other else [], drop=[drop("A:B", *hole) for hole in holes]
    )
    gone = [
        t for h in holes for t in between(ticks, *h) if t["symbol"] == "A:B" and "loss" not in t
    ]
    assert result.dropped == len(gone)
    left = [t | {"loss": True} if any(t is each for each in gone) else t for t in ticks]
    assert samples(new) == samples(make_store(new.with_name("right"), other + left, spec))

    def spanning(store):
        labels = [s for s in samples(store) if s["symbol"] == "A:B" and s["t1"]]
        return [s for s in labels for tick in gone if s["t0"] <= tick["time"] < s["t1"]]

    assert spanning(path) and not spanning(new)
    assert spec is not HOURS or sg.verify(new, replay=True).faults == []


def test_a_replacement_mends_a_gap_only_if_it_covers_both_sides(path, new, file, tmp_path):
    load(path, file(steady(0, 60)))
    sg.rebuild(path, tmp_path / "holed", drop=[("X", at(30), at(33))])
    sg.rebuild(tmp_path / "holed", tmp_path / "part", replace=file(steady(20, 31)))
    assert len(query(tmp_path / "part", "FROM gaps")) == 1
    sg.rebuild(tmp_path / "holed", tmp_path / "both", replace=file(DAY), drop=drop("X", 22, 23))
    assert query(tmp_path / "both", f"FROM gaps WHERE epoch_ns(end_time) = {at(23)}")
    sg.rebuild(tmp_path / "holed", new, replace=file(DAY))
    assert_made_of(new, steady(0, 60))


@pytest.mark.parametrize("numbered", [False, True])
def test_a_day_that_end_cut_loads_again(path, new, file, numbered):
    ticks = steady(0, 60)
    if numbered:
        ticks = [tick | {"source": "s", "source_seq": n} for n, tick in enumerate(ticks)]
    days = [file(ticks[:60]), file(ticks[60:])]
    load(path, days)
    sg.rebuild(path, new, end=at(30))
    assert sg.ingest(new, days).files == [str(days[1])]
    assert_made_of(new, ticks)


def test_no_book_from_after_the_end_is_kept(path, new):
    messages = random_messages(1)
    with sg.Guard(path) as guard:
        guard.push(messages)
    sg.rebuild(path, new, end=messages[len(messages) // 2]["time"])
    assert list(path.glob("books/*")) and not list(new.glob("books/*"))


@pytest.mark.parametrize("cut", [{"start": at(10)}, {"end": at(50)}, {"drop": drop("X", 20, 40)}])
def test_a_file_that_was_cut_in_part_is_not_taken_for_a_copy(path, new, file, tmp_path, cut):
    day = file(steady(0, 60))
    load(path, day)
    sg.rebuild(path, tmp_path / "cut", **cut)
    follow_advice(tmp_path / "cut", day)
    assert query(new, "SELECT time, bid FROM quotes") == query(path, "SELECT time, bid FROM quotes")


def test_a_catch_up_keeps_to_the_corrections(path, new, file):
    make_store(path, steady(0, 30) + steady(0, 30, "Y"))
    options = {
        "drop": drop("Y", 25, 45),
        "replace": file(spoiled(DAY)),
        "end": at(55),
        "start": at(1),
    }
    sg.rebuild(path, new, **options)
    make_store(path, steady(30, 50) + steady(30, 50, "Y"))
    sg.rebuild(path, new, **options)
    make_store(path, steady(50, 60))
    sg.rebuild(path, new)
    x = steady(1, 20) + spoiled(DAY) + steady(40, 55)
    y = [*steady(1, 25, "Y"), quote(25, 1, "Y", loss=True), *steady(45, 50, "Y")]
    assert samples(new) == samples(make_store(new.with_name("right"), x + y))
    for other in ({"drop": drop("X", 2, 3)}, {"end": at(9)}, {"replace": file(DAY)}):
        with pytest.raises(sg.InputError, match="already rebuilt"):
            sg.rebuild(path, new, **other)


def test_following_a_live_feed_goes_past_the_end_after_a_gap(path, new):
    make_store(path, steady(0, 30))
    sg.rebuild(path, new, end=at(29))
    for start in (30, 40):
        make_store(path, steady(start, start + 10))
        ingress = open_ingress(new)
        catch_up(ingress, path)
        ingress.close()
    assert_made_of(new, [*steady(0, 29), quote(29, 1, loss=True), *steady(30, 50)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": drop("Y", 0, 9)}, "matches no tick"),
        ({"drop": [drop("X", 0, 9), drop("X", 70, 80)]}, "13:01:10Z.* matches no tick"),
        ({"drop": "X:2024-05-01..2024-05-01"}, "is empty"),
        ({"drop": "X"}, "is not SYMBOL:FROM..TO"),
        ({"drop": "X:2024-05-01..soon"}, "is not a time"),
        ({"start": at(9), "end": at(9)}, "must be before"),
        ({"end": at(99)}, "no tick lies beyond end="),
        ({"start": at(99)}, "no tick lies between"),
        ({"reader": sg.TickReader(overlap="skip")}, "no effect"),
        ({"replace": steady(0, 9, "Y")}, "replaces nothing"),
    ],
)
def test_an_option_with_no_effect_is_an_error(path, new, file, options, message):
    make_store(path, steady(0, 30))
    if "replace" in options:
        options = {"replace": file(options["replace"])}
    with pytest.raises(sg.InputError, match=message):
        sg.rebuild(path, new, **options)
    assert not new.exists()


def test_every_file_after_replace_wins_and_none_before(path, new, file):
    load(path, file(spoiled(steady(20, 60))))
    older, *fixes = (file(steady(start, start + 20)) for start in (0, 20, 40))
    output = cli("rebuild", path, new, older, "--replace", *fixes, "--drop", drop("X", 5, 6)).stdout
    assert "replaced 80 stored ticks" in output and "dropped 2 ticks" in output


KILLED = """
import os, sys, streamguard as sg
from streamguard.store.writer import Writer
Writer.commit = lambda self, *_: (self.written(), os.kill(os.getpid(), 9))
sg.rebuild(*sys.argv[1:])
"""


def test_a_killed_rebuild_can_be_run_again_but_no_other_store_is_cleared(path, new, tmp_path):
    make_store(path, steady(0, 30))
    assert subprocess.run([sys.executable, "-c", KILLED, path, new]).returncode == -9
    assert os.listdir(new / "ticks")
    sg.rebuild(path, new, spec=sg.Spec.from_dict(spec := SPEC | {"sampling": {"ticks": 2}}))
    assert_made_of(new, steady(0, 30), spec)
    assert sg.verify(new).faults == []
    sg.Guard(tmp_path / "empty").close()
    with pytest.raises(sg.InputError, match="already a store"):
        sg.rebuild(path, tmp_path / "empty")
