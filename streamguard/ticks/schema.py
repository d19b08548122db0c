"""Every field of a tick. Readers, messages, segments and views all follow this table.

Inside streamguard, ticks are an Arrow table with `symbol`, `recv_time` and any of the other stored
fields. One that is left out is null, or 0 for `kind` and `reason`.
"""

from typing import NamedTuple

from streamguard.ticks.codes import QUOTE, TRADE

TIME, TEXT, NUMBER, WHOLE, CODE = "TIMESTAMPTZ_NS", "VARCHAR", "DOUBLE", "BIGINT", "TINYINT"
NUMBER_LIST, LEVEL_LIST, FLAG = "DOUBLE[]", "DOUBLE[2][]", "BOOLEAN"
_BOTH = (QUOTE, TRADE)


class Field(NamedTuple):
    type: str  # in SQL
    shown_for: tuple[int, ...] = ()  # the kinds of tick whose views have it
    is_given: bool = True  # Users' tables and messages may have it.
    is_stored: bool = True


FIELDS = {
    "symbol": Field(TEXT, _BOTH),
    "time": Field(TIME, _BOTH),
    "seq": Field(WHOLE, _BOTH, is_given=False),
    "kind": Field(CODE, is_given=False),
    **dict.fromkeys(("bid", "ask", "bid_size", "ask_size"), Field(NUMBER, (QUOTE,))),
    **dict.fromkeys(("price", "size"), Field(NUMBER, (TRADE,))),
    "side": Field(CODE, (TRADE,)),
    "reason": Field(CODE, _BOTH, is_given=False),
    "recv_time": Field(TIME, _BOTH, is_given=False),  # stored only where it is not `time`
    "event_time": Field(TIME, _BOTH),
    "arrival_time": Field(TIME, _BOTH, is_given=False),
    "source": Field(TEXT, _BOTH),
    "source_seq": Field(WHOLE, _BOTH),
    "lost": Field(WHOLE, is_given=False),
    # A book message, and the levels of the quote that it becomes.
    **dict.fromkeys(("bids", "asks"), Field(LEVEL_LIST, is_stored=False)),
    "snapshot": Field(FLAG, is_stored=False),
    **dict.fromkeys(("first_update", "previous_update"), Field(WHOLE, is_stored=False)),
    **dict.fromkeys(
        ("bid_prices", "bid_sizes", "ask_prices", "ask_sizes"),
        Field(NUMBER_LIST, (QUOTE,), is_given=False),
    ),
    "last_update": Field(WHOLE, (QUOTE,)),
    # An external value. It is stored with its `name` as `symbol`, and its `symbol` as `owner`.
    "known_at": Field(TIME, is_stored=False),
    "name": Field(TEXT, is_stored=False),
    "value": Field(NUMBER),
    "owner": Field(TEXT, is_given=False),
    "factor": Field(NUMBER),  # of an adjustment
}
GIVEN = {name: field.type for name, field in FIELDS.items() if field.is_given}
STORED = {name: field.type for name, field in FIELDS.items() if field.is_stored}


def shown_for(kind: int) -> list[str]:
    return [name for name, field in FIELDS.items() if kind in field.shown_for]


QUOTE_NUMBERS, TRADE_NUMBERS = (
    tuple(name for name in shown_for(kind) if GIVEN.get(name) == NUMBER) for kind in _BOTH
)
NUMBERS = QUOTE_NUMBERS + TRADE_NUMBERS
WORDS = tuple(name for name, type in GIVEN.items() if type in (TEXT, CODE))
