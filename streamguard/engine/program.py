"""Expressions turned into steps for the interpreter, with each distinct step there once."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from streamguard.core.arrow import Array, to_numpy
from streamguard.core.times import SECOND, UNITS
from streamguard.engine import arithmetic, interpreter
from streamguard.engine import layout as at
from streamguard.engine.layout import SAMPLE, TRADE, UPDATE, Block, Program
from streamguard.spec import tree
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.spec.tree import Node, node

QUOTE_INPUTS = ("bid", "ask", "bid_size", "ask_size")  # in the order of their registers
_INPUTS = {
    **{name: (UPDATE, at.BID + number) for number, name in enumerate(QUOTE_INPUTS)},
    "price": (TRADE, at.PRICE),
    "size": (TRADE, at.SIZE),
}
_LEVEL_COLUMNS = dict(zip(QUOTE_INPUTS, at.DEPTH_COLUMNS, strict=True))
_SUMMARIES = {
    **dict.fromkeys(("sum", "count", "mean"), at.TOTAL),
    **dict.fromkeys(("lowest", "highest"), at.HIGHEST),
    "std": at.MOMENTS,
    "ewm": at.DECAYED,
}
_ARGUMENTS, _RESULTS = ("x", "y", "z", "v", "w"), ("out", "out_2", "out_3")
_BLANK_STEP = dict.fromkeys(at.STEP.names or (), 0)
_DAY = UNITS["d"]


def quote_age(delay: int) -> Node:
    """The age of the last update in nanoseconds. It is no word of the language."""
    return node("quote_age", delay=delay)


@dataclass(eq=False)
class _Value:
    clock: int | None  # None for a number, which serves any
    register: int | None = None  # Inputs and numbers have theirs from the start.
    # The most updates and the most trades that it steps back over, one tick at a time.
    steps_back: tuple[int, int] = (0, 0)


class _Step(NamedTuple):
    fields: dict[str, int]
    args: tuple[_Value, ...]
    results: tuple[_Value, ...]


class ProgramBuilder:
    """`program` gives a column for each root. The other attributes say what it needs."""

    def __init__(self, roots: Iterable[Node], spec: Spec, calendar: Calendar) -> None:
        roots = list(roots)
        nodes = tree.walk(roots)
        self.levels = sorted(
            {each for found in nodes for each in _levels_in(found)},
            key=lambda each: (at.DEPTH_COLUMNS.index(each[0]), each[1]),
        )
        self.lookback = max((root.lookback for root in roots), default=0)
        self.reads_gaps = any(each.op == "since_gap" for each in nodes)
        self._fixed = at.FIRST_LEVEL + len(self.levels)
        self._inputs: dict[int, _Value] = {}
        self._numbers: dict[str, tuple[float, _Value]] = {}
        self._steps: dict[tuple[Any, ...], _Step] = {}
        self._counts: Counter[str] = Counter()
        self._values: dict[Node, _Value] = {}
        for each in nodes:
            self._values[each] = self._lowered(each)
        outputs = [self._values[root] for root in roots]
        self.steps_back = _furthest(outputs)
        self.reads_trades = any(value.clock == TRADE for value in self._inputs.values())
        steps = self._with_registers(outputs)
        every = int(spec.sampling.every or 0)
        delays = steps["delay"][steps["op"] == interpreter.LOCATE].tolist() or [0]
        cuts = sorted({-delay % (every or 1) for delay in delays})
        counts = (self._counts[name] for name in ("carried", "buckets", "cursors", "windows"))
        self.program = Program(
            plan=np.array([(every, len(self.levels), *counts)], at.PLAN),
            steps=steps,
            cuts=np.array([*cuts, cuts[0] + every]),
            outputs=np.array([value.register for value in outputs], np.int64),
            days=_local_days(spec, calendar),
        )

    def new_block(self, length: int) -> Block:
        rows = at.FIRST_PLACE + self._counts["cursors"]
        length = min(length, max(64, (4 << 20) // (self._registers + rows)))
        registers = np.zeros((self._registers, length))
        for number, value in self._numbers.values():
            registers[value.register] = number
        return Block(
            np.zeros(3, np.int64),
            np.zeros((rows, length), np.int64),
            registers,
            np.zeros(length, bool),
        )

    def _with_registers(self, outputs: list[_Value]) -> Array:
        """The steps in order. A register is used again once its value has been read for good."""
        steps = sorted(self._steps.values(), key=lambda step: step.fields["clock"] == SAMPLE)
        last_read = {value: number for number, step in enumerate(steps) for value in step.args}
        last_read |= dict.fromkeys(outputs, len(steps))
        table, self._registers = [], self._fixed
        free: list[int] = []
        for number, step in enumerate(steps):
            for value in step.results:
                if not free:
                    free.append(self._registers)
                    self._registers += 1
                value.register = free.pop()
            named = (
                *zip(_ARGUMENTS, step.args, strict=False),
                *zip(_RESULTS, step.results, strict=False),
            )
            fields = _BLANK_STEP | step.fields | {name: value.register for name, value in named}
            table.append(tuple(fields.values()))
            for value in dict.fromkeys((*step.args, *step.results)):
                assert value.register is not None
                if value.register >= self._fixed and last_read.get(value, number) == number:
                    free.append(value.register)
        return np.array(table, at.STEP)

    def _lowered(self, each: Node) -> _Value:
        op, args = each.op, [self._values[argument] for argument in each.args]
        if op in ("number", "null"):
            return self._number(each.number if op == "number" else np.nan)
        if op == "**" and args[1] is self._number(2):
            return self._apply("*", args[0], args[0])
        if op in tree.ARITHMETIC:
            return self._apply(op, *args)
        if op == "previous":
            return self._previous(args[0])
        if op == "last":
            return self._last(args[0], each.delay)
        if op in tree.WINDOWS:
            return self._window(each, args[0])
        if op == "quote_age":
            return self._age(UPDATE, each.delay)
        if op == "since_gap":
            capped = self._apply(
                "min", self._age(at.GAP_END, each.delay), self._number(each.window)
            )
            return self._apply("/", capped, self._number(SECOND))
        if op in tree.CALENDAR:
            code = interpreter.TIME_OF_DAY if op == "time_of_day" else interpreter.DAY_OF_WEEK
            return self._step(code, SAMPLE, delay=each.delay).results[0]
        return self._series(op, each.level)

    def _series(self, name: str, level: int = 0) -> _Value:
        if name in _INPUTS and level:
            return self._input(
                UPDATE, at.FIRST_LEVEL + self.levels.index((_LEVEL_COLUMNS[name], level))
            )
        if name in _INPUTS:
            return self._input(*_INPUTS[name])
        if name == "mid":
            both = self._apply("+", self._series("bid"), self._series("ask"))
            return self._apply("*", both, self._number(0.5))
        if name == "log_return":
            mid = self._series("mid")
            return self._apply("log", self._apply("/", mid, self._previous(mid)))
        if name == "order_flow":
            args = (*(self._series(n, level) for n in QUOTE_INPUTS), self._input(UPDATE, at.SCALE))
            return self._step(interpreter.ORDER_FLOW, UPDATE, *args, carries=5).results[0]
        if name == "side":
            given, mid = self._input(TRADE, at.SIDE), self._at_trade(self._series("mid"))
            return self._step(interpreter.SIDE, TRADE, given, self._series("price"), mid).results[0]
        if name in tree.VOLUME_SERIES:
            size = self._series("size")
            size = size if name == "volume" else self._apply("*", self._series("side"), size)
            return self._step(interpreter.SINCE_UPDATE, UPDATE, size, carries=2).results[0]
        return self._depth(name, level)

    def _depth(self, name: str, levels: int) -> _Value:
        side, what = name.split("_")
        total = zero = self._number(0)
        for level in range(1, levels + 1):
            price, size = self._series(side, level), self._series(f"{side}_size", level)
            term = size if what == "depth" else self._apply("*", price, size)
            is_there = self._apply("coalesce", price, zero)
            total = self._apply("+", total, self._apply("where", is_there, term, zero))
        has_book = self._apply("coalesce", self._series("bid", 1), self._series("ask", 1))
        return self._apply("where", has_book, total, total)

    def _window(self, each: Node, value: _Value) -> _Value:
        op, kind, null = each.op, _SUMMARIES[each.op], self._number(np.nan)
        value = self._apply("negative", value) if op == "lowest" else value
        half_life = each.window // tree.HALF_LIVES if op == "ewm" else 0
        stream, bucket = self._gathered(value, kind, half_life)
        first, second, third = self._step(
            interpreter.WINDOW,
            SAMPLE,
            results=3,
            after=value,
            kind=kind,
            stream=stream,
            bucket=bucket,
            half_life=half_life,
            window=each.window,
            delay=each.delay,
            start=self._place(stream, each.delay + each.window),
            end=self._place(stream, each.delay),
        ).results
        if op == "sum":
            return self._apply("+", first, second)
        if op == "count":
            return third
        if op == "mean":
            return self._step(arithmetic.QUOTIENT_OF_SUM, SAMPLE, first, second, third).results[0]
        if op == "std":
            return self._apply("sqrt", self._apply("/", third, first))
        if op == "ewm":  # Adding 0 makes an overflow null.
            return self._apply("where", first, self._apply("+", second, self._number(0)), null)
        highest = self._apply("where", third, first, null)
        return self._apply("negative", highest) if op == "lowest" else highest

    def _last(self, value: _Value, delay: int) -> _Value:
        stream, bucket = self._gathered(value, at.LATEST)
        fields = {"stream": stream, "bucket": bucket, "end": self._place(stream, delay)}
        return self._step(interpreter.LAST, SAMPLE, after=value, **fields).results[0]

    def _age(self, times: int, delay: int) -> _Value:
        halves = self._step(interpreter.SPLIT_TIME, UPDATE, results=2, kind=times).results
        high, low = (self._last(half, delay) for half in halves)
        return self._step(interpreter.AGE, SAMPLE, high, low, delay=delay).results[0]

    def _gathered(self, value: _Value, kind: int, half_life: int = 0) -> tuple[int, int]:
        stream = value.clock or UPDATE
        step = self._step(
            interpreter.GATHER, stream, value, results=0, kind=kind, half_life=half_life
        )
        return stream, step.fields["bucket"]

    def _place(self, stream: int, delay: int) -> int:
        step = self._step(interpreter.LOCATE, SAMPLE, results=0, stream=stream, delay=delay)
        return step.fields["end"]

    def _previous(self, value: _Value) -> _Value:
        return self._step(interpreter.PREVIOUS, value.clock or UPDATE, value, carries=1).results[0]

    def _at_trade(self, value: _Value) -> _Value:
        return self._step(interpreter.AT_TRADE, TRADE, value, carries=1).results[0]

    def _apply(self, op: str, *args: _Value) -> _Value:
        clocks = [value.clock for value in args if value.clock is not None]
        if not clocks:
            numbers = {value: number for number, value in self._numbers.values()}
            given = (np.array([numbers[value]]) for value in args)
            return self._number(arithmetic.calculate(op, *given)[0])
        if (clock := max(clocks)) == TRADE:
            args = tuple(self._at_trade(each) if each.clock == UPDATE else each for each in args)
        return self._step(tree.ARITHMETIC.index(op), clock, *args).results[0]

    def _input(self, clock: int, register: int) -> _Value:
        return self._inputs.setdefault(register, _Value(clock, register))

    def _number(self, number: float) -> _Value:
        if (key := repr(float(number))) not in self._numbers:
            self._numbers[key] = float(number), _Value(None, self._fixed)
            self._fixed += 1
        return self._numbers[key][1]

    def _step(
        self,
        op: int,
        clock: int,
        /,
        *args: _Value,
        results: int = 1,
        carries: int = 0,
        after: _Value | None = None,
        **fields: int,
    ) -> _Step:
        """The one step that does this. It reads `after` through the buckets, in no register."""
        key = (op, clock, args, *fields.items())
        if key not in self._steps:
            if op == interpreter.GATHER:
                fields["bucket"] = self._reserve("buckets", 1 if fields["kind"] == at.LATEST else 3)
            elif op == interpreter.LOCATE:
                fields["slot"] = self._reserve("cursors", 1)
                fields["end"] = at.FIRST_PLACE + fields["slot"]
            elif op == interpreter.WINDOW:
                fields["slot"] = self._reserve("windows", 1)
            elif carries:
                fields["slot"] = self._reserve("carried", carries)
            back = list(_furthest([*args, after] if after else args))
            if op in (interpreter.PREVIOUS, interpreter.LAST):
                back[fields.get("stream", clock)] += 1
            elif carries:
                back[UPDATE] += 1
            made = tuple(_Value(clock, None, (back[0], back[1])) for _ in range(results))
            self._steps[key] = _Step(fields | {"op": op, "clock": clock}, args, made)
        return self._steps[key]

    def _reserve(self, what: str, count: int) -> int:
        self._counts[what] += count
        return self._counts[what] - count


def _furthest(values: Iterable[_Value]) -> tuple[int, int]:
    updates, trades = zip((0, 0), *(value.steps_back for value in values), strict=True)
    return max(updates), max(trades)


def _levels_in(each: Node) -> list[tuple[str, int]]:
    """The stored columns and the levels of them that a series reads."""
    if each.level == 0:
        return []
    if each.op in tree.DEPTH_SERIES:
        side = each.op.partition("_")[0]
        own = [(name, k + 1) for name in (side, f"{side}_size") for k in range(each.level)]
        return [(_LEVEL_COLUMNS[name], k) for name, k in (*own, ("bid", 1), ("ask", 1))]
    names = QUOTE_INPUTS if each.op == "order_flow" else (each.op,)
    return [(_LEVEL_COLUMNS[name], each.level) for name in names]


def _local_days(spec: Spec, calendar: Calendar) -> Array:
    """For each session: its open on the trading clock, and the days from that clock to its date."""
    if calendar.sessions is None or spec.hours is None:
        return np.zeros((1, 2), np.int64)
    # A session's shift gives its offset from UTC only up to whole days. Exchanges lie between
    # UTC-10 and UTC+14, and a zone that the spec names says where it is.
    near = 2 * UNITS["h"]
    if spec.hours.timezone:
        near = int(datetime(2020, 1, 1, tzinfo=ZoneInfo(spec.hours.timezone)).timestamp())
        near = (int(datetime(2020, 1, 1, tzinfo=UTC).timestamp()) - near) * SECOND
    opens, shift = (to_numpy(calendar.sessions[name]) for name in ("trading_open", "shift"))
    return np.stack([opens, (shift + near + _DAY // 2) // _DAY], axis=1)
