"""Each file format, read and ingested, against only decompressing and parsing it.

Times are on the wall clock, inside one warm process, so that neither side pays for imports.
STREAMGUARD_FORMATS, a comma-separated list, chooses some of the formats.
"""

import gzip
import hashlib
import lzma
import os
import shutil
import zipfile
from datetime import date
from functools import partial
from types import SimpleNamespace

import databento_dbn as dbn
import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.json as arrow_json
import pyarrow.parquet as pq
from isal import igzip
from vendor_files import exported

import streamguard as sg
from benchmarks.measure import cpu_seconds, report, seconds
from streamguard.ingest.dry_run import survey
from streamguard.store.head import read_head
from streamguard.store.segments import read_table, write_segment

START_MS = 1_714_570_200_000  # 2024-05-01T13:30:00Z
# About 100 ticks a second, with prices in cents that wander by one at a time.
TICKS = f"""
    SELECT n, n * 10 + (hash(n) % 10)::INT AS ms, {START_MS} + ms AS epoch, epoch_ms(epoch) AS stamp,
        10000 + (sum([-1, 0, 0, 0, 0, 0, 0, 0, 1][1 + (hash(n, 1) % 9)::INT]) OVER (ORDER BY n))::INT AS cents,
        cents / 100 AS bid, (cents + 1) / 100 AS ask,
        100 + 100 * (hash(n, 2) % 90)::INT AS size, 100 + 100 * (hash(n, 3) % 90)::INT AS other
    FROM range({{}}) AS t(n)
"""
PLAIN = "strftime(stamp, '%Y-%m-%dT%H:%M:%S.%gZ') AS time, 'ACME' AS symbol, bid, ask, size AS bid_size, other AS ask_size"
TARDIS = "'deribit' AS exchange, 'ACME' AS symbol, {0} * 1000 - 900 AS timestamp, {0} * 1000 AS local_timestamp, "


def select(columns, count):
    return duckdb.sql(f"SELECT {columns} FROM ({TICKS.format(count)}) ORDER BY n")


def text(path, columns, count, header=False, member=None):
    """Write CSV, packed as the path's ending says."""
    plain = path.with_name("unpacked")
    select(columns, count).write_csv(str(plain), header=header, quotechar="")
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            archive.write(plain, member or f"{path.stem}.csv")
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(plain.read_bytes(), 3))
    else:
        plain.rename(path)
    plain.unlink(missing_ok=True)


def parse_csv(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            source = pa.BufferReader(archive.read(archive.namelist()[0]))
        return arrow_csv.read_csv(source, arrow_csv.ReadOptions(autogenerate_column_names=True))
    return arrow_csv.read_csv(path)


def csv_case(name, columns, count=2_000_000, **options):
    def make(folder):
        (folder / name).parent.mkdir(exist_ok=True)
        text(folder / name, columns, count, **options)
        return parse_csv

    return make


def table_case(write, parse):
    def make(folder):
        write(select(PLAIN.replace("strftime(stamp, '%Y-%m-%dT%H:%M:%S.%gZ')", "stamp"), 2_000_000).to_arrow_table(), folder / "ticks")  # fmt: skip
        return parse

    return make


def write_arrow(table, path):
    with pa.ipc.new_file(
        path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
    ) as file:
        file.write_table(table, 1 << 16)


def json_lines(folder):
    duckdb.sql(
        f"COPY ({select(PLAIN, 1_000_000).sql_query()}) TO '{folder}/ticks.jsonl' (FORMAT json)"
    )
    return arrow_json.read_json


def lobster(depth, count):
    def make(folder):
        name = f"ACME_2024-05-01_34200000_57600000_{{}}_{depth}.csv"
        message = "printf('%.9f', 34200 + ms / 1000), if(n % 8 = 0, 4, 1), n, size, cents * 100, 1"
        book = (f"(cents + {n + 1}) * 100, other, (cents - {n}) * 100, size" for n in range(depth))
        text(folder / name.format("message"), message, count)
        text(folder / name.format("orderbook"), ", ".join(book), count)
        return parse_csv

    return make


def dukascopy(folder):
    (day := folder / "EURUSD/2024/04/01").mkdir(parents=True)
    ticks = select("ms, cents, size / 1000 AS size", 24 * 80_000).fetchnumpy()
    layout = np.dtype(">u4, >u4, >u4, >f4, >f4")
    columns = [
        ticks["ms"] % 800_000 * 4,
        ticks["cents"] + 1,
        ticks["cents"],
        ticks["size"],
        ticks["size"][::-1],
    ]
    for hour, part in enumerate(np.split(np.rec.fromarrays(columns, layout), 24)):
        packed = lzma.compress(part.tobytes(), lzma.FORMAT_ALONE, preset=1)
        (day / f"{hour:02}h_ticks.bi5").write_bytes(packed)
    return lambda path: np.frombuffer(lzma.decompress(path.read_bytes()), layout).astype(
        layout.newbyteorder()
    )


def databento(schema, record, depth, count, encoding=None, pretty=True):
    def make(folder):
        ticks, records = select("*", count).fetchnumpy(), np.zeros(count, record._dtypes)
        traded = (ticks["n"] % 8 == 0) | (schema in ("trades", "tbbo"))
        fields = {
            "length": records.itemsize // 4,
            "rtype": depth,
            "instrument_id": 7,
            "flags": dbn.F_LAST,
            "side": b"A",
        }
        fields |= {
            "action": np.where(traded, b"T", b"A"),
            "size": ticks["size"],
            "price": ticks["cents"].astype(int) * 10**7,
        }
        fields |= {"ts_recv": ticks["epoch"] * 10**6, "ts_event": ticks["epoch"] * 10**6 - 900}
        for n in range(depth):
            fields |= {
                f"bid_px_0{n}": fields["price"] - n * 10**7,
                f"ask_px_0{n}": fields["price"] + (n + 1) * 10**7,
            }
            fields |= {f"bid_sz_0{n}": ticks["size"], f"ask_sz_0{n}": ticks["other"]}
        for name, value in fields.items():
            records[name] = value
        interval = SimpleNamespace(
            start_date=date(2024, 5, 1), end_date=date(2024, 5, 3), symbol="7"
        )
        kinds = dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, dbn.Schema(schema)
        metadata = dbn.Metadata(
            "GLBX.MDP3",
            0,
            *kinds,
            mappings=[SimpleNamespace(raw_symbol="ACME", intervals=[interval])],
        )
        if encoding:
            text = exported(bytes(metadata) + records.tobytes(), encoding, pretty, pretty)
            (folder / f"ticks.{encoding}.zst").write_bytes(pa.compress(text.encode(), "zstd"))
            return parse_csv if encoding == "csv" else arrow_json.read_json
        (folder / "ticks.dbn.zst").write_bytes(
            pa.compress(bytes(metadata) + records.tobytes(), "zstd")
        )
        return lambda path: dbn.DBNDecoder().write_and_decode(pa.input_stream(path).read())

    return make


def binance_capture(folder):
    def line(n, epoch, bid, ask, size):
        data = {"E": epoch, "s": "ACME"}
        sides = [
            [[f"{100 + way * (1 + (n + level) % 90 / 100):.2f}", f"{size}"] for level in range(15)]
            for way in (-1, 1)
        ]
        if n == 0:
            data |= {"lastUpdateId": 0, "bids": sides[0], "asks": sides[1]}
        elif n % 14 == 0:
            data |= {
                "e": "depthUpdate",
                "U": n - 13,
                "u": n,
                "pu": n - 14,
                "b": sides[0],
                "a": sides[1],
            }
        elif n % 4 == 0:
            data |= {"e": "trade", "t": n, "p": f"{bid}", "q": f"{size}", "X": "MARKET", "m": True}
        else:
            data |= {
                "e": "bookTicker",
                "u": n,
                "b": f"{bid}",
                "B": f"{size}",
                "a": f"{ask}",
                "A": "2.5",
            }
        return b"%d000000 %s\n" % (epoch, msgspec.json.encode({"stream": "acme@any", "data": data}))

    lines = (line(*row) for row in select("n, epoch, bid, ask, size", 200_000).fetchall())
    (folder / "capture.gz").write_bytes(gzip.compress(b"".join(lines), 3))

    def parse(path):
        for line in gzip.decompress(path.read_bytes()).splitlines():
            msgspec.json.decode(line[20:])

    return parse


def bybit(folder):
    def line(n, epoch, size):
        sides = [
            [[f"{100 + way * (1 + (n + level) % 500 / 100):.2f}", f"{size}"] for level in range(20)]
            for way in (-1, 1)
        ]
        data = {"s": "ACME", "b": sides[0], "a": sides[1], "u": n + 1, "seq": n}
        message = {"topic": "orderbook.500.ACME", "type": "delta" if n else "snapshot", "ts": epoch}
        return msgspec.json.encode(message | {"data": data, "cts": epoch - 2}) + b"\n"

    lines = (line(*row) for row in select("n, epoch, size", 100_000).fetchall())
    with zipfile.ZipFile(
        folder / "book.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=3
    ) as archive:
        archive.writestr("2024-05-01_ACME_ob500.data", b"".join(lines))

    def parse(path):
        with zipfile.ZipFile(path) as archive:
            return arrow_json.read_json(pa.BufferReader(archive.read(archive.namelist()[0])))

    return parse


def nautilus(width):
    def fixed(whole_numbers, decimals):
        steps = pa.array(whole_numbers).cast(pa.decimal128(19, 0))
        scaled = steps.cast(pa.decimal128(38, {8: 9, 16: 16}[width] - decimals))
        words = np.frombuffer(scaled.buffers()[1], np.int64).reshape(-1, 2)[:, : width // 8]
        return pa.Array.from_buffers(
            pa.binary(width), len(words), [None, pa.py_buffer(words.copy())]
        )

    def make(folder):
        ticks = select("epoch, cents, size, other", 2_000_000).fetchnumpy()
        times = pa.array(ticks["epoch"] * 10**6, pa.uint64())
        columns = {"bid_price": fixed(ticks["cents"], 2), "ask_price": fixed(ticks["cents"] + 1, 2)}
        columns |= {"bid_size": fixed(ticks["size"], 0), "ask_size": fixed(ticks["other"], 0)}
        metadata = {"instrument_id": "ACME.SIM", "price_precision": "2", "size_precision": "0"}
        table = pa.table(columns | {"ts_event": times, "ts_init": times}, metadata=metadata)
        pq.write_table(table, folder / "quotes.parquet", row_group_size=5000)  # as the catalog does
        return pq.read_table

    return make


def metatrader(folder):
    columns = """strftime(stamp, '%Y.%m.%d') AS "<DATE>", strftime(stamp, '%H:%M:%S.%g') AS "<TIME>",
        if(n % 3 = 1, NULL, bid) AS "<BID>", if(n % 3 = 2, NULL, ask) AS "<ASK>", NULL AS "<LAST>",
        NULL AS "<VOLUME>", [6, 4, 2][1 + n % 3] AS "<FLAGS>" """
    path = folder / "ACME_202405010000_202405012359.csv"
    select(columns, 2_000_000).write_csv(str(path), sep="\t")
    return partial(arrow_csv.read_csv, parse_options=arrow_csv.ParseOptions(delimiter="\t"))


LEVELS = ", ".join(
    f'(cents + {n + 1}) / 100 AS "asks[{n}].price", other AS "asks[{n}].amount", (cents - {n}) / 100 AS "bids[{n}].price", size AS "bids[{n}].amount"'
    for n in range(25)
)
CHANGES = "n < 4 AS is_snapshot, if(n % 2 = 0, 'bid', 'ask') AS side, (10000 + if(n % 2 = 0, -1, 1) * (1 + (hash(n) % 200)::INT)) / 100 AS price, if(n % 5 = 4, 0, size) AS amount"
DEPTH = f"'ACME' AS symbol, {START_MS} + n // 20 * 40 AS timestamp, n // 20 + 1 AS first_update_id, n // 20 + 1 AS last_update_id, if(n % 2 = 0, 'b', 'a') AS side, if(n < 20, 'snap', 'set') AS update_type, (10000 + if(n % 2 = 0, -1, 1) * (1 + (hash(n) % 200)::INT)) / 100 AS price, if(n % 5 = 4, 0, size) AS qty, n // 20 AS pu"
CASES = {
    "csv": csv_case("ticks.csv", PLAIN, 4_000_000, header=True),
    "csv.gz": csv_case("ticks.csv.gz", PLAIN, header=True),
    "jsonl": json_lines,
    "parquet": table_case(pq.write_table, pq.read_table),
    "arrow": table_case(write_arrow, lambda path: pa.ipc.open_file(path).read_all()),
    "binance-ws": binance_capture,
    "binance-archive": csv_case("ACME-aggTrades-2024-05-01.zip", "n, printf('%.8f', bid), printf('%.8f', size / 1000), n, n, epoch, size % 200 = 0, true"),
    "binance-depth": csv_case("depth.csv", DEPTH, header=True),
    "bybit": bybit,
    "tardis-quotes": csv_case("quotes.csv.gz", TARDIS.format("epoch") + "other AS ask_amount, ask AS ask_price, bid AS bid_price, size AS bid_amount", header=True),
    "tardis-trades": csv_case("trades.csv.gz", TARDIS.format("epoch") + "n AS id, 'buy' AS side, bid AS price, size AS amount", header=True),
    "tardis-snapshots": csv_case("book.csv.gz", TARDIS.format("epoch") + LEVELS, 200_000, header=True),
    "tardis-l2": csv_case("l2.csv.gz", TARDIS.format(f"({START_MS} + n // 4 * 40)") + CHANGES, header=True),
    "dbn-trades": databento("trades", dbn.TradeMsg, 0, 2_000_000),
    "dbn-tbbo": databento("tbbo", dbn.MBP1Msg, 1, 1_000_000),
    "dbn-mbp-1": databento("mbp-1", dbn.MBP1Msg, 1, 2_000_000),
    "dbn-mbp-10": databento("mbp-10", dbn.MBP10Msg, 10, 500_000),
    "databento-csv-mbp-1": databento("mbp-1", dbn.MBP1Msg, 1, 1_000_000, "csv"),
    "databento-csv-mbp-1-raw": databento("mbp-1", dbn.MBP1Msg, 1, 1_000_000, "csv", pretty=False),
    "databento-csv-mbp-10": databento("mbp-10", dbn.MBP10Msg, 10, 200_000, "csv"),
    "databento-json-mbp-1": databento("mbp-1", dbn.MBP1Msg, 1, 300_000, "json"),
    "databento-json-mbp-10": databento("mbp-10", dbn.MBP10Msg, 10, 100_000, "json"),
    "nautilus-8": nautilus(8),
    "nautilus-16": nautilus(16),
    "metatrader": metatrader,
    "lobster-1": lobster(1, 2_000_000),
    "lobster-10": lobster(10, 500_000),
    "lean-equity": csv_case("20240501_quote.zip", "34200000 + n // 2 * 20, (1 - n % 2) * cents * 100, (1 - n % 2) * size, n % 2 * (cents + 2) * 100, n % 2 * other, 'Q', 1, 0", member="20240501_acme_Quote_Tick.csv"),
    "lean-forex": csv_case("oanda/20240501_quote.zip", "ms, bid, ask", member="20240501_eurusd_tick_quote.csv"),
    "dukascopy": dukascopy,
    "histdata": csv_case("DAT_ASCII_EURUSD_T_202401.zip", "strftime(stamp - INTERVAL 4 MONTH, '%Y%m%d %H%M%S%g'), printf('%.6f', bid), printf('%.6f', ask), 0"),
    "truefx": csv_case("EURUSD-2024-05.zip", "'EUR/USD', strftime(stamp, '%Y%m%d %H:%M:%S.%g'), bid, ask"),
}  # fmt: skip
NO_TARGET = ("jsonl", "parquet", "arrow")


def library_seconds(parse, paths, store):
    """The parse, the files' SHA-256 and the Parquet write, as if spread perfectly over the cores.

    They are C and C++ throughout, so this is the limit for a store in Parquet on this machine.
    """
    stored = list(read_table(store, read_head(store), "ticks"))

    def calls():
        for path in paths:
            with path.open("rb") as file:
                hashlib.file_digest(file, "sha256")
            if path.name.endswith(".csv.gz"):  # The bare parse has a slower gzip than ours.
                with igzip.open(path) as file:
                    arrow_csv.read_csv(file)
            else:
                parse(path)
        for ticks in stored:
            write_segment(store, "ticks", ticks, 0)

    return cpu_seconds(calls, 2) / os.cpu_count()


def measure(name, folder, store):
    parse = CASES[name](folder)
    paths = [path for path in folder.rglob("*") if path.is_file()]
    reader = sg.TickReader(timezone="Europe/Athens" if name == "metatrader" else None)
    rounds = []
    for _ in range(3):
        shutil.rmtree(store, ignore_errors=True)
        works = (
            lambda: [parse(path) for path in paths],
            lambda: survey(folder, reader=reader),
            lambda: sg.ingest(store, folder, reader=reader),
        )
        rounds.append([seconds(work) for work in works])
    bare, read, ingested = np.min(rounds, axis=0)
    detail = f"{ingested:.2f} s; reading alone {read:.2f} s ({read / bare:.2f}x); bare parse {bare:.2f} s"
    detail += f"; the library calls alone {library_seconds(parse, paths, store) / bare:.2f}x"
    if name.startswith("csv"):
        report(f"ingest {name}", bare / ingested, "of the rate", at_least=0.7, detail=detail)
    else:
        report(
            f"ingest {name}",
            ingested / bare,
            "x",
            at_most=None if name in NO_TARGET else 2,
            detail=detail,
        )


def main(folder):
    for name in os.environ.get("STREAMGUARD_FORMATS", ",".join(CASES)).split(","):
        (folder / name).mkdir()
        measure(name, folder / name, folder / "store")
        shutil.rmtree(folder / name)
