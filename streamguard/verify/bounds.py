"""The arithmetic of expressions as SQL, on the least and the greatest value that a step may have.

Two honest programs agree to the bit on `+ - * /` and `sqrt`, so a step that needs nothing else has
one value, and is compared and branched on exactly. They may differ on a logarithm, a power or a
long sum, which therefore get a range. Rounding never reverses an order, so a later step's range
is just that step done on the ends of its arguments' ranges.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from streamguard.store.sql import literal

# These are shares of a result, and of the size of a sum's terms.
FUNCTION_SLACK = 1e-15
SUM_SLACK = 1e-13
INFINITY = literal(float("inf"))
_LARGEST = literal(1.7976931348623157e308)
_COLUMN = re.compile(r"\bc\d+\b")


class Bounds(NamedTuple):
    """Pieces of SQL. The ends are finite, or both null where the value must be null."""

    low: str
    high: str
    may_be_null: str = "false"  # although it has ends

    @property
    def is_exact(self) -> bool:
        return self.low == self.high and self.may_be_null == "false"


def exact(value: str) -> Bounds:
    return Bounds(value, value)


class Columns:
    """The columns of one query. Each is named once, so that no SQL is repeated for each use."""

    def __init__(self, new_name: Callable[[], str]) -> None:
        self._new_name = new_name
        self._names: dict[str, str] = {}
        self._depths: dict[str, int] = {}

    def add(self, value: str) -> str:
        if value == "false" or value in self._depths:
            return value
        if value not in self._names:
            name = self._names[value] = self._new_name()
            below = (self._depths.get(used, 0) for used in _COLUMN.findall(value))
            self._depths[name] = 1 + max(below, default=0)
        return self._names[value]

    def named(self, value: Bounds) -> Bounds:
        return Bounds(*map(self.add, value))

    def query(self, rows: str, wanted: Iterable[str]) -> str:
        layers = defaultdict(list)
        for value, name in self._names.items():
            layers[self._depths[name]].append(f"{value} AS {name}")
        steps = "".join(
            f",\nlayer_{depth} AS (SELECT *, {', '.join(layers[depth])} FROM layer_{depth - 1})"
            for depth in sorted(layers)
        )
        return (
            f"WITH layer_0 AS ({rows}){steps}\nSELECT {', '.join(wanted)} FROM layer_{len(layers)}"
        )


def arithmetic(op: str, args: list[Bounds], columns: Columns) -> Bounds:
    """One step of `tree.ARITHMETIC`."""
    if op in _EXACT and all(each.is_exact for each in args):
        value = columns.add(_EXACT[op].format(*(each.low for each in args)))
        if op in _MAY_OVERFLOW:
            value = columns.add(f"if(isfinite({value}), {value}, NULL)")
        return exact(value)
    if op in ("coalesce", "where"):
        return columns.named((_coalesce if op == "coalesce" else _where)(*args))
    found = _RANGES[op](*args)
    may_be_null = either(found.may_be_null, *(each.may_be_null for each in args))
    found = columns.named(found._replace(may_be_null=may_be_null))
    if op in ("log", "**"):
        found = columns.named(widened(found, FUNCTION_SLACK))
    return _finite(found, columns) if op in _MAY_OVERFLOW else found


def either(*conditions: str) -> str:
    return " OR ".join(f"({each})" for each in conditions if each != "false") or "false"


def widened(x: Bounds, share: float) -> Bounds:
    """Zero stays zero."""
    return Bounds(
        f"{x.low} * (1 - sign({x.low}) * {literal(share)})",
        f"{x.high} * (1 + sign({x.high}) * {literal(share)})",
        x.may_be_null,
    )


def unbounded_if(condition: str, x: Bounds) -> Bounds:
    return Bounds(
        f"if({condition}, -{_LARGEST}, {x.low})",
        f"if({condition}, {_LARGEST}, {x.high})",
        either(condition, x.may_be_null),
    )


def _finite(x: Bounds, columns: Columns) -> Bounds:
    has_values = f"{x.low} < {INFINITY} AND {x.high} > -{INFINITY}"
    return columns.named(
        Bounds(
            f"if({has_values}, greatest({x.low}, -{_LARGEST}), NULL)",
            f"if({has_values}, least({x.high}, {_LARGEST}), NULL)",
            either(x.may_be_null, f"isinf({x.low}) OR isinf({x.high})"),
        )
    )


def _corners(pattern: str, a: Iterable[str], b: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(pattern.format(x, y) for x in a for y in b))


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = _corners("{} * {}", a[:2], b[:2])
    return Bounds(f"least({corners})", f"greatest({corners})")


def _quotient(a: Bounds, b: Bounds) -> Bounds:
    corners, may_be_zero = _corners("{} / {}", a[:2], b[:2]), f"0 BETWEEN {b.low} AND {b.high}"
    cases = (
        f"CASE WHEN {a.low} IS NULL OR ({b.low} = 0 AND {b.high} = 0) THEN NULL "
        f"WHEN {may_be_zero} THEN if({a.low} = 0 AND {a.high} = 0, 0,"
    )
    return Bounds(
        f"{cases} -{INFINITY}) ELSE least({corners}) END",
        f"{cases} {INFINITY}) ELSE greatest({corners}) END",
        may_be_zero,
    )


def _power(a: Bounds, b: Bounds) -> Bounds:
    """A negative number has only whole powers."""
    if b == exact(literal(2.0)):  # Most powers are this one.
        size = _abs(a)
        return Bounds(f"pow({size.low}, 2)", f"pow({size.high}, 2)")
    may_be_whole = f"floor({b.high}) >= {b.low}"
    lowest = f"if({may_be_whole}, {a.low}, greatest({a.low}, 0))"
    # Adding 0 turns -0 into 0, whose powers have no minus.
    corners = _corners("pow({} + 0::DOUBLE, {})", (lowest, a.high), b[:2])
    corners += f", if({a.low} < 0 AND {a.high} > 0, pow(0, {b.low}), NULL)"
    near_pole = f"{b.low} < 0 AND {a.low} < {a.high} AND 0 BETWEEN {a.low} AND {a.high}"
    may_change_sign = f"{a.low} < 0 AND {may_be_whole} AND {b.low} < {b.high}"
    cases = (
        f"CASE WHEN {a.low} IS NULL OR {b.low} IS NULL OR ({a.high} < 0 AND NOT {may_be_whole}) "
        f"THEN NULL WHEN ({near_pole}) OR ({may_change_sign}) THEN"
    )
    return Bounds(
        f"{cases} -{INFINITY} ELSE least({corners}) END",
        f"{cases} {INFINITY} ELSE greatest({corners}) END",
        f"{a.low} < 0 AND NOT {may_be_whole}",
    )


def _abs(x: Bounds) -> Bounds:
    if x.low == x.high:
        return exact(f"abs({x.low})")
    nearest = f"greatest({x.low}, -{x.high}, 0 * {x.low})"
    return Bounds(nearest, f"greatest(-{x.low}, {x.high})")


def _log(x: Bounds) -> Bounds:
    # DuckDB raises an error outside a function's domain. No number's logarithm is below -745.
    return Bounds(
        f"CASE WHEN {x.low} > 0 THEN ln({x.low}) WHEN {x.high} > 0 THEN -745 END",
        f"CASE WHEN {x.high} > 0 THEN ln({x.high}) END",
        f"{x.low} <= 0",
    )


def _sqrt(x: Bounds) -> Bounds:
    return Bounds(
        f"CASE WHEN {x.high} >= 0 THEN sqrt(greatest({x.low}, 0)) END",
        f"CASE WHEN {x.high} >= 0 THEN sqrt({x.high}) END",
        f"{x.low} < 0",
    )


def _equal(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(
        f"({a.high} <= {b.low} AND {b.high} <= {a.low})::DOUBLE",
        f"({a.low} <= {b.high} AND {b.low} <= {a.high})::DOUBLE",
    )


def _unequal(a: Bounds, b: Bounds) -> Bounds:
    equal = _equal(a, b)
    return Bounds(f"1 - {equal.high}", f"1 - {equal.low}")


def _coalesce(a: Bounds, b: Bounds) -> Bounds:
    falls = either(f"{a.low} IS NULL", a.may_be_null)
    return Bounds(
        f"least({a.low}, if({falls}, {b.low}, NULL))",
        f"greatest({a.high}, if({falls}, {b.high}, NULL))",
        f"({falls}) AND ({b.low} IS NULL OR {b.may_be_null})",
    )


def _where(condition: Bounds, x: Bounds, y: Bounds) -> Bounds:
    may_hold = f"({condition.low} <> 0 OR {condition.high} <> 0)"
    may_fail = f"(0 BETWEEN {condition.low} AND {condition.high})"
    return Bounds(
        f"least(if({may_hold}, {x.low}, NULL), if({may_fail}, {y.low}, NULL))",
        f"greatest(if({may_hold}, {x.high}, NULL), if({may_fail}, {y.high}, NULL))",
        either(
            condition.may_be_null,
            f"{may_hold} AND ({x.low} IS NULL OR {x.may_be_null})",
            f"{may_fail} AND ({y.low} IS NULL OR {y.may_be_null})",
        ),
    )


def _rising(op: str) -> Callable[..., Bounds]:
    """For a step whose result does not fall when an argument rises."""
    return lambda *args: Bounds(
        _EXACT[op].format(*(each.low for each in args)),
        _EXACT[op].format(*(each.high for each in args)),
    )


def _opposed(op: str) -> Callable[..., Bounds]:
    """For a step that rises with its second argument, and falls with its first."""
    return lambda a, b: Bounds(_EXACT[op].format(a.high, b.low), _EXACT[op].format(a.low, b.high))


_MAY_OVERFLOW = ("+", "-", "*", "/", "**")
_EXACT = {
    **{op: f"{{0}} {op} {{1}}" for op in "+-*/"},
    **{op: f"({{0}} {op} {{1}})::DOUBLE" for op in ("<", "<=", "==", "!=")},
    "min": "CASE WHEN {0} < {1} THEN {0} WHEN {0} >= {1} THEN {1} END",
    "max": "CASE WHEN {0} > {1} THEN {0} WHEN {0} <= {1} THEN {1} END",
    "coalesce": "coalesce({0}, {1})",
    "negative": "-({0})",
    "abs": "abs({0})",
    "sqrt": "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
    "sign": "sign({0})::DOUBLE",
    "where": "CASE WHEN {0} <> 0 THEN {1} WHEN {0} = 0 THEN {2} END",
}
_RANGES: dict[str, Callable[..., Bounds]] = {
    **{op: _rising(op) for op in ("+", "min", "max", "sign")},
    **{op: _opposed(op) for op in ("<", "<=")},
    "-": lambda a, b: Bounds(f"{a.low} - {b.high}", f"{a.high} - {b.low}"),
    "*": _product,
    "/": _quotient,
    "**": _power,
    "==": _equal,
    "!=": _unequal,
    "negative": lambda x: Bounds(f"-({x.high})", f"-({x.low})"),
    "abs": _abs,
    "log": _log,
    "sqrt": _sqrt,
}
