"""The series of the expression language, as SQL over the rows of `priced_updates`."""

from streamguard.spec import tree
from streamguard.spec.tree import Node
from streamguard.verify.aggregates import sum_slack
from streamguard.verify.bounds import Bounds, Columns, arithmetic, exact

_LISTS = {
    "bid": "bid_prices",
    "ask": "ask_prices",
    "bid_size": "bid_sizes",
    "ask_size": "ask_sizes",
}


def at_update(series: Node, columns: Columns) -> Bounds:
    """A level needs the columns of books.sql, and a volume those of volumes.sql."""
    if series.op == "log_return":
        ratio = arithmetic("/", [exact("mid"), previous(exact("mid"), columns)], columns)
        return arithmetic("log", [ratio], columns)
    if series.op == "order_flow":
        return _order_flow(series.level, columns)
    if series.op in tree.DEPTH_SERIES:
        side, measure = series.op.split("_")
        return _depth(side, measure, series.level, columns)
    if series.op in tree.VOLUME_SERIES:
        return _around(series.op, sum_slack("volume", "has_fractions"), columns)
    return exact(columns.add(_quoted(series.op, series.level)))


def previous(x: Bounds, columns: Columns) -> Bounds:
    """The rows are already in order."""
    has_one = columns.add("lag(symbol) OVER () = symbol")
    earlier = (each if each == "false" else columns.add(f"lag({each}) OVER ()") for each in x)
    return columns.named(
        Bounds(*(each if each == "false" else f"if({has_one}, {each}, NULL)" for each in earlier))
    )


def _quoted(name: str, level: int) -> str:
    if level == 0:
        return name
    return f"{_LISTS[name]}[{level:d}] {'*' if name.endswith('size') else '/'} factor"


def _order_flow(level: int, columns: Columns) -> Bounds:
    now = [columns.add(_quoted(name, level)) for name in _LISTS]
    bid, ask, bid_size, ask_size = now
    old_bid, old_ask, old_bid_size, old_ask_size, old_factor = (
        previous(exact(each), columns).low for each in (*now, "factor")
    )
    slack = columns.add(f"if(factor = {old_factor}, 0, 1e-12) * {old_ask}")
    return exact(
        columns.add(
            f"({bid} - {old_bid} >= -{slack})::DOUBLE * {bid_size}"
            f" - ({bid} - {old_bid} <= {slack})::DOUBLE * {old_bid_size}"
            f" - ({ask} - {old_ask} <= {slack})::DOUBLE * {ask_size}"
            f" + ({ask} - {old_ask} >= -{slack})::DOUBLE * {old_ask_size}"
        )
    )


def _depth(side: str, measure: str, levels: int, columns: Columns) -> Bounds:
    sizes = columns.add(f"coalesce({side}_sizes[:{levels:d}], [])")
    total = f"coalesce(list_sum({sizes}), 0) * factor"
    has_fractions = f"factor <> 1 OR len([x FOR x IN {sizes} IF x <> floor(x)]) > 0"
    if measure == "notional":
        total = f"coalesce(list_sum([x * {side}_prices[k] FOR x, k IN {sizes}]), 0)"
        has_fractions = "true"
    is_known = (
        f"(len(bid_prices) > 0 OR len(ask_prices) > 0) AND list_count({sizes}) = len({sizes})"
    )
    total = columns.add(f"if({is_known}, {total}, NULL)")
    return _around(total, sum_slack(total, has_fractions), columns)


def _around(value: str, slack: str, columns: Columns) -> Bounds:
    slack = columns.add(slack)
    return columns.named(Bounds(f"{value} - {slack}", f"{value} + {slack}"))
