"""Custom features, other symbols and external values."""

import json
import random
from datetime import date

import naive
import numpy as np
import pytest
from book_messages import random_messages
from own_features import MIXED, OF_B, funding, value
from support import (
    SPEC,
    START,
    S,
    cli,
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


def moment(row):
    return row.get("known_at") or row["time"]


def pushed(path, *batches, spec=MIXED, **options):
    for batch in batches:
        with sg.Guard(path, sg.Spec.from_dict(spec), **options) as guard:
            guard.push(batch)
    return samples(path)


def test_the_features_equal_their_definitions(path):
    ticks, values = random_ticks(1, 500), funding(1, 130)
    found = pushed(path, values, table(ticks))
    markets = {s: naive.Market([t for t in ticks if t["symbol"] == s], SPEC) for s in "AB"}
    assert len(found) > 150
    for row in found:
        t0, own, other = row["t0"], markets[row["symbol"]], markets["B"]
        mids = [update["mid"] for _, update in own.steps(t0 - 2 * S, t0)]
        traded = [trade["time"] for trade in own.trades if t0 - 3 * S <= trade["time"] < t0]
        volumes = [
            sum(t["size"] for t in m.trades if t0 - 2_500_000_000 <= t["time"] < t0)
            for m in (own, other)
        ]
        known = [
            v["value"]
            for v in values
            if t0 - 9 * S <= v["known_at"] < t0 and v["symbol"] in (None, row["symbol"])
        ]
        expected = {
            "swing": max(mids) - min(mids) if mids else None,
            "age": (t0 - traded[-1]) / S if traded else None,
            "ahead": volumes[0] - volumes[1],
            "funding": known[-1] if known else None,
        }
        for name, definition in OF_B.items():
            ends = [t0, t0 - naive.ns(definition.get("window", "0s"))]
            fresh = all(other.standing(t) and t - other.standing(t)["time"] <= 5 * S for t in ends)
            expected[name] = naive.feature(other, definition, t0) if fresh else None
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-11)
    assert sg.verify(path, replay=True, stops=None).faults == []
    assert sg.open(path).spec.embargo == 13 * S


@pytest.mark.parametrize("order", ["A first", "B first", "values last", "interleaved"])
def test_interleaving_and_restarts_change_no_bit(path, tmp_path, order):
    ticks, values = random_ticks(2, 500), funding(2, 130)
    a, b = ([t for t in ticks if t["symbol"] == symbol] for symbol in "AB")
    merged = sorted(ticks + values, key=moment)
    batches = {
        "A first": [values, a[:100], a[100:], b[:30], b[30:]],
        "B first": [values, b, a[:100], a[100:]],
        "values last": [ticks, values],
        "interleaved": [merged[start : start + 70] for start in range(0, len(merged), 70)],
    }[order]
    spec = MIXED | {"symbols": ["A", "B"]}
    assert (
        pushed(path, *batches[:1], spec=spec) is not None
        and sg.verify(path, replay=True).faults == []
    )
    assert pushed(path, *batches[1:], spec=spec) == pushed(tmp_path / "at once", merged, spec=spec)
    folds = "SELECT cutoff, train_rows FROM folds"
    assert query(path, folds) == query(tmp_path / "at once", folds) != []


@pytest.mark.parametrize("seed", range(4))
def test_ticks_and_values_from_a_cutoff_on_change_nothing_before_it(path, tmp_path, seed):
    cutoff, sets = START + 50 * S, []
    for number, later in enumerate((seed, seed + 100)):
        past = [row for row in random_ticks(seed, 500) + funding(seed, 130) if moment(row) < cutoff]
        at_cutoff = [quote(50, 100 + number, "B"), value(50, float(number))]
        future = [
            row for row in random_ticks(later, 500) + funding(later, 130) if moment(row) >= cutoff
        ]
        pushed(tmp_path / str(number), past + at_cutoff + future)
        sets.append(sg.open(tmp_path / str(number)).training_set(cutoff).table)
    assert len(sets[0]) > 10 and sets[0] == sets[1]


def test_served_features_wait_for_their_inputs_and_equal_the_stored_ones(path):
    served, merged = [], sorted(random_ticks(3, 400) + funding(3, 100), key=moment)
    with sg.Guard(
        path, sg.Spec.from_dict(MIXED), on_features=lambda t: served.extend(rows(t))
    ) as guard:
        for start in range(0, len(merged), 9):
            guard.push(merged[start : start + 9])
    stored = [{name: row[name] for name in served[0]} for row in samples(path)]
    by_key = {(row["symbol"], row["t0"]): row for row in served}
    assert len(by_key) == len(served) > len(stored) > 100
    assert [by_key[row["symbol"], row["t0"]] for row in stored] == stored


def known_at(path, values, *times):
    spec = {
        "sampling": {"ticks": 1},
        "label": {"horizon": "1ns"},
        "features": {"funding": {"kind": "external", "max_age": "25s"}},
    }
    ticks = [quote(0, 100) | {"time": START + round(t * S) - 1} for t in (*times, 59)]
    return [row["funding"] for row in pushed(path, [*values, value(99, 0.0)], ticks, spec=spec)]


def test_a_correction_is_not_served_before_it_arrived(path):
    values = [value(11, 1.0, time=START + 10 * S), value(30, 2.0, time=START + 10 * S)]
    assert known_at(path, values, 11, 20, 30, 30 + 1e-9, 55, 56) == [None, 1, 1, 2, 2, None]


def test_a_null_is_not_stepped_over(path):
    assert known_at(path, [value(1, 7.0), value(2, None)], 1.5, 3) == [7, None]


def test_a_revision_of_a_past_period_does_not_replace_the_latest(path):
    values = [value(1, 1.0, time=START), value(2, 2.0, time=START + S), value(3, 9.0, time=START)]
    assert known_at(path, values, 4) == [2]
    assert [row["reason"] for row in query(path, "FROM external_values")][:3] == [
        None,
        None,
        "old_period",
    ]


def test_a_late_value_never_rewrites_a_row(path, tmp_path, broker, run):
    spec = {
        "max_lag": "5s",
        "label": {"horizon": "1s"},
        "features": {"funding": {"kind": "external", "max_age": "1h"}},
    }
    before = pushed(path, [value(0, 1.0)], steady(0, 30), spec=spec)
    with pytest.raises(sg.InputError, match="were made without it"):
        pushed(path, [value(10, 2.0)], spec=spec)
    guard = run()
    broker.send(value(10, 2.0))
    with sg.Publisher(broker.url, "feed") as publisher:
        publisher.value("funding", 3.0, known_at=START + 40 * S)
        publisher.send(steady(30, 60))
    guard.stop()
    after = samples(path)
    assert after[: len(before)] == before and {row["funding"] for row in before} == {1}
    assert [row["funding"] for row in after[len(before) :]][::16] == [2, 3]
    assert sg.verify(path, replay=True).faults == []
    sg.rebuild(path, tmp_path / "rebuilt")
    assert samples(tmp_path / "rebuilt") == after


def test_values_come_from_files_and_need_a_known_at_time(path, tmp_path):
    spec = sg.Spec.from_dict(
        {"features": {"rate": {"kind": "external", "series": "funding", "max_age": "1h"}}}
    )
    (tmp_path / "when.csv").write_text("time,name,value\n2024-05-01 13:00:05,funding,1.5\n")
    with pytest.raises(sg.InputError, match=r"when\.csv: .*known_at"):
        sg.ingest(path, tmp_path / "when.csv", spec)
    (tmp_path / "values.csv").write_text(
        "Known At;Name;Value\n2024-05-01 13:00:05Z;funding;1,5\n2024-05-01 14:00Z;funding;\n"
    )
    (tmp_path / "ticks.csv").write_text(
        "time,symbol,bid,ask\n" + "".join(f"{START + n * S},X,1,2\n" for n in range(18))
    )
    sg.ingest(path, [tmp_path / "ticks.csv", tmp_path / "values.csv"], spec)
    assert [row["rate"] for row in samples(path)] == [None] * 5 + [1.5] * 2
    assert list(sg.open(path).status()["symbols"]) == ["X"]


def overrun(mid):
    return mid[len(mid)]


@sg.feature(window="1s")
def reads_past_the_end(mid):
    return overrun(mid)


@sg.feature(window="1s")
def returns_an_array(mid):
    return mid * 2


@sg.feature(window="1s", compile=False)
def returns_a_list(mid):
    return [mid.base]


@sg.feature(window="1s", compile=False)
def writes(mid):
    mid[0] = 0


@sg.feature(window="1s")
def uses_json(mid):
    return len(json.dumps(1))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (reads_past_the_end, "IndexError"),
        (returns_an_array, "must return one number"),
        (returns_a_list, "must return one number"),
        (writes, "read-only"),
        (uses_json, "compile=False"),
    ],
)
def test_a_failing_feature_names_itself_and_the_sample(path, function, message):
    with pytest.raises(
        sg.InputError, match=f"'mine' failed on X at 2024-05-01T13:00:02Z: .*{message}"
    ):
        make_store(path, steady(0, 20), {"features": {"mine": function}})
    status = sg.open(path).status()
    assert (status["ticks"], status["samples"], status["waiting_samples"]) == (40, 0, 8)


def test_an_unknown_parameter_is_refused():
    with pytest.raises(sg.InputError, match="Did you mean 'trade_price'"):
        sg.feature("1s")(lambda trade_prices: 0)


FEATURES = """
import os
import streamguard as sg
open(os.path.join(os.path.dirname(__file__), "imported"), "w").close()
SCALE = 2

def helper(x):
    return x * SCALE

@sg.feature(window="2s", compile=False)
def mine(mid):
    if "BREAK" in os.environ and mid[-1] > 150:
        raise ValueError("too dear")
    return helper(len(mid))
"""


@pytest.fixture
def spec_file(tmp_path):
    (tmp_path / "features.py").write_text(FEATURES)
    (tmp_path / "spec.toml").write_text(
        'cleaning = false\nwalk_forward.every = "30s"\n'
        'features.mine = { function = "features.py:mine" }'
    )
    return tmp_path / "spec.toml"


def test_a_store_knows_its_code_and_never_loads_it(path, tmp_path, spec_file):
    with sg.Guard(path, sg.Spec.load(spec_file)) as guard:
        guard.push(steady(0, 50))
    assert (
        len(sg.open(path).training_set().certificate["spec"]["features"]["mine"]["code_sha256"])
        == 64
    )
    (tmp_path / "imported").unlink()
    cli("export", path, "-o", tmp_path / "set.parquet")
    cli("verify", path, tmp_path / "set.parquet")
    assert "--spec" in cli("verify", path, "--replay", status=2).stderr
    assert "--spec" in cli("rebuild", path, tmp_path / "new", status=2).stderr
    assert not (tmp_path / "imported").exists()
    (tmp_path / "features.py").write_text(
        FEATURES.replace("    return helper", "    # a comment\n    return  helper")
    )
    cli("verify", path, "--replay", "--spec", spec_file)
    for old, new in [
        ("SCALE = 2", "SCALE = 3"),
        ("x * SCALE", "x + SCALE"),
        ("len(mid)", "mid.size"),
    ]:
        (tmp_path / "features.py").write_text(FEATURES.replace(old, new))
        with pytest.raises(sg.InputError, match=r"other code for the feature 'mine'.* rebuild"):
            sg.Guard(path, sg.Spec.load(spec_file))


@pytest.mark.parametrize("fix", ["its surroundings", "its code"])
def test_live_ticks_outlast_a_failing_feature(path, tmp_path, broker, run, spec_file, fix):
    ticks = [*steady(0, 20), quote(20, 100), quote(20.5, 200), *steady(21, 100)]
    guard = run("--spec", spec_file, env={"BREAK": "1"})
    broker.send(ticks[:100], ticks[100:150])
    guard.until_ticks(150).until(lambda: "too dear" in guard.log).stop()
    assert sg.open(path).status()["folds"] == 0
    store = path
    if fix == "its code":
        (tmp_path / "features.py").write_text(FEATURES.replace("> 150", "> 1500"))
        cli("rebuild", path, store := tmp_path / "new", "--spec", spec_file)
    broker.send(ticks[150:])
    run("--spec", spec_file, store=store).until_ticks(200).stop()
    assert [row["mine"] for row in samples(store)] == [8] * 87 and sg.open(store).status()[
        "folds"
    ] == 2


@pytest.mark.parametrize("when", ["2024-05-01", "20240501", "May 1, 2024", date(2024, 5, 1)])
def test_a_date_does_not_say_when_a_value_became_known(path, when):
    with pytest.raises(sg.InputError, match="time of day"):
        pushed(path, [value(0, 1.0) | {"known_at": when}])


@sg.feature(window="1s", compile=False)
def impure(mid):
    return random.random()


def test_a_replay_fails_for_a_feature_that_keeps_state(path):
    make_store(path, steady(0, 5000), {"features": {"dice": impure}})
    faults = sg.verify(path, replay=True).checks["replay"]
    assert len(faults) == 10 and "X at 2024-05-01T13:00:02Z: dice is" in faults[0]


def book_shape(bid_prices, other_ask_sizes):
    if len(bid_prices) == 0 or len(other_ask_sizes) == 0:
        return np.nan, np.nan, 0
    return bid_prices[-1, 1], other_ask_sizes[-1, 2], bid_prices.shape[0]


@pytest.mark.parametrize("compiled", [True, False])
def test_custom_code_reads_levels_and_returns_several_columns(path, compiled):
    columns = {"bid": "bid[2]", "size": "of('B', ask_size[3])", "count": "count(mid, '3s')"}
    mine = sg.feature("3s", other="B", levels=3, columns=list(columns), compile=compiled)
    messages = random_messages(2)
    split = {"time": START + 50 * S, "symbol": "A", "factor": 0.9}
    spec = {"label": {"horizon": "1s"}, "features": {"mine": mine(book_shape)} | columns}
    found = pushed(path, [split], messages[:150], messages[150:], spec=spec)
    counted = [row for row in found if row["mine_count"]]
    assert len(counted) > 30
    for row in counted:
        assert [row[f"mine_{name}"] for name in columns] == [row[name] for name in columns]
    assert sg.verify(path, replay=True, stops=5).faults == []


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("function", [lambda mid: (1.0,), lambda mid: mid[:3], lambda mid: 1.0])
def test_a_feature_must_fill_its_columns(path, compiled, function):
    mine = sg.feature("2s", columns=["a", "b"], compile=compiled)(function)
    with pytest.raises(sg.InputError, match="of 2 numbers"):
        make_store(path, steady(0, 20), {"features": {"mine": mine}})


def test_levels_must_be_asked_for():
    with pytest.raises(sg.InputError, match="levels=N"):
        sg.feature("1s")(lambda bid_sizes: 0)
