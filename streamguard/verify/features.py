"""Checking each feature that is not custom against its expression, computed in SQL."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count

from streamguard.spec import tree
from streamguard.spec.tree import Node, node
from streamguard.store.sql import identifier, literal
from streamguard.verify.aggregates import Aggregates
from streamguard.verify.bounds import Bounds, Columns, arithmetic, exact
from streamguard.verify.expression_tables import ExpressionTables, Values
from streamguard.verify.rules import Checker
from streamguard.verify.tick_tables import TickTables, groups, text_list

# Values of other symbols that are held at once. A store with more is checked a period at a time.
HELD_VALUES = 20_000_000
_KEPT = Bounds("low", "high", "may_be_null")


def feature_faults(tables: TickTables, name: str, values: Values) -> Iterator[str]:
    return tables.check("feature", column=identifier(name), name=literal(name), **values.bindings())


def own_values(tables: TickTables) -> Iterator[tuple[str, Values]]:
    """Of the features that read only their symbol's ticks, at the expected samples."""
    own = {name: root for name, root in tables.checker.snapshot.spec.trees.items() if root.is_own}
    if own:
        tables.make("points", rows="SELECT symbol, t0 FROM expected")
        yield from _by_name(ExpressionTables(tables.checker), own)


def outside_faults(checker: Checker, symbols: list[str]) -> Iterator[str]:
    """Check the features that read other symbols or external values."""
    roots = {name: root for name, root in checker.snapshot.spec.trees.items() if not root.is_own}
    others = _OtherSymbols(checker, list(roots.values()))
    for times, number in others.periods():
        others.read(times, number)
        for group in groups(checker, symbols):
            tables = others.tables_of(group)
            tables.make("points", rows=_points(f"claimed SEMI JOIN {times} USING (t0)", group))
            for name, values in _by_name(ExpressionTables(checker, others.found), roots):
                yield from feature_faults(tables, name, values)


def _by_name(tables: ExpressionTables, roots: Mapping[str, Node]) -> Iterator[tuple[str, Values]]:
    names = defaultdict(list)
    for name, root in roots.items():
        names[root].append(name)
    for root, values in tables.compute(list(names)):
        yield from ((name, values) for name in names[root])


def _points(rows: str, names: list[str]) -> str:
    chosen = f"(FROM symbols WHERE list_contains({text_list(names)}, name))"
    return f"SELECT symbol, t0 FROM {rows} SEMI JOIN {chosen} USING (symbol)"


class _OtherSymbols:
    """Computes each `of` and cross-section at the samples' times, the innermost first."""

    def __init__(self, checker: Checker, roots: list[Node]) -> None:
        self._checker, self._spec = checker, checker.snapshot.spec
        self._tables: TickTables | None = None
        self.found: dict[Node, Values] = {}
        self._table_names: dict[Node, str] = {}
        # For each depth of nesting, the nodes that read each set of symbols.
        self._rounds: dict[int, dict[tuple[str, ...], list[Node]]] = {}
        depths: dict[Node, int] = {}
        members = tuple(sorted(set(self._spec.symbols)))
        for each in tree.walk(roots):
            depths[each] = max((depths[argument] for argument in each.args), default=0)
            if each.op == "of" or each.op in tree.ACROSS:
                depths[each] += 1
                read = (each.name,) if each.op == "of" else members
                self._rounds.setdefault(depths[each], {}).setdefault(read, []).append(each)
                self._table_names[each] = f"other_{len(self._table_names)}"

    def periods(self) -> Iterator[tuple[str, int]]:
        """Queries that share out the samples' times, each with the number that it gives."""
        self._execute(self._checker.query("tables/sample_times"))
        [(total,)] = self._checker.connection.execute(
            "SELECT count(*) FROM sample_times"
        ).fetchall()
        readings = (reading for each in self._rounds.values() for reading in each.items())
        step = max(
            HELD_VALUES // max(sum(len(read) * len(nodes) for read, nodes in readings), 1), 1
        )
        for start in range(0, total, step):
            times = (
                f"(SELECT t0 FROM sample_times WHERE place >= {start} AND place < {start + step})"
            )
            yield times, min(step, total - start)

    def tables_of(self, symbols: list[str]) -> TickTables:
        if self._tables is None or not set(symbols) <= set(self._tables.symbols):
            self._tables = TickTables(self._checker, symbols)
        return self._tables

    def read(self, times: str, number: int) -> None:
        for table in self._table_names.values():
            self._execute(self._checker.query("tables/other", {"table": table}))
        for _, readings in sorted(self._rounds.items()):
            symbols = sorted({symbol for read in readings for symbol in read})
            for group in groups(self._checker, symbols, number):
                tables = self.tables_of(group)
                for read, nodes in readings.items():
                    if here := sorted(set(read).intersection(group)):
                        tables.make("points", rows=_points(f"symbols CROSS JOIN {times}", here))
                        self._keep(nodes)
            for each in (each for nodes in readings.values() for each in nodes):
                if each.op in tree.ACROSS:
                    self._compare_members(each)

    def _keep(self, nodes: list[Node]) -> None:
        readers = defaultdict(list)
        for each in nodes:
            updates = node("count", node("mid"), window=self._spec.label.max_gap, delay=each.delay)
            readers[node("where", updates, each.args[0], node("null"))].append(each)
        for root, values in ExpressionTables(self._checker, self.found).compute(list(readers)):
            for each in readers[root]:
                table = self._table_names[each]
                bindings = {"table": table, **values.bindings()}
                self._execute(self._checker.query("expressions/keep", bindings))
                self.found[each] = Values(table, exact("low") if values.bounds.is_exact else _KEPT)

    def _compare_members(self, across: Node) -> None:
        table, x = self.found[across]
        if across.op == "rank_across":
            query = self._checker.query("expressions/rank_across", {"members": table})
        else:
            query = self._zscores(table, x)
        self._execute(f"CREATE OR REPLACE TEMP TABLE {table} AS {query}")
        self.found[across] = Values(table, x if across.op == "rank_across" else _KEPT)

    def _zscores(self, members: str, x: Bounds) -> str:
        numbers = count()
        columns = Columns(lambda: f"c{next(numbers)}")
        aggregates = Aggregates(columns)
        deviation = arithmetic("-", [x, aggregates.of("mean", x)], columns)
        zscore = arithmetic("/", [deviation, aggregates.of("std", x)], columns)
        rows = self._checker.query(
            "expressions/zscore_across", {"members": members, "aggregates": aggregates.selected}
        )
        return columns.query(
            rows, ["name", "t0", *map(" AS ".join, zip(zscore, _KEPT, strict=True))]
        )

    def _execute(self, query: str) -> None:
        self._checker.connection.execute(query)
