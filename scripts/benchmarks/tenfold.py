"""`ingest` of 200M ticks: memory stays flat, and time grows in step."""

from benchmarks.ingest import ingest, write_ticks
from benchmarks.measure import report

ONLY_BY_NAME = True


def main(folder):
    small, _ = ingest(folder / "store", write_ticks(folder / "ticks.parquet", 20_000_000, 400))
    large, peak = ingest(folder / "store", write_ticks(folder / "ticks.parquet", 200_000_000, 400))
    report(
        "200M ticks against 20M", large / small, "x the time", at_most=12, detail=f"{large:.1f} s"
    )
    report("  peak memory", peak, "MB", at_most=1000)
