"""An expression as a tree, from which the engine's program and the SQL check are both built.

Equal subexpressions are one object, so nodes compare and hash by identity. `ago` leaves no node: it
adds to the `delay` of every node below it that reads ticks or the clock.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from threading import Lock
from typing import Any, Literal
from weakref import WeakValueDictionary

Clock = Literal["constant", "update", "trade", "sample"]

QUOTE_SERIES = ("bid", "ask", "bid_size", "ask_size", "order_flow")  # These may have a level.
DEPTH_SERIES = ("bid_depth", "ask_depth", "bid_notional", "ask_notional")  # These must.
VOLUME_SERIES = ("volume", "signed_volume")
UPDATE_SERIES = ("mid", "log_return", *QUOTE_SERIES, *DEPTH_SERIES, *VOLUME_SERIES)
TRADE_SERIES = ("price", "size", "side")
WINDOWS = ("sum", "count", "mean", "std", "lowest", "highest", "ewm")
CALENDAR = ("time_of_day", "day_of_week")
ACROSS = ("zscore_across", "rank_across")
OUTSIDE = ("of", "external", *ACROSS)  # what a symbol's own ticks cannot give
ARITHMETIC = (
    *("+", "-", "*", "/", "**", "<", "<=", "==", "!=", "min", "max", "coalesce"),
    *("negative", "abs", "log", "sqrt", "sign", "where"),
)
HALF_LIVES = 10  # in the window of `ewm`

_DELAYED = ("last", "since_gap", *WINDOWS, *CALENDAR, *OUTSIDE)
_CLOCKS: tuple[Clock, ...] = ("constant", "update", "trade", "sample")


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Make one with `node`."""

    op: str  # "number", "null", "previous", "last", "since_gap", or a word from the lists above
    args: tuple["Node", ...]
    number: float
    level: int  # of the book, from 1; 0 is the quote itself
    name: str  # of a symbol or of an external series
    window: int  # for `external`, its `max_age`
    delay: int  # The node is read at `t0 - delay`.

    clock: Clock  # what it has a value for
    lookback: int
    reach: int  # the lookback, and also the age of external values
    depth: int
    is_own: bool  # It reads only one symbol's ticks.

    def __reduce__(self) -> tuple[Any, ...]:
        fields = (self.op, self.args, self.number, self.level, self.name, self.window, self.delay)
        return _shared, fields

    def __repr__(self) -> str:
        details = {k: getattr(self, k) for k in ("number", "level", "name", "window", "delay")}
        words = [each.op for each in self.args] + [f"{k}={v!r}" for k, v in details.items() if v]
        return f"{self.op}({', '.join(words)})"

    def with_args(self, args: Iterable["Node"], later_by: int = 0) -> "Node":
        fields = (self.number, self.level, self.name, self.window, self.delay + later_by)
        return _shared(self.op, tuple(args), *fields)


_NODES: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()
_NODES_LOCK = Lock()


def node(
    op: str,
    *args: Node,
    number: float = 0.0,
    level: int = 0,
    name: str = "",
    window: int = 0,
    delay: int = 0,
) -> Node:
    return _shared(op, args, number + 0.0, level, name, int(window), int(delay))


def _shared(
    op: str, args: tuple[Node, ...], number: float, level: int, name: str, window: int, delay: int
) -> Node:
    key = (op, args, number, level, name, window, delay)
    if (known := _NODES.get(key)) is not None:
        return known
    own: Clock = "constant"
    if op in _DELAYED:
        own = "sample"
    elif op in TRADE_SERIES:
        own = "trade"
    elif op in UPDATE_SERIES or op == "previous":
        own = "update"
    made = Node(
        *key,
        clock=max([own, *(each.clock for each in args)], key=_CLOCKS.index),
        lookback=max([delay + window * (op != "external"), *(each.lookback for each in args)]),
        reach=max([delay + window, *(each.reach for each in args)]),
        depth=1 + max((each.depth for each in args), default=0),
        is_own=op not in OUTSIDE and all(each.is_own for each in args),
    )
    with _NODES_LOCK:
        return _NODES.setdefault(key, made)


def walk(roots: Iterable[Node], into: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """Each distinct node once, after its arguments. Those are visited only if `into` says so."""
    found: dict[Node, None] = {}

    def visit(each: Node) -> None:
        if each not in found:
            for argument in each.args if into(each) else ():
                visit(argument)
            found[each] = None

    for root in roots:
        visit(root)
    return list(found)


def own_parts(roots: Iterable[Node]) -> list[Node]:
    """The largest parts that read only the ticks of the symbol for which the roots are taken."""
    found = walk(roots, into=lambda each: not each.is_own and each.op not in OUTSIDE)
    return [each for each in found if each.is_own and each.clock == "sample"]


def delayed(root: Node, duration: int) -> Node:
    """The expression as it was that much earlier."""
    moved: dict[Node, Node] = {}
    for each in walk([root], into=lambda each: each.clock == "sample"):
        if each.clock == "sample":
            args = (moved.get(argument, argument) for argument in each.args)
            moved[each] = each.with_args(args, duration * (each.op in _DELAYED))
    return moved.get(root, root)


def at_each_tick(root: Node) -> Node | None:
    """The expression as a window's argument, or None if it holds what cannot be one."""
    found: dict[Node, Node] = {}
    for each in walk([root], into=lambda each: each.op in ARITHMETIC):
        if each.op == "last" and each.delay == 0:
            found[each] = each.args[0]
        elif each.op in _DELAYED:
            return None
        else:
            found[each] = each.with_args(found[argument] for argument in each.args)
    return found[root]
