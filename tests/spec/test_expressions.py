"""The language of features: its trees, its errors and its limits."""

import pickle
import random
import re

import pytest
from support import ROOT, S

import streamguard as sg
from streamguard.spec import tree
from streamguard.spec.expressions import FUNCTIONS, SERIES, parse
from streamguard.spec.tree import node


def spec_of(features, **more):
    return sg.Spec.from_dict({"features": features, **more})


def test_equal_subexpressions_are_one_node():
    trees = spec_of(
        {
            "imbalance": {"kind": "imbalance"},
            "a": "mean(imbalance, '1m')",
            "b": "1 + mean((bid_size - ask_size)/(bid_size + ask_size), window='60s')",
        }
    ).trees
    assert trees["b"].args[1] is trees["a"] is pickle.loads(pickle.dumps(trees["a"]))
    assert parse("mid > bid") is parse("bid < mid")


def test_ago_moves_everything_below_it():
    mid = node("mid")
    assert parse("ago(ago(mid, '1s') / sum(mid, '5s'), '2s')") is node(
        "/", node("last", mid, delay=3 * S), node("sum", mid, window=5 * S, delay=2 * S)
    )


@pytest.mark.parametrize(
    ("text", "lookback", "reach"),
    [
        ("previous(previous(mid)) + time_of_day", 0, 0),
        ("ago(sum(size, '30s'), '5s')", 35, 35),
        ("ewm(mid, '2s')", 20, 20),
        ("fracdiff(std(mid, '3s'), 0.4, '2s', 10)", 21, 21),
        ("of('B', since_gap('7s'))", 7, 7),
        ("ago(external('rate', '9s'), '1s')", 1, 10),
    ],
)
def test_lookback_sets_the_warm_up_and_the_embargo(text, lookback, reach):
    spec = spec_of({"x": text})
    assert (spec.lookback, spec.embargo) == (lookback * S, (10 + reach) * S)


def test_a_template_makes_a_column_for_each_combination():
    each = {"each": "sum(order_flow[{level}], '{window}')", "level": [1, 2], "window": ["1s", "5s"]}
    spec = spec_of({"ofi": each, "both": "ofi_1_1s + ofi_2_5s"})
    assert list(spec.features) == ["ofi_1_1s", "ofi_1_5s", "ofi_2_1s", "ofi_2_5s", "both"]
    assert spec.trees["ofi_2_1s"] is parse("sum(order_flow[2], '1s')")
    assert sg.Spec.from_dict(spec.to_dict()) == pickle.loads(pickle.dumps(spec)) == spec


def test_the_hash_ignores_layout():
    texts = ("sum(mid,'1s')*2", '(sum( mid, "1s" )\n  * 2)', "sum(mid,'1s')*3")
    one, same, other = (spec_of({"x": text}).sha256 for text in texts)
    assert one == same != other


def test_a_kind_keeps_its_meaning_whatever_the_names_around_it():
    odd = "it's {window}\\"
    spec = spec_of({"mid": "bid", "x": {"kind": "momentum", "window": "1s", "symbol": odd}})
    assert spec.other_symbols == {odd} and node("bid") not in tree.walk([spec.trees["x"]])


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("1 + bid_sise", "bid_sise", "Did you mean 'bid_size'"),
        ("trnd * 2", "trnd", "Did you mean 'trend'"),
        ("meen(mid, '1s')", "meen", "Did you mean 'mean'"),
        ("shift(mid, '1s')", "shift", "Did you mean 'ago'"),
        ("of('é', mid) + äsk", "äsk", "Did you mean 'ask'"),
        ("ago(mid, '-1s')", "'-1s'", "would read the future"),
        ("sum(mid, '0s')", "'0s'", "longer than 0s"),
        ("sum(mid, 5)", "5", "a duration in quotes"),
        ("sum(mid, 5s)", "5", "A duration goes in quotes"),
        ("sum(mid, '5x')", "'5x'", "not a duration"),
        ("sum(mid - mean(mid, '1s'), '5s')", "mean(mid, '1s')", "taken at each tick"),
        ("previous(trend)", "trend", "taken at each tick"),
        ("sum(time_of_day, '1s')", "time_of_day", "taken at each tick"),
        ("sum(mid)", "sum(mid)", "write sum(x, window)"),
        ("sum(mid, x='1s')", "sum(mid, x='1s')", "write sum(x, window)"),
        ("max(mid, '1s')", "max(mid, '1s')", "write highest"),
        ("bid[0]", "0", "from 1 to 100"),
        ("bid[11]", "11", "book_depth = 11"),
        ("mid[-1]", "mid[-1]", "previous(mid)"),
        ("later + 1", "later", "only the features above"),
        ("volume", "volume", "Rename the feature"),
        ("rank_across(mid)", "rank_across(mid)", "symbols ="),
        ("mid > 1 and bid > 1", "mid > 1 and bid > 1", "a * b for and"),
        ("mid.mean()", "mid.mean", "mean(mid, '5s')"),
        ("__import__('os')", "__import__", "unknown function"),
        ("mid # note\n + 1", "# note  + 1", "a comment"),
        ("1e999", "1e999", "too large"),
        ("(mid", "(", "never closed"),
        ("ewm(mid, '400d')", "ewm(mid, '400d')", "3650d"),
    ],
)
def test_an_error_points_at_its_place(text, place, message):
    with pytest.raises(sg.InputError, match=r"^features\.x: ") as caught:
        spec_of({"trend": "ewm(mid, '1s')", "volume": "size", "x": text, "later": "1"})
    problem, shown, marks = str(caught.value).split("\n")
    assert message in problem and shown.strip() == text.replace("\n", " ")
    assert shown[marks.index("^") : len(marks)] == place


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"x": "mid + " * 400 + "1"}, "limit is 2,000"),
        ({"x": "1+" * 900 + "1"}, "over 100 deep"),
        ({"x": "-" * 1900 + "mid"}, "over 100 deep"),
        ({"f0": "mid"} | {f"f{n + 1}": f"f{n} * f{n}" for n in range(200)}, "over 100 deep"),
        ({"x": "fracdiff(fracdiff(mid, 0.5, '1s', 500), 0.5, '1ms', 500)"}, "20,000 steps"),
        ({"x": {"each": "fracdiff(mid, 0.{d}1, '1s', 500)", "d": list(range(30))}}, "20,000"),
        ({"x": {"each": "{a} + {b}", "a": list(range(30)), "b": list(range(30))}}, "900 columns"),
        ({"x": {"each": "bid[{k}]"}}, "needs a list"),
        ({"x": {"each": "bid[{k}]", "k": 3}}, "must be a list"),
        ({"x": {"each": "bid[1]", "k": [3]}}, "has no {k}"),
        ({"x": {"each": "bid[{k}]", "k": [1, 1]}}, "twice"),
        ({"x_1": "mid", "x": {"each": "bid[{k}]", "k": [1]}}, "is taken"),
        ({"x": " "}, "empty"),
    ],
)
def test_limits_and_templates_are_checked(features, message):
    with pytest.raises(sg.InputError, match=re.escape(message)):
        spec_of(features)


def test_quotes_cannot_be_read_where_trades_give_the_price():
    with pytest.raises(sg.InputError, match="order_flow needs quotes"):
        spec_of({"x": "sum(order_flow, '1s')"}, price="trade")


def test_any_text_gives_a_tree_or_a_clear_error():
    rng, accepted = random.Random(0), 0
    words = [*SERIES, *FUNCTIONS, *"()[],+-*/<>=.:'\"\\#{}@~ \n\0é\ud800", "**", "'1s'", "1", "0.5"]
    words += ["null", "None", "True", "1j", "b'x'", "f'{mid}'", "lambda", "if", "9" * 400, "x="]
    valid = [
        "sum(order_flow[2], '5s') / mean(bid_size + ask_size, window='5m')",
        "of('ES', mid / ago(mid, '1s') - 1) * sign(-previous(price))",
        "where(rank_across(mid) > 0.5, fracdiff(log(mid), 0.4, '1s', 5), external('a', '1h'))",
        "coalesce(min(since_gap('1m'), time_of_day, 3), ewm(size ** 2, '1s'))",
    ]
    for _ in range(8000):
        tokens = re.findall(r"'\w+'|[\w.]+|\*\*|.", rng.choice(valid))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.randint(0, 2)] = rng.choices(words, k=rng.randint(0, 2))
        try:
            root = parse("".join(tokens))
        except sg.InputError as error:
            assert str(error).encode().endswith(b"^")
        else:
            accepted += 1
            assert root.clock in ("sample", "constant")
            assert all(each.delay >= 0 <= each.window for each in tree.walk([root]))
    assert accepted > 100


def test_the_manual_has_every_series_and_function():
    text = (ROOT / "docs/expressions.md").read_text()
    assert [name for name in (*SERIES, *FUNCTIONS) if not re.search(rf"`{name}\b", text)] == []


def test_a_value_of_each_stays_one_term():
    features = {
        "a": {"each": "{x} / mid + {k} ** 2", "x": ["ask - bid"], "k": [-1]},
        "b": "(ask - bid) / mid + (-1) ** 2",
        "c": {"each": "of('{name}', mid)", "name": ["BTC-USD"]},
    }
    spec = sg.Spec.from_dict({"features": features})
    assert spec.trees["a_ask - bid_-1"] is spec.trees["b"] and spec.other_symbols == {"BTC-USD"}
