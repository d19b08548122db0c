"""Training sets, the SQL macros and the manual, on a store."""

import doctest
import pkgutil
import re
from importlib import import_module

import naive_validation as naive
import numpy as np
import pytest
from support import ROOT, SPEC, S, make_store, query, random_ticks, rows, samples

import streamguard as sg
from streamguard import validation

HORIZON, EMBARGO = 4 * S, 7_500_000_000
MANUAL = (ROOT / "docs" / "validation.md").read_text()
TICKS = random_ticks(3, 900)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("validation") / "store", TICKS)


def full_length(table):
    return [row["t0"] for row in table], [row["t0"] + HORIZON for row in table]


def rows_in(roles, role):
    return [row for row, own in enumerate(roles) if own == role]


def test_a_training_set_purges_on_the_whole_horizon_with_the_specs_embargo(store):
    train = store.training_set()
    t0, t1 = full_length(rows(train.table))
    for cv in (train.cv(3), train.cv(4, 2), train.cv(3, 2, adapt_to="volatility")):
        for fit, test in cv.split(train.X, train.y):
            assert fit.tolist() == rows_in(naive.roles(t0, t1, set(test), EMBARGO), "train")
    for fit, test in [*train.cv(3, walk_forward=True), train.purged_tail()]:
        assert fit.tolist() == rows_in(naive.forward_roles(t0, t1, set(test), EMBARGO), "train")
    with pytest.raises(sg.InputError, match="shorter than the spec's 7s500ms"):
        train.cv(3, embargo="1s")
    with pytest.raises(sg.InputError, match="Did you mean 'volatility'"):
        train.cv(3, 2, adapt_to="volatilty")
    assert len(train.purged_tail(embargo="0s").embargoed) == 0


@pytest.mark.parametrize("sampling", [{"every": "1s"}, {"ticks": 2}])
def test_the_cpcv_macro_equals_brute_force(path, sampling):
    # Features may be named as the macro's arguments are.
    features = SPEC["features"] | {n: {"kind": "spread"} for n in ("embargo", "n_groups")}
    store = make_store(path, TICKS[:500], SPEC | {"sampling": sampling, "features": features})
    usable = [(s["symbol"], s["t0"]) for s in samples(store) if s["outcome"] != "censored"]
    embargoes = [("NULL", EMBARGO), ("INTERVAL 2 SECOND", 2 * S), ("INTERVAL 0 SECOND", 0)]
    for tested, (text, embargo) in zip([[1, 3], [5], [4, 2, 3]], embargoes, strict=True):
        found = query(store, f"FROM cpcv_split(5, {tested}, {text})")
        assert [(row["symbol"], row["t0"]) for row in found] == usable
        t0, t1 = full_length(found)
        groups = [group + 1 for group in naive.groups(t0, 5)]
        assert [row["_group"] for row in found] == groups
        test = {row for row, group in enumerate(groups) if group in tested}
        assert [row["role"] for row in found] == naive.roles(t0, t1, test, embargo)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("4, [0]", "from 1 to n_groups"),
        ("4, [5]", "from 1 to n_groups"),
        ("9999, [1]", "fewer distinct t0"),
        ("4, [1], -INTERVAL 1 SECOND", "negative"),
    ],
)
def test_the_cpcv_macro_refuses_bad_arguments(store, arguments, message):
    with pytest.raises(sg.InputError, match=message):
        store.sql(f"FROM cpcv_split({arguments})")


def test_plain_arrays_give_the_engines_labels_and_weights(path):
    quotes = [
        {"time": tick["time"], "symbol": "A", "bid": tick["bid"], "ask": tick["bid"]}
        for tick in TICKS
        if tick["symbol"] == "A" and tick.get("bid")
    ]
    stored = samples(make_store(path, quotes))
    t0 = [row["t0"] for row in stored + query(path, "SELECT t0 FROM open_labels")]
    time, price = [q["time"] for q in quotes], [q["bid"] for q in quotes]
    options = {"horizon": HORIZON, "take_profit_bps": 3, "stop_loss_bps": 2, "max_gap": 5 * S}
    found = sg.triple_barrier(time, price, t0, **options).to_pylist()
    assert found[: len(stored)] == [{name: row[name] for name in found[0]} for row in stored]
    assert {row["outcome"] for row in found} == {"upper", "lower", "horizon", "censored", "open"}


@pytest.mark.parametrize(
    "options",
    [{}, {"decay": "linear", "oldest": 0.1}, {"decay": "exponential", "half_life": "20s"}],
)
def test_sample_weights_follow_the_stores_rules(store, options):
    table = store.training_set(**options).table
    # The store counts labels outside the set too, so its own uniqueness is the base here.
    base = table["uniqueness"].to_numpy()
    if options.get("decay") == "linear":
        weights = base * sg.linear_decay(table["t0"], base, 0.1)
    else:
        labels = {"t0": table["t0"], "t1": table["t1"], "symbol": table["symbol"]}
        weights = base * sg.sample_weights(**labels, weight="equal", **options)
    assert weights / weights.mean() == pytest.approx(table["weight"].to_numpy())


def test_the_manuals_examples_run(store, tmp_path, monkeypatch):
    (tmp_path / "store").symlink_to(store.path)
    monkeypatch.chdir(tmp_path)
    text = "\n".join(re.findall(r"```pycon\n(.*?)```", MANUAL, re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(text, {}, "validation.md", None, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted > 20 and not result.failed


def test_the_docstrings_examples_run():
    names = [module.name for module in pkgutil.iter_modules(validation.__path__)]
    results = [doctest.testmod(import_module(f"streamguard.validation.{n}")) for n in names]
    assert sum(r.attempted for r in results) and not sum(r.failed for r in results)


def test_the_manuals_sql_recipes_are_right(store):
    recipes = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    counts, fit, paths, leaks = (query(store, recipe) for recipe in recipes)
    t0 = np.array([s["t0"] for s in samples(store) if s["outcome"] != "censored"])
    cv = sg.CombinatorialPurgedCV(6, 2, t0=t0, t1=t0 + HORIZON, embargo=EMBARGO)
    assert {row["role"]: row["n"] for row in counts} | {"unused": 0} == cv[1].counts
    assert [row["t0"] for row in fit] == t0[cv[1].train].tolist()
    assert np.mean([row["weight"] for row in fit]) == pytest.approx(1)
    assert [row["splits"] for row in paths] == (cv.paths + 1).tolist()
    assert leaks == [{"leaking_rows": 0}]
    unpurged = recipes[3].replace("a.role = 'train'", "a.role <> 'test'")
    assert query(store, unpurged)[0]["leaking_rows"] > 0
