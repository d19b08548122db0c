"""The text of an expression, checked and turned into a tree. docs/expressions.md has the language.

Python's own parser reads the syntax. Nothing is ever compiled or run.
"""

import ast
import math
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import Any, NoReturn

from streamguard.core.errors import InputError, suggestion
from streamguard.core.limits import MAX_FEATURES, MAX_NAME_LENGTH, MAX_STORED_LEVELS
from streamguard.core.times import LONGEST, Duration
from streamguard.spec import tree
from streamguard.spec.tree import Node, node

MAX_LENGTH = 2_000  # characters
MAX_DEPTH = 100
MAX_TERMS = 500  # of `fracdiff`
MAX_STEPS = 20_000  # distinct subexpressions in a spec

# Each function's parameters. Those of `min`, `max` and `coalesce` may go on.
FUNCTIONS = {
    **dict.fromkeys(tree.WINDOWS, ("x", "window")),
    "ewm": ("x", "half_life"),
    "ago": ("x", "duration"),
    "previous": ("x",),
    "fracdiff": ("x", "d", "step", "terms"),
    "of": ("symbol", "x"),
    **dict.fromkeys(tree.ACROSS, ("x",)),
    "external": ("name", "max_age"),
    "since_gap": ("window",),
    **dict.fromkeys(("abs", "log", "sqrt", "sign"), ("x",)),
    **dict.fromkeys(("min", "max", "coalesce"), ("x", "y", "...")),
    "where": ("condition", "x", "y"),
}
SERIES = (*tree.UPDATE_SERIES, *tree.TRADE_SERIES)
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = {ast.Gt: "<", ast.GtE: "<="}
_LOGIC = "Comparisons give 1 or 0, so write a * b for and, max(a, b) for or, and 1 - a for not"
_INSTEAD: dict[type, str] = {
    **dict.fromkeys((ast.And, ast.Or, ast.Not, ast.BitAnd, ast.BitOr, ast.Invert), _LOGIC),
    ast.BitXor: "Write a power as x ** 2",
    ast.IfExp: "Write where(condition, x, y)",
    ast.Attribute: "Write a function first, as in mean(mid, '5s')",
}
_OTHER_NAMES = {  # in pandas, Polars and SQL
    **dict.fromkeys(("shift", "lag", "diff", "lead"), "ago"),
    **dict.fromkeys(("ema", "ewma"), "ewm"),
    **dict.fromkeys(("avg", "sma", "rolling"), "mean"),
    **dict.fromkeys(("fillna", "fill_null"), "coalesce"),
    "ln": "log",
}
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SHOWN = 100  # characters of an expression in a message


@dataclass
class Scope:
    """What an expression may name."""

    features: dict[str, Node | None] = field(default_factory=dict)  # those above; None is custom
    below: Collection[str] = ()
    book_depth: int = MAX_STORED_LEVELS
    has_quotes: bool = True
    has_symbols: bool = True


def parse(text: str, scope: Scope | None = None) -> Node:
    """The tree of an expression, as a value at `t0`."""
    return _ExpressionParser(text, scope or Scope()).parse()


def without_layout(text: str) -> str:
    """The same text for expressions that differ only in spaces, quotes and needless brackets."""
    return ast.unparse(_ExpressionParser(text, Scope()).syntax())


def expand(name: str, template: Mapping[str, Any]) -> dict[str, str]:
    """The columns of an entry with `each`: one for each combination of its lists."""
    text, lists = template["each"], {k: v for k, v in template.items() if k != "each"}
    if not isinstance(text, str):
        raise InputError("'each' must be an expression in quotes")
    used = _PLACEHOLDER.findall(text)
    for key in used:
        if key not in lists:
            raise InputError(f"'each' has {{{key}}}, which needs a list, as in {key} = [1, 2]")
    for key, values in lists.items():
        if key not in used:
            raise InputError(f"'each' has no {{{key}}} for the key '{key}' to fill")
        is_list = isinstance(values, list | tuple | range)
        if not (is_list and values and all(type(v) in (int, float, str) for v in values[:1000])):
            raise InputError(f"'{key}' must be a list of numbers or texts, as in {key} = [1, 2]")
    if (count := math.prod(map(len, lists.values()))) > MAX_FEATURES:
        raise InputError(f"'each' makes {count:,} columns, and the limit is {MAX_FEATURES}")
    columns = {}
    for values in product(*(map(str, values) for values in lists.values())):
        pieces, given = _PLACEHOLDER.split(text), dict(zip(lists, values, strict=True))
        for at in range(1, len(pieces), 2):
            value, before = given[pieces[at]], "".join(pieces[:at])
            is_quoted = (before.count("'") + before.count('"')) % 2
            # Or "ask - bid" in "{x} / mid" would divide only the bid.
            is_whole = is_quoted or re.fullmatch(r"[\w.]*|[^\w()]+|'[^']*'", value)
            pieces[at] = value if is_whole else f"({value})"
        if (column := "_".join([name, *values])) in columns:
            raise InputError(f"'each' makes the column {column!r} twice")
        columns[column] = "".join(pieces)
    return columns


class _ExpressionParser:
    def __init__(self, text: str, scope: Scope) -> None:
        self._text, self._scope = re.sub(r"[\t\r\n]", " ", text).strip(), scope
        self._depth = 0
        self._inside: str | None = None  # the function whose argument is taken at each tick

    def parse(self) -> Node:
        return self._value(self.syntax())

    def syntax(self) -> ast.expr:
        text = self._text
        if len(text) > MAX_LENGTH:
            raise InputError(
                f"the expression has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
                "Make features of its parts, and name those"
            )
        if not text:
            raise InputError("the expression is empty")
        if not text.isprintable():
            at = next(at for at, letter in enumerate(text) if not letter.isprintable())
            self._fail_at(at, at + 1, f"the character {text[at]!r} cannot be read. Type it again")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                body = ast.parse(text, mode="eval").body
        except SyntaxError as error:
            at = min(error.offset or len(text) + 1, len(text) + 1) - 1
            problem = error.msg
            if "decimal literal" in problem:
                problem = "this is no number. A duration goes in quotes, as in '5s'"
            self._fail_at(at, at + 1, problem)
        except (RecursionError, MemoryError):
            self._fail_at(0, len(text), _TOO_DEEP)
        if (at := text.find("#", self._place(body)[1])) >= 0:
            self._fail_at(at, len(text), "a comment belongs outside the expression's quotes")
        return body

    def _place(self, syntax: ast.expr) -> tuple[int, int]:
        encoded = self._text.encode()  # Python counts in bytes.
        start, end = (encoded[:at].decode() for at in (syntax.col_offset, syntax.end_col_offset))
        return len(start), len(end)

    def _fail(self, syntax: ast.expr, problem: str) -> NoReturn:
        self._fail_at(*self._place(syntax), problem)

    def _fail_at(self, start: int, end: int, problem: str) -> NoReturn:
        first = max(0, min(start - _SHOWN // 2, len(self._text) - _SHOWN))
        shown = "".join(c if c.isprintable() else "?" for c in self._text[first : first + _SHOWN])
        before, after = "..." * (first > 0), "..." * (first + _SHOWN < len(self._text))
        marks = " " * (len(before) + start - first) + "^" * max(min(end, first + _SHOWN) - start, 1)
        raise InputError(f"{problem}\n    {before}{shown}{after}\n    {marks}")

    def _value(self, syntax: ast.expr) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH or (found := self._read(syntax)).depth > MAX_DEPTH:
            self._fail(syntax, _TOO_DEEP)
        if found.reach > LONGEST:
            self._fail(syntax, "this looks back over 3650d, which is the limit")
        self._depth -= 1
        return found

    def _read(self, syntax: ast.expr) -> Node:
        match syntax:
            case ast.Constant(str()):
                self._fail(syntax, "text cannot stand for a number. Names go without quotes")
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return node("number", number=self._number(syntax))
            case ast.Name(name):
                return self._name(syntax, name)
            case ast.Subscript(ast.Name(name), level):
                return self._level(syntax, name, level)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._value(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return node("negative", self._value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return node(_OPERATORS[type(op)], self._value(left), self._value(right))
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                return node(_COMPARISONS[type(op)], self._value(left), self._value(right))
            case ast.Compare(left, [op], [right]) if type(op) in _MIRRORED:
                return node(_MIRRORED[type(op)], self._value(right), self._value(left))
            case ast.Compare(_, [_, _, *_]):
                self._fail(syntax, "compare two values at a time, as in (a < b) * (b < c)")
            case ast.Call(ast.Name(name)):
                return self._call(syntax, name)
            case ast.Call(ast.Attribute()):
                syntax = syntax.func
        hint = _INSTEAD.get(type(getattr(syntax, "op", syntax)))
        hint = hint or "It has numbers, names, + - * / **, comparisons and functions"
        self._fail(syntax, f"an expression cannot hold this. {hint}")

    def _name(self, syntax: ast.expr, name: str) -> Node:
        if name in self._scope.features:
            return self._feature(syntax, name)
        if name in tree.DEPTH_SERIES:
            self._fail(syntax, f"{name} needs a number of levels, as in {name}[5]")
        if name in SERIES:
            return self._series(syntax, name, 0)
        if name in tree.CALENDAR:
            self._require_outside_window(syntax, name)
            return node(name)
        if name == "null":
            return node(name)
        if name in self._scope.below:
            self._fail(syntax, f"an expression may name only the features above it, not '{name}'")
        if name in FUNCTIONS:
            self._fail(syntax, f"{name} is a function. Write {_usage(name)}")
        known = [*SERIES, *tree.CALENDAR, "null", *self._scope.features]
        self._fail(syntax, f"unknown name '{name}'. {suggestion(name, known[:600])}")

    def _feature(self, syntax: ast.expr, name: str) -> Node:
        found = self._scope.features[name]
        if name in (*SERIES, *tree.CALENDAR, "null") and found not in (
            node(name),
            node("last", node(name)),
        ):
            self._fail(syntax, f"'{name}' is both built in and a feature above. Rename the feature")
        if found is None:
            self._fail(syntax, f"'{name}' is custom code, which an expression cannot read")
        if tree.at_each_tick(found) is None:
            self._require_outside_window(syntax, f"'{name}', which holds more than that,")
        return found

    def _level(self, syntax: ast.expr, name: str, level: ast.expr) -> Node:
        with_levels = (*tree.QUOTE_SERIES, *tree.DEPTH_SERIES)
        if name not in with_levels:
            hint = suggestion(name, with_levels)
            if name in (*SERIES, *self._scope.features):
                hint = f"For an earlier value, write previous({name}) or ago({name}, '1s')."
            self._fail(syntax, f"'{name}' has no levels. {hint}")
        number = self._whole(level, "a level", MAX_STORED_LEVELS)
        if number > self._scope.book_depth:
            self._fail(level, f"level {number} needs book_depth = {number} at the top of the spec")
        return self._series(syntax, name, number)

    def _series(self, syntax: ast.expr, name: str, level: int) -> Node:
        if not self._scope.has_quotes and name in (*tree.QUOTE_SERIES, *tree.DEPTH_SERIES):
            self._fail(syntax, f'{name} needs quotes, but price = "trade"')
        return node("last", node(name, level=level))

    def _call(self, call: ast.Call, name: str) -> Node:
        if name not in FUNCTIONS:
            hint = suggestion(_OTHER_NAMES.get(name, name), FUNCTIONS)
            if name in (*SERIES, *tree.CALENDAR):
                hint = "It is written without brackets."
            self._fail(call.func, f"unknown function '{name}'. {hint}")
        args = self._arguments(call, name)
        if name in ("min", "max", "coalesce"):
            if name != "coalesce" and isinstance(getattr(args[1], "value", None), str):
                over_window = "lowest" if name == "min" else "highest"
                self._fail(call, f"{name} compares values. For a window, write {over_window}")
            return reduce(lambda x, y: node(name, x, y), map(self._value, args))
        if name in tree.ARITHMETIC:
            return node(name, *map(self._value, args))
        if name == "previous":
            return node("last", node(name, self._at_each_tick(args[0], name)))
        self._require_outside_window(call, name)
        if name in tree.WINDOWS:
            window = self._duration(args[1]) * (tree.HALF_LIVES if name == "ewm" else 1)
            return node(name, self._at_each_tick(args[0], name), window=window)
        if name == "ago":
            return tree.delayed(self._value(args[0]), self._duration(args[1], may_be_zero=True))
        if name == "fracdiff":
            return self._fracdiff(call, *args)
        if name == "of":
            return node(name, self._value(args[1]), name=self._quoted(args[0], "a symbol", "ES"))
        if name == "external":
            series = self._quoted(args[0], "the name of a series", "funding")
            return node(name, name=series, window=self._duration(args[1]))
        if name == "since_gap":
            return node(name, window=self._duration(args[0]))
        if not self._scope.has_symbols:
            self._fail(
                call, f'{name} needs two or more symbols = ["A", "B"] at the top of the spec'
            )
        return node(name, self._value(args[0]))

    def _arguments(self, call: ast.Call, name: str) -> list[ast.expr]:
        """In order, whether they were given by position or by name."""
        parameters, args = FUNCTIONS[name], list(call.args)
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        args += [named[key] for key in parameters[len(args) :] if key in named]
        fits = len(args) >= 2 and not named if "..." in parameters else len(args) == len(parameters)
        if not fits or len(args) != len(call.args) + len(call.keywords):
            self._fail(call, f"write {_usage(name)}")
        return args

    def _require_outside_window(self, syntax: ast.expr, what: str) -> None:
        if self._inside is not None:
            self._fail(
                syntax,
                f"the argument of {self._inside} is taken at each tick, so it holds only series, "
                f"previous and arithmetic. {what} has a value only at a sample: move it outside",
            )

    def _at_each_tick(self, syntax: ast.expr, function: str) -> Node:
        outer, self._inside = self._inside, function
        found = tree.at_each_tick(self._value(syntax))
        self._inside = outer
        assert found is not None
        return found

    def _fracdiff(
        self, call: ast.Call, x: ast.expr, d: ast.expr, step: ast.expr, terms: ast.expr
    ) -> Node:
        value, order, apart = self._value(x), self._number(d), self._duration(step)
        count = self._whole(terms, "terms", MAX_TERMS)
        if not 0 <= order <= 2:
            self._fail(d, "d must be from 0 to 2")
        if count * len(tree.walk([value], lambda each: each.clock == "sample")) > MAX_STEPS:
            self._fail(call, f"this has over {MAX_STEPS:,} steps, the limit. Take fewer terms")
        weight, parts = 1.0, []
        for k in range(count):
            parts.append(node("*", node("number", number=weight), tree.delayed(value, k * apart)))
            weight *= (k - order) / (k + 1)
        while len(parts) > 1:  # In pairs, which keeps the tree shallow.
            pairs = (parts[at : at + 2] for at in range(0, len(parts), 2))
            parts = [node("+", *pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return parts[0]

    def _number(self, syntax: ast.expr) -> float:
        sign, given = 1, syntax
        if isinstance(syntax, ast.UnaryOp) and isinstance(syntax.op, ast.USub):
            sign, given = -1, syntax.operand
        value = given.value if isinstance(given, ast.Constant) else None
        if isinstance(value, bool) or not isinstance(value, int | float):
            self._fail(syntax, "write a plain number here. A missing value is written null")
        if value > 1e308:
            self._fail(syntax, "this number is too large")
        return sign * float(value)

    def _whole(self, syntax: ast.expr, what: str, most: int) -> int:
        value = syntax.value if isinstance(syntax, ast.Constant) else None
        if type(value) is not int or not 1 <= value <= most:
            self._fail(syntax, f"{what} must be a whole number from 1 to {most}")
        return value

    def _quoted(self, syntax: ast.expr, what: str, example: str) -> str:
        text = syntax.value if isinstance(syntax, ast.Constant) else None
        if not (isinstance(text, str) and 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()):
            self._fail(syntax, f"write {what} in quotes, such as '{example}'")
        return text

    def _duration(self, syntax: ast.expr, may_be_zero: bool = False) -> int:
        is_negated = isinstance(syntax, ast.UnaryOp) and isinstance(syntax.op, ast.USub)
        if is_negated or (text := self._quoted(syntax, "a duration", "5s")).strip()[:1] == "-":
            self._fail(syntax, "a duration cannot be negative, since that would read the future")
        try:
            duration = int(Duration(text))
        except InputError as error:
            self._fail(syntax, str(error))
        if duration == 0 and not may_be_zero:
            self._fail(syntax, "this must be longer than 0s")
        return duration


_TOO_DEEP = (
    f"this is nested over {MAX_DEPTH} deep, which is the limit. The features that it names count, "
    "and so does each + in a row: put brackets around groups of terms"
)


def _usage(function: str) -> str:
    return f"{function}({', '.join(FUNCTIONS[function])})"
