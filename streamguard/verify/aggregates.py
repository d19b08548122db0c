"""The bounds of a sum, a mean and their like, from those of the values that they are taken over."""

from streamguard.spec import tree
from streamguard.store.sql import literal
from streamguard.verify.bounds import (
    INFINITY,
    SUM_SLACK,
    Bounds,
    Columns,
    unbounded_if,
)

_SLACK = literal(SUM_SLACK)
# Each weight of `ewm` is itself a rounded power.
_WEIGHTED_SLACK = literal(10 * SUM_SLACK)
# Beyond these sizes, whether a sum or a sum of squares overflows depends on how it is done.
_LARGEST_SUM, _LARGEST_ROOT = "1e290", "1e140"
# Below their inverses, digits are lost.
_SMALLEST_SUM, _SMALLEST_ROOT = "1e-300", "1e-150"


def sum_slack(size: str, has_fractions: str) -> str:
    """Whole numbers add up exactly, in any order."""
    return f"if({has_fractions} OR {size} > 9e15, {_SLACK} * {size}, 0)"


class Aggregates:
    """Collects the aggregates that one query must take OVER its_window."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._names: dict[str, str] = {}

    @property
    def selected(self) -> str:
        return ", ".join(f"{call} OVER its_window AS {name}" for call, name in self._names.items())

    def of(self, op: str, x: Bounds, window: int = 0, is_whole: bool = False) -> Bounds:
        """`op` is one of `tree.WINDOWS`. `is_whole` says that `x` is always -1, 0 or 1."""
        if op == "count":
            found = Bounds(f"{self._certain_count(x)}::DOUBLE", f"{self._count(x)}::DOUBLE")
        elif op == "sum":
            found = self._sum(x) if x.is_exact else self._sum_of_ranges(x, is_whole)
        elif op == "std":
            found = self._std(x)
        elif op in ("lowest", "highest"):
            found = self._extreme(op, x)
        else:
            found = self._mean(x) if op == "mean" else self._ewm(x, window)
        return self._columns.named(found)

    def _take(self, call: str) -> str:
        return self._names.setdefault(call, f"a{len(self._names)}")

    def _count(self, x: Bounds) -> str:
        return self._take(f"count({x.low})")

    def _certain_count(self, x: Bounds) -> str:
        return self._take(f"count({_if_certain(x, x.low)})")

    def _may_be_empty(self, x: Bounds) -> str:
        return "false" if x.may_be_null == "false" else f"{self._certain_count(x)} = 0"

    def _sum(self, x: Bounds) -> Bounds:
        total = f"coalesce({self._take(f'sum({x.low})')}, 0)"
        size = f"coalesce({self._take(f'sum({_size(x)})')}, 0)"
        slack = sum_slack(size, self._take(f"bool_or({x.low} <> floor({x.low}))"))
        return unbounded_if(
            f"{size} > {_LARGEST_SUM}", Bounds(f"{total} - {slack}", f"{total} + {slack}")
        )

    def _sum_of_ranges(self, x: Bounds, is_whole: bool) -> Bounds:
        """Each term brings its own slack, and one that may be null may add nothing."""

        def total(end: str, sign: str) -> str:
            term = end if is_whole else f"{end} {sign} {_SLACK} * abs({end})"
            cases = f"WHEN abs({end}) > {_LARGEST_SUM} THEN {sign}{INFINITY}"
            cases += f" WHEN {x.may_be_null} AND {sign}({end}) < 0 THEN 0 ELSE {term}"
            return self._columns.add(f"coalesce({self._take(f'sum(CASE {cases} END)')}, 0)")

        low, high = total(x.low, "-"), total(x.high, "+")
        return unbounded_if(f"isinf({low}) OR isinf({high})", Bounds(low, high))

    def _extreme(self, op: str, x: Bounds) -> Bounds:
        """A value that may be null may be the extreme, but need not be."""
        least, greatest = f"min({x.low})", f"max({x.high})"
        if op == "lowest":
            outer, inner, last_resort = least, f"min({_if_certain(x, x.high)})", greatest
        else:
            outer, inner, last_resort = greatest, f"max({_if_certain(x, x.low)})", least
        outer, inner = self._take(outer), self._take(inner)
        if x.may_be_null != "false":
            inner = f"coalesce({inner}, {self._take(last_resort)})"
        ends = (outer, inner) if op == "lowest" else (inner, outer)
        return Bounds(*ends, self._may_be_empty(x))

    def _mean(self, x: Bounds) -> Bounds:
        totals = (self._take(f"sum({each})") for each in (x.low, x.high, _size(x)))
        return self._average(x, *totals, f"nullif({self._count(x)}, 0)", _SLACK)

    def _ewm(self, x: Bounds, window: int) -> Bounds:
        """Weights grow through a cycle of two windows, and a window spans at most one restart."""
        cycle = literal(2 * window)
        phase = f"(time % {cycle} + {cycle}) % {cycle}"
        weight = f"pow(2, ({phase}) / {literal(window // tree.HALF_LIVES)})"
        is_late = f"{phase} >= {literal(window)}"

        def total(term: str) -> str:
            early = self._take(f"sum(if({is_late}, NULL, {term} * {weight}))")
            late = self._take(f"sum(if({is_late}, {term} * {weight}, NULL))")
            fading = f"if({is_late}, 1, pow(0.25, {tree.HALF_LIVES}))"
            return self._columns.add(f"coalesce({early}, 0) + coalesce({late}, 0) * {fading}")

        weights = f"nullif({total(f'if({x.low} IS NULL, NULL, 1)')}, 0)"
        return self._average(x, *map(total, (x.low, x.high, _size(x))), weights, _WEIGHTED_SLACK)

    def _average(self, x: Bounds, *totals: str) -> Bounds:
        low, high, size, weight, share = totals
        slack = f"({share} * {size} / {weight} + sign({size}) * {_SMALLEST_SUM})"
        low, high = f"{low} / {weight} - {slack}", f"{high} / {weight} + {slack}"
        if x.may_be_null != "false":
            least, greatest = self._take(f"min({x.low})"), self._take(f"max({x.high})")
            is_unsure = f"{self._certain_count(x)} < {self._count(x)}"
            low = f"if({is_unsure}, {least} - abs({least}) * {share}, {low})"
            high = f"if({is_unsure}, {greatest} + abs({greatest}) * {share}, {high})"
        found = Bounds(low, high, self._may_be_empty(x))
        is_huge = f"coalesce({size} > {_LARGEST_SUM}, false)"
        return unbounded_if(is_huge, self._columns.named(found))

    def _std(self, x: Bounds) -> Bounds:
        """It moves by no more than any of the values does."""
        least, greatest = self._take(f"min({x.low})"), self._take(f"max({x.high})")
        size = self._columns.add(f"greatest(-{least}, {greatest})")
        std = self._take(f"stddev_pop(if(abs({x.low}) <= {_LARGEST_ROOT}, {x.low}, NULL))")
        slack = f"{_SLACK} * {size} + {_SMALLEST_ROOT}"
        if x.low != x.high:
            slack += f" + {self._take(f'max({x.high} - {x.low})')}"
        low, high = f"greatest({std} - ({slack}), 0 * {std})", f"{std} + {slack}"
        if x.may_be_null != "false":
            is_unsure = f"{self._certain_count(x)} < {self._count(x)}"
            low = f"if({is_unsure}, 0, {low})"
            high = f"if({is_unsure}, {greatest} - {least} + {slack}, {high})"
        is_zero = f"{least} = {greatest} OR {self._count(x)} = 1"
        found = Bounds(
            f"if({is_zero}, 0, {low})", f"if({is_zero}, 0, {high})", self._may_be_empty(x)
        )
        return unbounded_if(f"coalesce({size} > {_LARGEST_ROOT}, false)", found)


def _size(x: Bounds) -> str:
    return f"abs({x.low})" if x.low == x.high else f"greatest(-({x.low}), {x.high})"


def _if_certain(x: Bounds, value: str) -> str:
    return value if x.may_be_null == "false" else f"if({x.may_be_null}, NULL, {value})"
