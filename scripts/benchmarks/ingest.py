"""`ingest` of 20M ticks of 40 symbols as a whole process, then the commands that read the store."""

import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import COMMAND, process, report
from streamguard.sources.simulation import simulate

SYMBOLS = [f"S{number:02}" for number in range(40)]
START = 1_600_000_000 * 10**9
COPY = "import duckdb, sys; duckdb.sql(f\"COPY (FROM '{sys.argv[1]}') TO '{sys.argv[2]}' (COMPRESSION zstd)\")"


def write_ticks(path, count, per_second, trade_share=0.0):
    """A file as a vendor would write it: all symbols together in time order, as plain text."""
    writer, start = None, START
    for seed, done in enumerate(range(0, count, 5_000_000)):
        ticks = simulate(
            SYMBOLS, start, min(count - done, 5_000_000), per_second, seed, trade_share
        )
        ticks = ticks.set_column(1, "symbol", ticks["symbol"].cast(pa.string()))
        writer = writer or pq.ParquetWriter(path, ticks.schema, compression="zstd")
        writer.write_table(ticks)
        start = ticks["time"][-1].value
    writer.close()
    return path


def ingest(store, file, *options):
    shutil.rmtree(store, ignore_errors=True)
    return process(*COMMAND, "ingest", store, file, *options)


def main(folder):
    store = folder / "store"
    ingest(store, write_ticks(folder / "warm-up.parquet", 1000, 10))
    for name, per_second, trade_share in (
        ("quotes, 10 to a sample", 400, 0.0),
        ("quotes and trades, 50 to a sample", 2000, 0.15),
    ):
        file = write_ticks(folder / "ticks.parquet", 20_000_000, per_second, trade_share)
        copy = min(
            process(sys.executable, "-c", COPY, file, folder / "copy.parquet")[0] for _ in range(2)
        )
        ours, peak = min(ingest(store, file) for _ in range(2))
        report(
            f"ingest: {name}",
            ours / copy,
            "x the copy",
            at_most=1.5,
            detail=f"{ours:.2f} s; DuckDB {copy:.2f} s",
        )
        report("  peak memory", peak, "MB", at_most=1000)
    for arguments in (["status"], ["sql", "SELECT symbol, count(*) FROM samples GROUP BY 1"]):
        seconds = min(process(*COMMAND, arguments[0], store, *arguments[1:])[0] for _ in range(3))
        report(arguments[0], seconds, "s", at_most=0.5)
