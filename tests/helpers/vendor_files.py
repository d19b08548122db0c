"""Small files in each vendor's format."""

import io
import json
import struct
import zipfile
from datetime import date
from types import SimpleNamespace

import databento_dbn as dbn

from streamguard.core.times import parse_time

NOON = parse_time("2024-05-01T12:00:00Z")

US, MS = NOON // 10**3, NOON // 10**6


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


def zipped(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return sink.getvalue()


def top(bid, bid_size, ask, ask_size):
    return {"bid": bid, "bid_size": bid_size, "ask": ask, "ask_size": ask_size}


MESSAGES = "34200.000000001,1,1,5,100,1\n34201.5,4,1,3,1000100,-1\n34202,7,0,0,-1,-1\n"


def lobster(messages, states, depth=1, day="2012-06-21"):
    name = f"AMZN_{day}_34200000_57600000_{{}}_{depth}.csv"
    files = {name.format("message"): messages, name.format("orderbook"): states}
    return {name: text for name, text in files.items() if text}


SALE = {"price": 2.5, "size": 4, "side": -1}

ARCHIVES = {
    "spot aggregates": ("aggTrades", f"7,2.5,4,1,2,{US},True,True\n", SALE),
    "futures aggregates": (
        "aggTrades",
        "agg_trade_id,price,quantity,first_trade_id,last_trade_id,transact_time,is_buyer_maker\n"
        f"7,2.5,4,1,2,{MS},true\n",
        SALE,
    ),
    "spot trades": ("trades", f"7,2.5,4,10,{MS},False,True\n", SALE | {"side": 1}),
    "futures trades": ("trades", f"7,2.5,4,10,{MS},true\n", SALE),
    "ticker": ("bookTicker", f"7,2.5,4,2.6,5,{MS - 3},{MS}\n", top(2.5, 4, 2.6, 5)),
    "klines": ("1m", f"{MS - 60000},1,3,1,2.5,4,{MS - 1},9,9,9,9,0\n", {"price": 2.5, "size": 4}),
}


def capture(*messages):
    return "".join(f"{NOON + n} {json.dumps(one)}\n" for n, one in enumerate(messages))


def stream(name, **data):
    return {"stream": f"ethusdt@{name}", "data": data}


SNAPSHOT = {"lastUpdateId": 10, "bids": [["99", "1"]], "asks": [["101", "2"]]}

TICKER = stream("bookTicker", u=11, s="ETHUSDT", b="99", B="1", a="101", A="2")


def tardis(header, *lines, exchange="deribit"):
    body = "".join(f"{exchange},X,{US - 5},{US + later},{rest}\n" for later, rest in lines)
    return f"exchange,symbol,timestamp,local_timestamp,{header}\n{body}"


CHANGES = "is_snapshot,side,price,amount"

TWO_LEVELS = ",".join(
    f"{side}[{n}].{part}"
    for n in (0, 1)
    for side in ("asks", "bids")
    for part in ("price", "amount")
)


def dbn_file(schema, *records, stype_in="raw_symbol", symbols=(("ESM4", 1, 2),)):
    mappings = [
        SimpleNamespace(
            raw_symbol=name,
            intervals=[
                SimpleNamespace(start_date=date(2024, 5, a), end_date=date(2024, 5, b), symbol="7")
            ],
        )
        for name, a, b in symbols
    ]
    kinds = dbn.SType(stype_in), dbn.SType.INSTRUMENT_ID, dbn.Schema(schema)
    metadata = dbn.Metadata("GLBX.MDP3", NOON, *kinds, mappings=mappings)
    return bytes(metadata) + b"".join(records)


def record(depth, action, flags, bid=99, later=0, publisher=1):
    """A sale of 4 at 2.5, with a book of one level."""
    common = (12 + 8 * depth, depth, publisher, 7, NOON - 5, 2_500_000_000, 4, action, b"A", flags)
    data = struct.pack("<BBHIQqIccBBQiI", *common, 0, NOON + later, 0, 0)
    pairs = [(bid * 10**9, 101 * 10**9, 1, 2)] + [(dbn.UNDEF_PRICE, dbn.UNDEF_PRICE, 0, 0)] * 9
    return data + b"".join(struct.pack("<qqIIII", *pair, 0, 0) for pair in pairs[:depth])


def event(depth):
    return record(depth, b"T", 0), record(depth, b"C", 0, 97), record(depth, b"A", dbn.F_LAST, 98)
