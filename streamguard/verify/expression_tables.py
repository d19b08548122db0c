"""Computing expressions in SQL, for each row of the table `points`.

Each step is a column beside the updates, the trades or the points. The tables that hold those
columns have the same rows in the same order, and are dropped when no later step reads them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

from streamguard.core.times import UNITS
from streamguard.spec import tree
from streamguard.spec.spec import Spec
from streamguard.spec.tree import Node
from streamguard.store.sql import literal
from streamguard.verify import series
from streamguard.verify.aggregates import Aggregates
from streamguard.verify.bounds import Bounds, Columns, arithmetic, exact
from streamguard.verify.rules import Checker

# Steps that are computed together. This bounds the width of each query, and so its memory.
BATCH_STEPS = 64
_ROWS = {"update": "priced_updates", "trade": "trades", "sample": "points"}
_CONSTANTS = ("number", "null")
_WHOLE = ("<", "<=", "==", "!=", "sign")


class Values(NamedTuple):
    """An expression's bounds, as columns of `rows`."""

    rows: str
    bounds: Bounds

    def bindings(self) -> dict[str, str]:
        return {"rows": self.rows, **self.bounds._asdict()}


class _ClockedNode(NamedTuple):
    clock: str  # the rows that the node is computed for
    node: Node

    @property
    def is_arithmetic(self) -> bool:
        """It reads only the columns beside it."""
        is_previous = self.node.op == "previous" and self.node.clock == self.clock
        return is_previous or self.node.op in tree.ARITHMETIC

    @property
    def inputs(self) -> list["_ClockedNode"]:
        clock, node = self
        if self.is_arithmetic:
            return [_ClockedNode(clock, each) for each in node.args]
        if node.op == "last" or node.op in tree.WINDOWS:
            return [
                _ClockedNode("trade" if node.args[0].clock == "trade" else "update", node.args[0])
            ]
        return [_ClockedNode("update", node)] if (clock, node.clock) == ("trade", "update") else []

    @property
    def query(self) -> tuple[object, ...]:
        """Steps with the same one are computed together. Each reads only those that sort first."""
        clock, node = self
        source: tuple[object, ...] = ()
        if self.is_arithmetic:
            pass
        elif node.op in tree.WINDOWS or node.op == "last":
            source = ("ticks", self.inputs[0].clock, node.delay, node.window)
        elif clock == "sample":
            source = (node.op, id(node))
        else:
            source = (bool(self.inputs),)
        return list(_ROWS).index(clock), self.is_arithmetic, source


class ExpressionTables:
    """`outside` gives each `of` and cross-section a table with `name`, `t0` and its bounds."""

    def __init__(self, checker: Checker, outside: Mapping[Node, Values] = {}) -> None:
        self._checker, self._outside = checker, outside
        self._numbers = count()
        self._bounds: dict[_ClockedNode, Bounds] = {}
        self._tables: dict[_ClockedNode, str] = {}

    def compute(self, roots: list[Node]) -> Iterator[tuple[Node, Values]]:
        """Each root's values, beside `points`. They last until the next root is asked for."""
        wanted = {_ClockedNode("sample", root): root for root in roots}
        steps = _in_order(list(wanted))
        readers = defaultdict(set)
        for step in steps:
            for each in step.inputs:
                readers[each].add(step)
        for start in range(0, len(steps), BATCH_STEPS):
            batch = steps[start : start + BATCH_STEPS]
            queries = defaultdict(list)
            for step in batch:
                if step.node.op in _CONSTANTS:
                    is_null = step.node.op == "null"
                    self._bounds[step] = exact(
                        "NULL::DOUBLE" if is_null else literal(step.node.number)
                    )
                else:
                    queries[step.query].append(step)
            for _, together in sorted(queries.items()):
                kept = [s for s in together if s in wanted or not readers[s] <= set(together)]
                self._make_table(together, kept)
            for step in (step for step in batch if step in wanted):
                yield step.node, Values(self._beside("sample", [step]), self._bounds[step])
            self._drop_unread(readers)

    def _drop_unread(self, readers: Mapping[_ClockedNode, set[_ClockedNode]]) -> None:
        before = set(self._tables.values())
        self._tables = {
            step: table
            for step, table in self._tables.items()
            if not all(reader in self._bounds for reader in readers[step])
        }
        for table in before - set(self._tables.values()):
            self._checker.connection.execute(f"DROP TABLE {table}")

    def _beside(self, clock: str, steps: list[_ClockedNode]) -> str:
        tables = dict.fromkeys(self._tables[step] for step in steps if step in self._tables)
        return " POSITIONAL JOIN ".join([_ROWS[clock], *tables])

    def _make_table(self, steps: list[_ClockedNode], kept: list[_ClockedNode]) -> None:
        columns = Columns(lambda: f"c{next(self._numbers)}")
        first = steps[0]
        if first.is_arithmetic:
            rows = self._arithmetic(steps, columns)
        elif first.node.op in tree.WINDOWS:
            rows = self._windows(steps, columns)
        elif first.inputs:
            rows = self._latest(steps, columns)
        elif first.clock == "sample":
            rows = self._looked_up(first, columns)
        else:
            rows = self._series(steps, columns)
        names = dict.fromkeys(n for step in kept for n in self._bounds[step] if n != "false")
        table = f"steps_{next(self._numbers)}"
        self._checker.connection.execute(
            f"CREATE OR REPLACE TEMP TABLE {table} AS {columns.query(rows, names)}"
        )
        self._tables |= dict.fromkeys(kept, table)

    def _arithmetic(self, steps: list[_ClockedNode], columns: Columns) -> str:
        for step in steps:
            args = [self._bounds[each] for each in step.inputs]
            if step.node.op == "previous":
                self._bounds[step] = series.previous(args[0], columns)
            else:
                self._bounds[step] = arithmetic(step.node.op, args, columns)
        return f"FROM {self._beside(steps[0].clock, [e for step in steps for e in step.inputs])}"

    def _series(self, steps: list[_ClockedNode], columns: Columns) -> str:
        if steps[0].clock == "trade":
            self._bounds |= {step: exact(columns.add(step.node.op)) for step in steps}
            return "FROM trades"
        self._bounds |= {step: series.at_update(step.node, columns) for step in steps}
        rows = "FROM priced_updates"
        if any(step.node.op in tree.VOLUME_SERIES for step in steps):
            rows = self._query("volumes")
        if any(step.node.level for step in steps):
            rows = self._query("books", rows=rows)
        return rows

    def _latest(self, steps: list[_ClockedNode], columns: Columns) -> str:
        self._bounds |= {step: columns.named(self._bounds[step.inputs[0]]) for step in steps}
        (clock, node), read = steps[0], steps[0].inputs[0].clock
        if clock == "trade":
            return self._query("at_trades", ticks=self._ticks(steps))
        return self._query(f"last_{read}", ticks=self._ticks(steps), delay=literal(node.delay))

    def _windows(self, steps: list[_ClockedNode], columns: Columns) -> str:
        aggregates, node = Aggregates(columns), steps[0].node
        args = [self._at_ticks_only(step.inputs[0]) for step in steps]
        for step, x in zip(steps, args, strict=True):
            self._bounds[step] = aggregates.of(
                step.node.op, x, node.window, is_whole=step.node.args[0].op in _WHOLE
            )
        # A null counts for nothing, and nor does a zero in a sum.
        counts = (
            f"{x.low} <> 0 OR {x.high} <> 0" if step.node.op == "sum" else f"{x.low} IS NOT NULL"
            for step, x in zip(steps, args, strict=True)
        )
        return self._query(
            "window",
            ticks=self._ticks(steps),
            counts=" OR ".join(counts),
            aggregates=aggregates.selected,
            delay=literal(node.delay),
            window=literal(node.window),
        )

    def _at_ticks_only(self, step: _ClockedNode) -> Bounds:
        """The ends of windows are rows too, and a constant must not count there."""
        x = self._bounds[step]
        return x if step in self._tables else exact(f"if(symbol IS NULL, NULL, {x.low})")

    def _ticks(self, steps: list[_ClockedNode]) -> str:
        """The updates or trades, with the columns that these steps read."""
        inputs = [step.inputs[0] for step in steps]
        names = {name: None for e in inputs if e in self._tables for name in self._bounds[e]}
        selected = ", ".join(["number", "symbol", "time", *(n for n in names if n != "false")])
        return f"(SELECT {selected} FROM {self._beside(inputs[0].clock, inputs)})"

    def _looked_up(self, step: _ClockedNode, columns: Columns) -> str:
        node = step.node
        if node in self._outside:
            table, bounds = self._outside[node]
            self._bounds[step] = columns.named(bounds)
            return self._query("of" if node.op == "of" else "member", table=table)
        self._bounds[step] = exact(columns.add("value"))
        return self._query(
            node.op,
            series=literal(node.name),
            delay=literal(node.delay),
            window=literal(node.window),
            usual_offset=literal(_usual_offset(self._checker.snapshot.spec)),
        )

    def _query(self, name: str, **values: str) -> str:
        return self._checker.query(f"expressions/{name}", values)


def _in_order(roots: list[_ClockedNode]) -> list[_ClockedNode]:
    """Each step once, after its inputs."""
    found: dict[_ClockedNode, None] = {}

    def visit(step: _ClockedNode) -> None:
        if step not in found:
            for each in step.inputs:
                visit(each)
            found[step] = None

    for root in roots:
        visit(root)
    return list(found)


def _usual_offset(spec: Spec) -> int:
    """Within 12 hours of the zone's offset from UTC. Exchanges' zones are from -8 to +13."""
    if spec.hours is None or spec.hours.timezone is None:
        return 2 * UNITS["h"]
    offset = datetime.now(UTC).astimezone(ZoneInfo(spec.hours.timezone)).utcoffset()
    return int(offset.total_seconds()) * UNITS["s"] if offset else 0
