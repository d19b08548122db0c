import json
import os
import random
import re

import naive_validation as naive
import pytest
from support import ROOT, cli
from typer.testing import CliRunner

from streamguard import InputError
from streamguard.cli.main import app
from streamguard.validation.plan import plan_cpcv, plan_split


def plan(arguments):
    return CliRunner().invoke(app, ["plan", *arguments.split()], catch_exceptions=False).stdout


def roles_of(split):
    roles = [run["role"] for run in split["runs"] for _ in range(run["first"], run["last"] + 1)]
    assert all(split[role] == roles.count(role) for role in ("train", "purged", "embargoed"))
    return roles


def test_the_reference_plan():
    found = json.loads(plan("--rows 100 --horizon 5 --test 40-59 --embargo 5 --json"))
    assert found["information_interval"] == [40, 64]
    assert [found[key] for key in ("purged", "embargoed", "train")] == [10, 5, 65]
    assert found["kept_share"] == 0.8125
    cpcv = json.loads(plan("-N 6 -k 2 --json"))
    assert (cpcv["n_splits"], cpcv["n_paths"], cpcv["paths"][2]) == (15, 5, [3, 7, 10, 10, 11, 12])


def test_plans_equal_brute_force():
    rng = random.Random(0)
    for _ in range(60):
        rows, horizon, embargo = rng.randrange(30, 50), rng.randrange(6), rng.randrange(7)
        t0, t1 = range(rows), range(horizon, rows + horizon)
        first = rng.randrange(rows)
        last = min(first + rng.randrange(9), rows - 1)
        expected = naive.roles(t0, t1, range(first, last + 1), embargo)
        assert roles_of(plan_split(rows, horizon, embargo, first, last)) == expected
        groups = naive.groups(t0, 9)
        for split in plan_cpcv(9, 2, (rows, horizon // 2, embargo))["splits"]:
            test = [row for row in t0 if groups[row] + 1 in split["test_groups"]]
            assert roles_of(split) == naive.roles(t0, [t + horizon // 2 for t in t0], test, embargo)


def test_the_manual_shows_what_is_printed():
    manual = (ROOT / "docs" / "validation.md").read_text()
    shown = re.findall(r"```console\n\$ streamguard plan (.*?)\n(.*?)```", manual, re.DOTALL)
    assert len(shown) == 2
    for arguments, output in shown:
        assert plan(arguments) == output


def test_a_thin_purge_among_a_trillion_rows_is_drawn():
    assert ".xTxe." in plan(f"--rows {10**12} --horizon 1 --embargo 1 --test 500-600")
    assert "and 192 more, in --json" in plan("-N 10 -k 5 --rows 1000 --horizon 1 --embargo 1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give --rows"),
        ("-N 6 -k 2 --rows 100", "all or none"),
        ("-N 60 -k 30", "the limit is 100,000"),
        ("--rows 100 --horizon 5 --embargo 5 --test 40-100", "from 40 to 99"),
        ("--rows 100 --horizon 5 --embargo 5 --test forty", "such as 40-59"),
        ("--rows 100 --horizon 50 --embargo 5 --test 40-59", "nothing to train on"),
    ],
)
def test_bad_plans_name_their_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        plan(arguments)


def test_the_command_loads_neither_numba_nor_scikit_learn():
    done = cli("plan", "-N", 6, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "6 splits, 1 path\n" in done.stdout and "validation.plan" in done.stderr
    assert not re.search("numba|sklearn", done.stderr)
