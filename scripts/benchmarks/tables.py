"""Each layout of anyone's table, read and checked, against only parsing it.

Times are CPU seconds. STREAMGUARD_TABLES chooses the layouts whose names hold its text.
"""

import os

import pyarrow as pa
import pyarrow.csv as arrow_csv

import streamguard as sg
from benchmarks.formats import PLAIN, START_MS, select
from benchmarks.measure import cpu_seconds, report
from streamguard.sources.tick_file import find_files, unseen
from streamguard.ticks.batches import BATCH_ROWS

ROWS = 1_000_000
TIME = "strftime(stamp, '%Y-%m-%dT%H:%M:%S.%gZ') AS time, 'S' || n % 5 AS symbol"
DAYS = TIME.replace("stamp", f"stamp + to_days((n // {ROWS // 4})::INT)")
QUOTE = "bid, ask, size AS bid_size, other AS ask_size"
DATE = "strftime(stamp, '%Y%m%d') AS date"
VENUE = "chr(65 + (hash(n, 4) % 13)::INT) AS ex"
WRDS = f"{DATE}, strftime(stamp - INTERVAL 4 HOUR, '%-H:%M:%S.%n') AS time_m, {VENUE}, bid, size AS bidsiz, ask, other AS asksiz, 'R' AS qu_cond, n AS qu_seqnum, 'ACME' AS sym_root, NULL AS sym_suffix"
WIDE = ", ".join(
    f"(cents - {n}) / 100 AS bid_price_{n}, size AS bid_volume_{n}, (cents + {n}) / 100 AS ask_price_{n}, other AS ask_volume_{n}"
    for n in range(1, 6)
)
LEVELS = f"{START_MS} + n // 10 * 100 AS time, 'ACME' AS symbol, if(n % 2 = 0, 'bid', 'ask') AS side, (cents + if(n % 2 = 0, -1, 1) * (1 + n % 10)) / 100 AS price, size, if(n < 10, 'snap', 'set') AS update_type"
# A layout's columns and the options that it needs.
CASES = {
    "plain": (PLAIN, {}),
    "venues best": (f"{TIME}, {VENUE}, {QUOTE}", {"venues": "best"}),
    "venues apart": (f"{TIME}, {VENUE}, {QUOTE}", {"venues": "apart"}),
    "venues best, four files by day": (f"{DAYS}, {VENUE}, {QUOTE}", {"venues": "best"}),
    "venues best, four files of one day": (f"{TIME}, {VENUE}, {QUOTE}", {"venues": "best"}),
    "wrds": (WRDS, {"venues": "best", "timezone": "America/New_York"}),
    "clock digits": (f"{DATE}, strftime(stamp, '%H%M%S%g') AS time, 'ACME' AS symbol, {QUOTE}", {"time_unit": "HHMMSSfff"}),
    "kdb times": (f"strftime(stamp, '%Y.%m.%dD%H:%M:%S.%n') AS time, 'ACME' AS sym, {QUOTE}", {}),
    "levels in columns": (f"{TIME}, {WIDE}", {}),
    "levels in rows": (LEVELS, {}),
    "running total": (f"{TIME}, bid AS price, sum(size) OVER (ORDER BY n) AS volume", {"sizes": "total"}),
    "empty sides": (f"{TIME}, if(n % 2 = 0, bid, NULL) AS bid, if(n % 2 = 1, ask, NULL) AS ask", {"empty_side": "unchanged"}),
    "adjusted close": (f"{TIME}, bid AS open, ask AS high, bid AS low, ask AS close, round(ask * 0.99 ** (20 - n // 50000), 6) AS adj_close, size AS volume", {"bar_stamp": "end"}),
    "no header": ("epoch, bid, size", {"header": "time,price,size", "symbol": "ACME"}),
    "utf-16": (PLAIN, {"encoding": "utf-16"}),
}  # fmt: skip


def read_all(paths, options):
    files, _ = unseen(find_files(paths, sg.TickReader(**options)), set())
    return sum(len(ticks) for file in files for ticks in file.batches(BATCH_ROWS))


def measure(name, folder):
    columns, options = CASES[name]
    ticks = select(columns, ROWS).to_arrow_table()
    writing = arrow_csv.WriteOptions(include_header="header" not in options, quoting_style="none")
    step, encoding = ROWS // 4 if "four files" in name else ROWS, options.get("encoding", "utf8")
    paths = [folder / f"{start}.csv" for start in range(0, ROWS, step)]
    for number, path in enumerate(paths):
        arrow_csv.write_csv(ticks.slice(number * step, step), path, writing)
        path.write_text(path.read_text(), encoding)
    reading = arrow_csv.ReadOptions(encoding=encoding)
    bare = cpu_seconds(lambda: [arrow_csv.read_csv(path, reading) for path in paths])
    read = cpu_seconds(lambda: read_all(paths, options))
    report(f"read {name}", read / bare, "x", at_most=2, detail=f"bare parse {bare:.2f} s")
    for path in paths:
        path.unlink()


def small_table():
    row = {"time": START_MS * 10**6, "symbol": "X", "bid": 1.0, "ask": 2.0}
    table, count = pa.Table.from_pylist([row]), 2000
    took = cpu_seconds(lambda: [sg.TickReader(time_unit="ns").read(table) for _ in range(count)])
    report("read a table of one quote", took / count * 1e6, "µs")


def main(folder):
    for name in CASES:
        if os.environ.get("STREAMGUARD_TABLES", "") in name:
            measure(name, folder)
    small_table()
