"""Which of a table's columns is which, by their usual names."""

import re
import shlex
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache

from streamguard.core.errors import InputError, option
from streamguard.ticks import book_messages
from streamguard.ticks.schema import GIVEN

_RECEIVED = (
    "recvtime receivetime receivedtime receivedat recvts recvtimestamp receivetimestamp "
    "receipttimestamp tsrecv localtimestamp localts capturetime tsinit"
)
_STAMP = "time timestamp datetime ts timeutc timestamputc gmttime localtime timem"
# Each plain column's usual names, best first, in lower case with only letters and digits.
_NAMES = {
    "time": f"{_RECEIVED} {_STAMP}",
    "event_time": "eventtime tsevent exchangetime exchangetimestamp exchts",
    "symbol": "symbol ticker sym instrument pair symroot",
    "bid": "bid bidprice bidpx bestbid bestbidprice",
    "ask": "ask askprice askpx bestask bestaskprice offer offerprice bestoffer ofr",
    "bid_size": "bidsize bidsz bidqty bidquantity bidvolume bidamount bestbidqty bestbidsize "
    "bidsiz bidvol bestbidsiz",
    "ask_size": "asksize asksz askqty askquantity askvolume askamount bestaskqty bestasksize "
    "offersize asksiz askvol bestasksiz ofrsiz",
    "price": "price tradeprice",
    "size": "size qty quantity volume amount tradesize vol tradevolume",
    "side": "side takerside aggressorside",
    "known_at": "knownat knowntime availableat publishedat",
    "name": "name series",
    "factor": "factor",
}
_NAMES |= {name: name.replace("_", "") for name in GIVEN if name not in _NAMES}
# These are no part of a tick, but say how to read one from a table.
_CONTEXT = {
    "date": "date tradedate day",
    "close": "close closeprice",
    **{name: f"{name} {name}price" for name in ("open", "high", "low")},
    "adj_close": "adjclose adjustedclose closeadj closeadjusted",
    "venue": "venue exchange ex exch exchangeid exchangecode market marketcenter mic publisherid",
    "suffix": "symsuffix symbolsuffix",
    "buyer_maker": "buyermaker isbuyermaker buyerismaker",
    "level": "level booklevel depthlevel",
    "update_type": "updatetype action issnapshot updateaction mdupdateaction",
    "row_type": "type eventtype ticktype msgtype messagetype",
    "order_id": "orderid",
}
_EVERY_NAME = set(" ".join([*_NAMES.values(), *_CONTEXT.values()]).split())
_MAY_BE_SHARED = ("date", "close", "open", "high", "low")  # with the time, or with a price
_NO_NAME = ("", "__index_level_0__")
VALUE_COLUMNS = ("name", "known_at", "value")  # of an external value
COLUMN_NAMES = (
    *_NAMES,
    *("date", "close", "adj_close", "venue", "suffix", "buyer_maker", "level", "update_type"),
)


def column_option(name: str, own: str = "NAME") -> str:
    """The option that says which of a table's columns is the plain column `name`."""
    return option("columns", {name: own}, flag=f"--column {shlex.quote(f'{name}={own}')}")


def without_option(*names: str) -> str:
    """The option that leaves these columns unread."""
    joined = ",".join(name.replace(",", " ").strip() for name in names)
    return option("without", joined, flag=f"--without {shlex.quote(joined)}")


def find_columns(header: Iterable[str], chosen: Mapping[str, str] = {}) -> dict[str, int]:
    """The position in a header of each plain column that it has."""
    keys = [key_of(name) for name in header]
    found = _find(keys, _NAMES, chosen)
    if found.keys() & {"bid", "ask", "price", *book_messages.SIDES} and "known_at" not in found:
        # Beside ticks, a name or a value is only another column.
        found = {name: at for name, at in found.items() if name not in VALUE_COLUMNS}
    if "time" not in found and "event_time" in found:
        found["time"] = found.pop("event_time")
    elif "time" in found and "event_time" not in found and is_receive_time(keys[found["time"]]):
        found |= _find(keys, {"event_time": "timestamp"}, {})
    return found


def find_context(header: Iterable[str], chosen: Mapping[str, str]) -> dict[str, int]:
    """The positions of the columns that say how to read a tick, such as its date or its venue."""
    return _find([key_of(name) for name in header], _CONTEXT, chosen)


def rivals(header: list[str], column: str, at: int, chosen: Mapping[str, str]) -> list[str]:
    """The other names in a header that could as well be the plain column that was found `at`."""
    key, taken = key_of(header[at]), set(map(key_of, chosen.values()))
    usual = (_NAMES | _CONTEXT).get(column, "").split()
    if column == "time" and is_receive_time(key):
        usual = _RECEIVED.split()
    if key.endswith("volume"):  # Beside a volume, an amount is the turnover.
        taken.add(key.replace("volume", "amount"))
    if key in taken:
        return []
    return [name for name in header if key_of(name) in set(usual) - taken - {key}]


def with_index_named(
    header: list[str], with_times: Container[int], chosen: Mapping[str, str]
) -> list[str]:
    """An index that pandas saved with no name is `time`, if it holds times and none other is."""
    unnamed = [at for at, name in enumerate(header) if name in _NO_NAME and at in with_times]
    if len(unnamed) != 1 or "time" in find_columns(header, chosen):
        return header
    return ["time" if at in unnamed else name for at, name in enumerate(header)]


def known_columns(header: list[str], chosen: Mapping[str, str]) -> int:
    return len(find_columns(header, chosen)) + len(find_context(header, chosen))


def is_stamped(header: list[str]) -> bool:
    """Whether a live table says when it was received. The venue's stamp does not."""
    stamps = {name: _NAMES[name] for name in ("time", "known_at")}
    return bool(_find([key_of(name) for name in header], stamps, {}))


def is_receive_time(name: str) -> bool:
    return key_of(name) in _RECEIVED.split()


def _find(keys: list[str], usual: dict[str, str], chosen: Mapping[str, str]) -> dict[str, int]:
    found, given = {}, set(keys)
    taken = {key_of(name) for name in chosen.values()}
    if not chosen and given.isdisjoint(_EVERY_NAME):
        return {}
    for column, usual_names in usual.items():
        names = [name for name in usual_names.split() if name in given]
        if taken and column not in _MAY_BE_SHARED:
            names = [name for name in names if name not in taken]
        # A chosen name may be meant for a command's other files.
        if column in chosen and key_of(chosen[column]) in given:
            names = [key_of(chosen[column])]
        if names and keys.count(names[0]) > 1:
            raise InputError(f"there are {keys.count(names[0])} columns for '{column}'. Keep one")
        if names:
            found[column] = keys.index(names[0])
    return found


@lru_cache(1024)
def key_of(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())
