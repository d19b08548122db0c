"""Whatever values the arguments have within their bounds, the result is within its own."""

import itertools
import math
import random
import statistics

import duckdb
import pyarrow as pa
import pytest
from naive_expressions import FUNCTIONS, finite, lies_within

from streamguard.spec import tree
from streamguard.verify.aggregates import Aggregates
from streamguard.verify.bounds import Bounds, Columns, arithmetic, exact

NUMBERS = [0.0, -0.0, 1e-17, -1e-17, 0.1, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 3.0, 1e200, -1.5e308]
ARITY = dict.fromkeys(("negative", "abs", "log", "sqrt", "sign"), 1) | {"where": 3}
SUMMARIES = {"sum": math.fsum, "count": len, "lowest": min, "highest": max}
SUMMARIES |= {"mean": statistics.fmean, "std": statistics.pstdev}


def drawn(rng, is_exact, numbers=NUMBERS):
    """Bounds, and a value within them."""
    if rng.random() < 0.1:
        return (None, None, False), None
    if is_exact or rng.random() < 0.3:
        value = rng.choice(numbers)
        return (value, value, False), value
    low, value, high = sorted(rng.choices(numbers, k=3))
    may_be_null = rng.random() < 0.3
    return (low, high, may_be_null), rng.choice([low, value, high, *[None] * may_be_null])


def new_columns():
    numbers = itertools.count()
    return Columns(lambda: f"c{next(numbers)}")


def bounds_of(name, is_exact):
    return exact(f"{name}_0") if is_exact else Bounds(*(f"{name}_{k}" for k in range(3)))


def run(query, **arguments):
    table = {
        f"{name}_{k}": pa.array([each[k] for each in rows], pa.bool_() if k == 2 else pa.float64())
        for name, rows in arguments.items()
        for k in range(3)
    }
    with duckdb.connect() as connection:
        return connection.register("given", pa.table(table)).execute(query).fetchall()


@pytest.mark.parametrize("op", tree.ARITHMETIC)
def test_a_step_of_arithmetic(op):
    rng, names = random.Random(0), "xyz"[: ARITY.get(op, 2)]
    for exactness in itertools.product([True, False], repeat=len(names)):
        cases = {
            n: [drawn(rng, e) for _ in range(1500)] for n, e in zip(names, exactness, strict=True)
        }
        columns = new_columns()
        result = arithmetic(op, list(map(bounds_of, names, exactness)), columns)
        given = {name: [bounds for bounds, _ in rows] for name, rows in cases.items()}
        found = run(columns.query("FROM given", result), **given)
        for allowed, *args in zip(found, *cases.values(), strict=True):
            value = FUNCTIONS[op](*(value for _, value in args))
            assert lies_within(value, *allowed), (args, value, allowed)
            if value and all(low == high and not doubt for (low, high, doubt), _ in args):
                assert allowed == (pytest.approx(value, rel=1e-14),) * 2 + (False,), args


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.parametrize("op", SUMMARIES)
def test_a_summary(op, is_exact):
    rng, columns = random.Random(0), new_columns()
    cases = [drawn(rng, is_exact, NUMBERS[:-2] * 5 + [1e16, 1e200]) for _ in range(3000)]
    aggregates = Aggregates(columns)
    result = aggregates.of(op, bounds_of("x", is_exact))
    rows = f"SELECT {aggregates.selected} FROM given WINDOW its_window AS (ROWS 2 PRECEDING)"
    found = run(columns.query(rows, result), x=[bounds for bounds, _ in cases])
    for end, allowed in enumerate(found, 1):
        window = cases[max(end - 3, 0) : end]
        values = [value for _, value in window if value is not None]
        assert lies_within(finite(SUMMARIES[op], values), *allowed), (window, allowed)
