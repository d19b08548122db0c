"""Small files in each vendor's format, and the ticks that are read from them."""

import io
import json
import struct
import zipfile
from datetime import date
from fractions import Fraction
from types import SimpleNamespace

import databento_dbn as dbn
import pyarrow as pa
import pyarrow.parquet as pq
from support import rows

import streamguard as sg
from streamguard.core.times import parse_time
from streamguard.sources.overlap import TAG
from streamguard.sources.tick_file import find_files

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


def ticks(folder, files, batch_rows=1000, **options):
    """What the readers yield, without the empty cells."""
    found = find_files(write(folder, files), sg.TickReader(**options))
    return [
        {
            name: value
            for name, value in row.items()
            if value is not None and name not in ("kind", TAG)
        }
        for file in found
        for batch in file.batches(batch_rows)
        for row in rows(batch)
    ]


def tick(time, symbol, **more):
    return {"recv_time": parse_time(time), "symbol": symbol} | more


def book(is_snapshot, bids, asks, **ids):
    return {"is_snapshot": is_snapshot, "bids": bids, "asks": asks} | ids


def lean(day, member, text):
    kind = "trade" if "trade" in member.lower() else "quote"
    return f"{day}_{kind}.zip", zipped({f"{day}_{member}.csv": text})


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


def exported(data, encoding="csv", pretty_px=True, pretty_ts=True, map_symbols=True):
    """A DBN file as Databento's own library exports it."""
    sink = io.BytesIO()
    options = {"pretty_px": pretty_px, "pretty_ts": pretty_ts, "map_symbols": map_symbols}
    transcoder = dbn.Transcoder(sink, dbn.Encoding(encoding), dbn.Compression.NONE, **options)
    transcoder.write(data)
    transcoder.flush()
    return sink.getvalue().decode()


def binance_depth(*levels):
    """Each level is: milliseconds after noon, its number, side, type, price, size and `pu`."""
    header = "symbol,timestamp,first_update_id,last_update_id,side,update_type,price,qty,pu\n"
    return header + "".join(
        f"X,{MS + later},{number},{number},{','.join(map(str, rest))}\n"
        for later, number, *rest in levels
    )


def bybit(*messages, depth=500):
    """Each message is: its type, its number, bids and asks. They are a millisecond apart."""
    lines = (
        {"topic": f"orderbook.{depth}.X", "type": kind, "ts": MS + n, "cts": MS - 1}
        | {"data": {"s": "X", "b": bids, "a": asks, "u": number, "seq": 1}}
        for n, (kind, number, bids, asks) in enumerate(messages)
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


METATRADER_NAME = "EURUSD_202405010000_202405012359.csv"


def metatrader(*lines, header="<BID>,<ASK>,<LAST>,<VOLUME>,<FLAGS>"):
    """The lines are a millisecond apart, from noon at UTC+3."""
    body = "".join(
        f"2024.05.01,15:00:{n // 1000:02}.{n % 1000:03},{line}\r\n" for n, line in enumerate(lines)
    )
    return f"<DATE>,<TIME>,{header}\r\n{body}".replace(",", "\t")


def nautilus(width=16, later=None, metadata=None, **columns):
    """Prices and sizes are given as text."""

    def fixed(texts):
        scale = {8: 10**9, 16: 10**16}[width]
        numbers = [int(Fraction(text) * scale) for text in texts]
        return pa.array(
            [n.to_bytes(width, "little", signed=n < 0) for n in numbers], pa.binary(width)
        )

    later = later or [0] * len(next(iter(columns.values())))
    table = pa.table(
        {name: fixed(c) if isinstance(c[0], str) else c for name, c in columns.items()}
        | {"ts_event": pa.array([NOON - 5] * len(later), pa.uint64())}
        | {"ts_init": pa.array([NOON + n for n in later], pa.uint64())}
    )
    usual = {"instrument_id": "X.SIM", "price_precision": "5", "size_precision": "3"}
    return parquet(table.replace_schema_metadata(usual if metadata is None else metadata))


def nautilus_changes(*changes, order_id=0):
    """Each change is: nanoseconds after noon, action, side, price and size."""
    later, action, side, price, size = map(list, zip(*changes, strict=True))
    ids = {"order_id": [order_id] * len(side), "flags": [0] * len(side)}
    return nautilus(later=later, action=action, side=side, price=price, size=size, **ids)


def parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()
